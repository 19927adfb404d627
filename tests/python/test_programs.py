# SPDX-License-Identifier: MIT
"""The example, the benchmark and the source distribution."""

import json
import runpy
import sys

import pytest
from harness import ROOT, environment, run
from language_model import TEXT, save_tiny_gpt2

KEYS = ["case", "unit", "fam", "baseline", "baseline_name", "ratio", "note"]


@pytest.fixture(scope="module")
def tiny_gpt2(tmp_path_factory):
    return save_tiny_gpt2(tmp_path_factory.mktemp("gpt2"), n_positions=32, n_embd=64, n_layer=4)


@pytest.fixture
def finetune(tiny_gpt2, monkeypatch, capsys):
    """In this process, which has imported transformers already."""

    def call(text, *options):
        common = ["--model", tiny_gpt2, "--context", 32, "--steps", 8, "--rate", 0.01]
        monkeypatch.setattr(sys, "argv", [str(word) for word in ["", text, *common, *options]])
        runpy.run_path(str(ROOT / "tools/examples/finetune.py"), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return call


@pytest.mark.filterwarnings("error::libfam.torch.OffloadWarning")
def test_the_example_learns_as_a_plain_run_does(finetune, tmp_path):
    plain = finetune(TEXT, "--plain", "--save", tmp_path / "plain")
    options = ["--hbm", "1.5M", "--strict", "--recording", tmp_path / "recording"]
    *losses, summary = finetune(TEXT, *options, "--save", tmp_path / "fam")
    assert losses == plain
    assert float(losses[-1].split()[-1]) < float(losses[0].split()[-1]) - 0.5
    saved = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("plain", "fam")]
    assert saved[0] == saved[1]
    peak, need, moved = (float(summary.split()[index]) for index in (2, 6, 9))
    assert peak <= 1.5 < need / 2 < moved
    assert (tmp_path / "recording").stat().st_size > 0


def test_the_example_refuses_bad_input(finetune, tmp_path):
    (tmp_path / "short").write_bytes(b"ab\xff")
    for arguments, text in [
        ([tmp_path / "absent"], "No such file"),
        ([tmp_path / "short"], "a sample takes 32"),
        ([TEXT, "--context", 33], "give 2 to 32"),
        ([TEXT, "--hbm", "much"], "'much' is not a size"),
    ]:
        with pytest.raises(SystemExit, match=f"finetune: .*{text}"):
            finetune(*arguments)


def test_the_benchmark_has_fambenchs_rows_and_can_be_plotted(tmp_path):
    output = run("fambench-torch --model tiny --rounds 1 --json").stdout
    rows = json.loads(output)
    notes = {
        (row["case"].removeprefix("tiny, "), row["baseline_name"]): row["note"] for row in rows
    }
    assert rows[0]["baseline_name"] == "the kernel's paging"
    assert "GB/s" in notes["a quarter of the need", "plain PyTorch"]
    assert "moves 0 MiB" in notes["a budget that holds everything", "plain PyTorch"]
    assert "plans" in notes["lengths from a half to all", "fixed lengths"]
    for link in (0.5, 1, 2, 4):
        for baseline in ("the link's bound", "synchronous swapping", "LRU demand paging"):
            assert (f"a quarter at {link} GB/s", baseline) in notes
    for row in rows:
        assert list(row)[: len(KEYS)] == KEYS
        if not (row.get("infeasible") or row["note"].startswith("skipped")):
            assert row["ratio"] == pytest.approx(row["baseline"] / row["fam"])
    infeasible = [row for row in rows if row.get("infeasible")]
    assert [(row["budget_fraction"], row["fam"]) for row in infeasible] == [(0.1, None)] * 3
    (tmp_path / "rows.json").write_text(output)
    run(["famctl", "plot", tmp_path / "rows.json", "-o", tmp_path / "plot.svg"])
    assert "checkpointing" in (tmp_path / "plot.svg").read_text()


def test_the_source_distribution_stands_alone(tmp_path):
    """Compiling it takes minutes, so this goes only as far as finding every header."""
    make = "import sys, scikit_build_core.build as b; print(b.build_sdist(sys.argv[1]))"
    name = run([sys.executable, "-c", make, tmp_path], cwd=ROOT / "libfam").stdout.split()[-1]
    run(["tar", "--extract", "--file", name], cwd=tmp_path)
    configure = ["cmake", "-GNinja", "-S", tmp_path / name.removesuffix(".tar.gz") / "python"]
    nanobind = run([sys.executable, "-m", "nanobind", "--cmake_dir"]).stdout.strip()
    configure += ["-DSKBUILD_PROJECT_VERSION=0.1.0", f"-Dnanobind_DIR={nanobind}"]
    run([*configure, f"-DPython_EXECUTABLE={sys.executable}", "-B", tmp_path / "build"])
    commands = json.loads((tmp_path / "build/compile_commands.json").read_text())
    assert any(command["file"].endswith("driver_queue.cpp") for command in commands)
    for command in commands:
        run(f"{command['command']} -MM", cwd=command["directory"], env=environment())
