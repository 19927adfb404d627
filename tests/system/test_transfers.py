# SPDX-License-Identifier: MIT
"""Transfers as a user meets them: the sequencer, famctl stats, topologies and traces."""

import json
import re
import time

from harness import wait_until
from manual import block, build_example


def numbers(result):
    return [int(line) for line in result.stdout.split()]


def stats(switch):
    return json.loads(switch.host("famctl stats --json").stdout)


def draw_on(switch, node, count):
    command = ["env", f"FAM_NODE={node}", "fam-sequencer", "tickets", "--count", count]
    return switch.start_host(command)


def paced_switch(start_switch, tmp_path, settings):
    (tmp_path / "fabric.toml").write_text(f"paced = true\n{settings}\n")
    switch = start_switch("--config", tmp_path / "fabric.toml")
    switch.host("famctl create tickets 8 --on 1")
    return switch


def test_processes_draw_each_number_once(switch):
    drawers = [draw_on(switch, node, 3000) for node in (0, 1, 1)]
    drawn = [numbers(drawer.wait()) for drawer in drawers]
    assert all(each == sorted(each) for each in drawn)
    assert sorted(number for each in drawn for number in each) == list(range(9000))


def test_guests_and_the_host_draw_from_one_counter(fabric):
    command = "fam-sequencer tickets --count 500"
    drawers = [fabric.start(0, command), fabric.start(1, command), fabric.start_host(command)]
    drawn = [number for drawer in drawers for number in numbers(drawer.wait())]
    assert sorted(drawn) == list(range(1500))


def test_the_sequencer_leaves_other_windows_alone(switch):
    switch.host("famctl create data 4096")
    result = switch.host("fam-sequencer data", check=False)
    assert result.returncode == 1
    assert "'data' is no counter of 8 bytes; choose another name" in result.stderr
    assert switch.host("famctl get data").stdout == "\0" * 4096


def test_stats_agree_in_all_three_formats(switch):
    assert stats(switch) == []
    switch.host("famctl create tickets 8 --on 1")
    switch.host("fam-sequencer tickets --count 100")

    own, peer = stats(switch)
    assert sum(own.pop("latency_buckets")) == 100
    assert own.pop("latency_ns") > 0
    idle = {"class": 0, "errors": 0, "late": 0, "depth": 0}
    assert own == idle | {"node": 0, "operations": 100, "bytes": 800, "sent": 800, "received": 0}
    assert (peer["node"], peer["operations"], peer["received"]) == (1, 0, 800)

    table = [" ".join(line.split()) for line in switch.host("famctl stats").stdout.splitlines()]
    assert table[0] == "NODE CLASS TRANSFERS ERRORS LATE DEPTH MOVED SENT RECEIVED P50 P99"
    assert re.fullmatch(r"0 0 100 0 0 0 800 B 800 B 0 B( [\d.]+ [num]?s){2}", table[1])
    assert table[2:] == ["1 0 0 0 0 0 0 B 0 B 800 B - -"]

    lines = switch.host("famctl stats --prometheus").stdout.splitlines()
    samples = dict(line.split(" ") for line in lines if not line.startswith("#"))
    assert samples['fam_transfers_total{node="0",class="0"}'] == "100"
    assert samples['fam_port_received_bytes_total{node="1",class="0"}'] == "800"
    assert samples['fam_transfer_latency_seconds_bucket{node="0",class="0",le="+Inf"}'] == "100"
    buckets = [int(count) for name, count in samples.items() if '_bucket{node="0"' in name]
    assert len(buckets) == 32
    assert buckets == sorted(buckets)
    assert switch.host("famctl stats --json --prometheus", check=False).returncode == 2


def test_a_topology_paces_transfers(start_switch, tmp_path):
    switch = paced_switch(start_switch, tmp_path, "scale = 0.001\nlink = { latency_ns = 300_000 }")
    start = time.monotonic()
    switch.host("fam-sequencer tickets")
    assert time.monotonic() - start >= 0.3
    assert stats(switch)[0]["latency_ns"] >= 300_000_000


def test_stats_say_when_the_host_is_too_slow(start_switch, tmp_path):
    switch = paced_switch(start_switch, tmp_path, 'link = "nvlink5"')
    # Holding the first batch up makes it late on any host.
    switch.host("famctl inject link-down 1 --deadline 3600")
    drawer = draw_on(switch, 0, 1000)
    wait_until(lambda: any(row["depth"] for row in stats(switch)), "a batch in flight")
    time.sleep(0.01)
    switch.host("famctl inject link-up 1")
    drawer.wait()
    assert stats(switch)[0]["late"] > 0
    assert "slower than the link model" in switch.host("famctl stats").stdout


def test_the_depth_of_a_killed_process_is_forgotten(start_switch, tmp_path):
    switch = paced_switch(start_switch, tmp_path, "link = { latency_ns = 1_000_000_000 }")
    drawer = draw_on(switch, 0, 100_000)
    wait_until(lambda: any(row["depth"] == 64 for row in stats(switch)), "a batch in flight")
    drawer.kill()
    wait_until(lambda: not any(row["depth"] for row in stats(switch)), "a depth of 0")


def test_processes_share_a_trace(switch, tmp_path):
    command = "env FAM_TRACE=run.json fam-sequencer tickets --count 5000"
    for drawer in [switch.start_host(command) for _ in range(3)]:
        drawer.wait()
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    began = [(event["pid"], event["id2"]["local"]) for event in events if event["ph"] == "b"]
    ended = [(event["pid"], event["id2"]["local"]) for event in events if event["ph"] == "e"]
    assert len(set(began)) == 15000
    assert began == ended
    assert {event["name"] for event in events} == {"process_name", "add"}


def test_the_manuals_example_runs(switch, tmp_path):
    build_example(tmp_path, "cpp", block("transfers.md", "int main"))
    assert switch.host(["./example"]).stdout == "hello\n"
