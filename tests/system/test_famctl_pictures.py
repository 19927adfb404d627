# SPDX-License-Identifier: MIT
"""famctl report, budget and plot, with no fabric."""

import json
import re
import xml.etree.ElementTree as ET
from html.parser import HTMLParser

import pytest
from harness import environment, run

MIB = 1 << 20
MS = 1_000_000
HOSTILE = '</title></svg><script>alert("&\'")</script>'
SVG = "{http://www.w3.org/2000/svg}"


def recording():
    """Ten blocks of 1 MiB are read in turn for 1 ms each, and a fetch takes 2 ms."""
    path = {"bandwidth": MIB * 500, "latency_ns": 0}
    tier = {"link": 0, "in": path, "out": path}
    return {
        "format": "fam-recording",
        "version": 1,
        "step": {
            "tiers": [
                tier | {"name": "HBM", "budget": 4 * MIB},
                tier | {"name": HOSTILE, "budget": 64 * MIB},
            ],
            "blocks": [{"size": MIB}] * 10,
            "operators": [{"duration_ns": MS, "uses": [[n, "read"]]} for n in range(10)],
            "move_cost_ns": 0,
            "set_aside": 0,
        },
        "log": {
            "labels": [HOSTILE, "matmul\x1b[2J\uffff", "bias"],
            "steps": [0, 20 * MS],
            "samples": [[0, MIB, 0], [MS, 3 * MIB, MIB], [MS + 1, MIB, MIB], [40 * MS, 0, 0]],
            "transfers": [[0, 2 * MS, 1, 0, MIB, 0], [MS, 5 * MS, 0, 1, 2 * MIB, None]],
            "stalls": [
                [0, MS, "room", 2, None],
                [MS, 3 * MS, "late", 0, 1],
                [30 * MS, 31 * MS, "late", 0, None],
            ],
            "omitted": 0,
        },
    }


@pytest.fixture
def famctl(tmp_path):
    def call(*arguments, given=None, **options):
        (tmp_path / "run.json").write_text(json.dumps(recording() if given is None else given))
        env = environment(FAM_FABRIC=tmp_path / "absent")
        return run(["famctl", *arguments], cwd=tmp_path, env=env, **options)

    return call


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.rows, self.texts = set(), set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        self.texts.append(data)
        if self.lasttag == "td" and data.strip():
            self.rows[-1].append(data)


def test_the_report_blames_buffers_and_keeps_labels_text(famctl, tmp_path):
    assert famctl("report", "run.json").stdout == "wrote run.json.html\n"
    html = (tmp_path / "run.json.html").read_text()
    page = Page(html)
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    operator = "matmul\\x1b[2J\ufffd"
    assert [HOSTILE, "came late", operator, "1", "2 ms", "66.7%"] in page.rows  # the first step
    assert [HOSTILE, "came late", operator, "2", "3 ms", "75.0%"] in page.rows
    assert ["HBM", "4 MiB", "3 MiB", "1 MiB", "2 MiB"] in page.rows
    assert "4 ms (10.0%)" in page.texts
    # A peak of one nanosecond is drawn too.
    assert page.texts.count("Bytes in HBM: at most 3 MiB of 4 MiB") == 2
    assert len([ET.fromstring(svg) for svg in re.findall("<svg.*?</svg>", html, re.DOTALL)]) == 2


def test_a_long_run_makes_a_small_report(famctl):
    given = recording()
    given["log"]["transfers"] = [[n * MS, n * MS + 9, 1, 0, MIB, 2] for n in range(50_000)]
    html = famctl("report", "run.json", "-o", "-", given=given).stdout
    assert len(html) < 200_000
    assert ["bias", "50000", "48.8 GiB", "0 B"] in Page(html).rows


def test_a_report_of_no_run_is_simulated_and_one_of_nothing_is_empty(famctl):
    given = recording()
    given["log"] |= {"samples": [], "transfers": [], "stalls": [], "steps": []}
    assert "Simulated" in famctl("report", "-", input=json.dumps(given)).stdout
    given["step"] |= {"blocks": [], "operators": []}
    html = famctl("report", "-", input=json.dumps(given)).stdout
    assert "Nothing moved." in html
    assert not re.search(r"\b(nan|inf)\b", html)
    refused = famctl("budget", "run.json", given=given, check=False)
    assert (refused.returncode, "holds no step" in refused.stderr) == (1, True)


@pytest.mark.parametrize("command", ["report", "budget"])
def test_a_newer_recording_is_refused_and_nothing_written(famctl, tmp_path, command):
    refused = famctl(command, "run.json", given=recording() | {"version": 2}, check=False)
    assert refused.returncode == 1
    assert "'run.json': it is a recording of version 2" in refused.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["run.json"]


def test_a_report_never_replaces_its_recording(famctl, tmp_path):
    assert famctl("report", "run.json", "-o", "./run.json", check=False).returncode == 2
    assert json.loads((tmp_path / "run.json").read_text()) == recording()


def test_one_budget_can_be_asked_for(famctl):
    def rows(*words):
        output = famctl("budget", "run.json", "--json", *words, given=recording()).stdout
        return json.loads(output)["rows"]

    assert rows("--at", "5M") == [row for row in rows() if row["budget"] == 5 * MIB]


def test_the_budget_follows_the_slowdown(famctl):
    # Room for k blocks keeps k - 2 for good, and fetches the others at 2 ms each.
    def answer(slowdown, set_aside=0):
        given = recording()
        given["step"]["set_aside"] = set_aside
        words = ("budget", "run.json", "--slowdown", slowdown, "--json")
        return json.loads(famctl(*words, given=given).stdout)

    tight, loose = answer("5%"), answer("200%")
    assert (tight["need"], tight["least_hbm"], tight["compute_ns"]) == (10 * MIB, MIB, 10 * MS)
    assert (tight["hbm"], tight["speed"]) == (7 * MIB, 1)
    assert (loose["hbm"], loose["speed"]) == (MIB, pytest.approx(1 / 3))
    assert answer("200%", set_aside=MIB)["hbm"] == 2 * MIB
    half = {row["policy"]: row["speed"] for row in tight["rows"] if row["budget"] == 5 * MIB}
    assert half["bound"] >= half["planned"] > half["swap"] > half["lru"]
    assert "at most 5% needs 7168 KiB of HBM, 70.0%" in famctl("budget", "run.json").stdout


def test_the_table_marks_what_cannot_run(famctl):
    given = recording()
    given["step"]["operators"][0]["uses"] += [[1, "read"]]
    assert famctl("budget", "run.json", given=given).stdout.count("an operator does not fit") == 2
    given["step"]["tiers"].pop()
    given["log"] |= {"samples": [], "transfers": []}
    table = famctl("budget", "run.json", given=given).stdout
    assert "100.0%" in table
    assert table.count("the tiers are too small") == 11


@pytest.mark.parametrize("slowdown", ["5", "0.05", "%", "-1%", "nan%", "5%%", "5,5%"])
def test_a_slowdown_is_a_percentage(famctl, slowdown):
    refused = famctl("budget", "run.json", f"--slowdown={slowdown}", check=False)
    assert (refused.returncode, "such as 5%" in refused.stderr) == (2, True)


def test_the_plot_has_a_line_for_each_policy(famctl, tmp_path):
    rows = [{"case": "some other benchmark", "fam": 3}] + [
        {"policy": policy, "budget_fraction": share, "speed": speed, "infeasible": speed is None}
        for policy in (HOSTILE, "bound")
        for share, speed in ((0.5, 0.5), (0.1, None), (1, 1), (0.25, 0))
    ]
    svg = ET.fromstring(famctl("plot", input=json.dumps(rows)).stdout)
    assert {HOSTILE, "the link's bound", "infeasible budget"} <= set(svg.itertext())
    assert "infeasible at 10%" in set(svg.itertext())
    dots = [(float(dot.get("cx")), float(dot.get("cy"))) for dot in svg.iter(SVG + "circle")]
    (x0, y0), (x1, y1), (x2, y2) = dots
    assert x0 - x2 == pytest.approx(3 * (x0 - x1), abs=0.5)
    assert y0 - y2 == pytest.approx(2 * (y0 - y1), abs=0.5)
    assert x0 > x2
    assert y0 > y2

    (tmp_path / "budget.json").write_text(famctl("budget", "run.json", "--json").stdout)
    famctl("plot", "run.json", "--add", "budget.json", "-o", "both.svg", given=rows)
    assert {HOSTILE, "Simulated", "LRU"} <= set(
        ET.parse(tmp_path / "both.svg").getroot().itertext()
    )


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], 'no row has a "policy"'),
        ([{"policy": "a", "budget_fraction": 25}], "[0].budget_fraction is 25; give a number"),
        ([{"policy": "a", "budget_fraction": 1}] * 2, "two rows have 'a' at 1"),
        ([{"policy": str(n), "budget_fraction": 1} for n in range(9)], "8 policies"),
        ([{"policy": "a", "budget_fraction": 1, "workload": str(n)} for n in range(10)], "9 work"),
        ([{}] * 10_001, "10000"),
        (["x" * (4 << 20)], "4 MiB"),
    ],
)
def test_the_plot_refuses_bad_rows(famctl, rows, cause):
    refused = famctl("plot", input=json.dumps(rows), check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert cause in refused.stderr
