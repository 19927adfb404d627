# SPDX-License-Identifier: MIT
"""The manual's page on GPUs, with the software device in CUDA's place."""

import re

import torch
from harness import ROOT, environment, run
from language_model import save_tiny_gpt2
from manual import as_checkout, bash, block
from training import WIDTH, adam, mlp


def test_the_loop_and_the_pin():
    model = mlp().cpu()
    batches = torch.randn(3, 8, WIDTH)
    loop = block("gpu.md", "offload(").replace('"cuda"', '"soft"').replace("40GiB", "512KiB")
    pin = block("gpu.md", "tiers.pin").replace("\n", "\n    ")
    variables = {"model": model, "optimizer": adam(model), "batches": batches}
    exec(f"{loop}\n    tensor = model[0][0].weight\n    {pin}", variables)
    stats = variables["tiers"].stats()
    assert stats.steps == 3
    assert stats.peak_hbm_bytes <= 512 << 10 < stats.need_bytes
    assert variables["address"] != variables["tensor"].data_ptr()
    assert variables["tensor"].is_cpu


def test_the_example_runs_on_the_software_device(tmp_path):
    as_checkout(tmp_path)
    save_tiny_gpt2(tmp_path / "distilbert/distilgpt2", n_positions=256, n_embd=32, n_layer=2)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    quiet = environment(HF_HUB_OFFLINE=1, PYTHONDONTWRITEBYTECODE=1)
    output = run(bash(block("gpu.md", "softgpu")), cwd=tmp_path, env=quiet).stdout
    assert re.search(r"^step 20: loss .*\npeak HBM ", output, re.MULTILINE)
