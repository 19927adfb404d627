# SPDX-License-Identifier: MIT
"""Models that are compiled, quantised, sharded or on the meta device."""

import pytest
import torch
import torch.distributed.fsdp
import training
from ranks import on_ranks
from torchao.quantization import Int8WeightOnlyConfig, quantize_
from training import (
    BUDGET,
    KIB,
    WIDTH,
    adam,
    batch,
    bits,
    compare,
    labels,
    mlp,
    offload,
    seeded,
    steps,
)

pytestmark = pytest.mark.filterwarnings("error::libfam.torch.OffloadWarning")


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_model(backend, strict):
    torch.compiler.reset()
    stats = compare(make_model=lambda: torch.compile(mlp(), backend=backend), strict=strict)
    assert (stats.steps, stats.touches, stats.excess_bytes) == (6, 0, 0)


def test_what_inductor_allocates_is_in_the_budget():
    """The code has only kernels of its own, and is compiled in the block."""
    torch.compiler.reset()
    with offload(torch.nn.Identity(), None, strict=True) as tiers:
        inputs, function = torch.randn(16 * KIB), torch.compile(lambda x: x.sin() + 1)
        outputs = [function(inputs) for _ in range(32)]
        outputs = [function(output) for output in outputs]
    assert bits(outputs) == bits([function(function(inputs))] * 32)
    assert tiers.stats().need_bytes >= 64 * inputs.nbytes
    assert tiers.stats().touches == 0


def test_quantised_weights(strict, tmp_path):
    model, inputs = mlp(96), batch()
    quantize_(model, Int8WeightOnlyConfig())
    with torch.no_grad():
        expected = bits(model(inputs))
        with offload(model, None, strict=strict) as tiers:
            for _ in range(3):
                assert bits(model(inputs)) == expected
                tiers.step()
        assert bits(model(inputs)) == expected
    assert tiers.stats().need_bytes >= 96 * WIDTH * WIDTH > tiers.stats().peak_hbm_bytes
    assert tiers.stats().unmanaged_bytes <= 3 * inputs.nbytes
    assert b"95.0.weight.qdata" in labels(tiers, tmp_path)


def test_fsdp2(strict, tmp_path):
    def run(rank):
        mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2,))

        def sharded():
            model = mlp(32)
            for module in [*model, model]:
                torch.distributed.fsdp.fully_shard(module, mesh=mesh)
            return model

        def shards(model):
            return bits([parameter.to_local() for parameter in model.parameters()])

        plain, optimizer = seeded(sharded)
        expected = bits(steps(plain, optimizer, 4))
        model, optimizer = seeded(sharded)
        with offload(model, optimizer, strict=strict) as tiers:
            assert tiers.stats().need_bytes >= 32 * WIDTH * WIDTH * 4 // 2
            assert bits(steps(model, optimizer, 4)) == expected
        assert shards(model) == shards(plain)
        assert tiers.stats().peak_hbm_bytes <= BUDGET
        assert tiers.stats().unmanaged_bytes == 0
        (directory := tmp_path / str(rank)).mkdir()
        assert b"31.0.weight.exp_avg" in labels(tiers, directory)

    on_ranks(2, run)


def on_meta():
    with torch.device("meta"):
        stages = [torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH)) for _ in range(24)]
        return torch.nn.Sequential(*stages)


def test_a_meta_model_is_materialised_and_trained(strict, tmp_path):
    def train(model):
        torch.manual_seed(0)
        model.to_empty(device=training.DEVICE)
        for parameter in model.parameters():
            parameter.detach().copy_(torch.randn(parameter.shape) / 10)
        return bits([steps(model, adam(model)), model.state_dict()])

    expected = train(on_meta())
    with offload(model := on_meta(), None, strict=strict, device=training.DEVICE) as tiers:
        assert train(model) == expected
    assert bits(model.state_dict()) == expected[1]
    assert tiers.stats().need_bytes > 4 * 24 * WIDTH * WIDTH * 4
    assert b"23.0.weight.grad" in labels(tiers, tmp_path)


def test_a_checkpoint_that_is_assigned_to_a_meta_model_joins_the_tiers(tmp_path):
    torch.save(on_meta().to_empty(device="cpu").state_dict(), tmp_path / "model")
    with offload(model := on_meta(), None, device=training.DEVICE) as tiers:
        model.load_state_dict(torch.load(tmp_path / "model", mmap=True), assign=True)
        model.to(training.DEVICE)
        tiers.step()
        assert tiers.stats().need_bytes >= 24 * WIDTH * WIDTH * 4
