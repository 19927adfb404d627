# SPDX-License-Identifier: MIT
"""Saving through safetensors in a block, by names that were imported before it."""

import random

import pytest
import torch
import training
from libfam.torch._offload import safetensors_writer
from safetensors.torch import load_file, load_model, save, save_file, save_model
from training import BUDGET, bits, mlp, offload

TYPES = [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32, torch.complex64]


def assorted(seed):
    choose = random.Random(seed)
    torch.manual_seed(seed)
    tensors = {}
    for index in range(12):
        shape = [choose.choice([0, 1, 3, 70]) for _ in range(choose.randrange(3))]
        name = choose.choice(["a", "é\n", '"\\', "\x01\x7f"]) + str(index)
        tensors[name] = (torch.rand(shape) * 9).to(choose.choice(TYPES)).to(training.DEVICE)
    whole = torch.rand(64).to(training.DEVICE)
    pairs = torch.randint(255, (2, 3), dtype=torch.uint8).to(training.DEVICE)
    return tensors | {
        "head": whole[:9],
        "tail": whole[9:],
        "f4": pairs.view(torch.float4_e2m1fn_x2),
    }


@pytest.mark.parametrize("seed", range(6))
def test_safetensors_have_the_librarys_bytes(seed, strict, tmp_path):
    model, metadata = mlp(24), [None, {"é": "\t"}][seed % 2]
    expected = save(model.state_dict() | assorted(seed), metadata)
    with offload(model, None, strict=strict) as tiers:
        tensors = model.state_dict() | assorted(seed)
        save_file(tensors, tmp_path / "model", metadata)
        assert save(tensors, metadata) == expected
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [expected]
    assert tiers.stats().need_bytes > BUDGET


def test_safetensors_of_a_tied_model_load_in_a_block(strict, tmp_path):
    saved, loaded = mlp(24), mlp(24)
    for model in (saved, loaded):
        model[1][0].weight = model[0][0].weight
    with offload(saved, None, strict=strict):
        with pytest.raises(RuntimeError, match="share memory"):
            save_file(saved.state_dict(), tmp_path / "model")
        with pytest.raises(ValueError, match="non contiguous"):
            save_file({"turned": saved[2][0].weight.T}, tmp_path / "model")
        save_model(saved, tmp_path / "model")
    with offload(loaded, None, strict=strict):
        load_model(loaded, tmp_path / "model")
    assert bits(loaded.state_dict()) == bits(saved.state_dict())


def test_a_failed_save_keeps_the_last_safetensors(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("the disk is full")

    model = mlp()
    with offload(model, None):
        save_model(model, tmp_path / "model")
        monkeypatch.setattr(safetensors_writer, "_write_tensor", fail)
        with pytest.raises(OSError, match="full"):
            save_model(model, tmp_path / "model")
    assert [bits(load_file(path)) for path in tmp_path.iterdir()] == [bits(model.state_dict())]
