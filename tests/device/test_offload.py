# SPDX-License-Identifier: MIT
"""Training on a GPU in a budget gives the bits of the plain loop."""

import copy
import io
import threading

import pytest
import torch
import transformers
from gpu import (
    BUDGET,
    DEVICE,
    MIB,
    WIDTH,
    adamw,
    batch,
    like_cuda,  # noqa: F401
    loss_of,
    mlp,
    offload,
    same,
    seeded,
    step,
    steps,
    until_planned,
)
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from training import bits


@pytest.mark.quick
@pytest.mark.parametrize("policy", ["planned", "swap", "lru"])
def test_an_unchanged_loop(policy):
    stats = same(lambda model, optimizer, _: steps(model, optimizer, 6), policy=policy)
    assert (stats.steps, stats.excess_operators, stats.unmanaged_bytes) == (6, 0, 0)


@pytest.mark.parametrize("update", ["step", "backward"])
@pytest.mark.parametrize("form", ["foreach", "fused"])
def test_optimizers_in_slices(form, update):
    def make(model):
        return torch.optim.AdamW(model.parameters(), **{form: True})

    stats = same(lambda model, optimizer, _: steps(model, optimizer), mlp, make, update=update)
    assert stats.largest_operator_bytes <= BUDGET // 2


def llama():
    shape = {"hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 3}
    shape |= {"num_attention_heads": 6, "num_key_value_heads": 2, "vocab_size": 1000}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(use_cache=False, **shape)).train()


def language_loss(model):
    tokens = torch.randint(1000, (2, 48)).to(DEVICE)
    return model(tokens, labels=tokens).loss


@pytest.mark.parametrize("reentrant", [None, False, True], ids=["plain", "hooks", "reentrant"])
def test_llama_with_its_own_checkpointing(reentrant):
    def make():
        model = llama()
        if reentrant is not None:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        return model

    same(lambda model, optimizer, _: steps(model, optimizer, 4, language_loss), make)


class LowRank(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base.requires_grad_(False)
        self.down, self.up = nn.Linear(WIDTH, 8, bias=False), nn.Linear(8, WIDTH, bias=False)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def test_lora_never_writes_frozen_weights_back_twice():
    model, optimizer = seeded(lambda: nn.Sequential(*map(LowRank, mlp(24))))
    weights = sum(parameter.nbytes for parameter in model.parameters())
    with offload(model, optimizer) as tiers:
        until_planned(tiers, lambda: step(model, optimizer))
        before = tiers.stats().bytes_moved
        step(model, optimizer)
        moved = tiers.stats().bytes_moved - before
    # What does not fit comes in for each pass, and is dropped again without a copy.
    assert weights - BUDGET < moved < 2 * weights - BUDGET


def test_lora():
    same(
        lambda model, optimizer, _: steps(model, optimizer),
        lambda: nn.Sequential(*map(LowRank, mlp(24))),
    )


@pytest.mark.parametrize("fused", [False, True], ids=["foreach", "fused"])
def test_autocast_a_scaler_and_clipping(fused):
    def train(model, optimizer, _):
        scaler, seen = torch.amp.GradScaler(DEVICE, 2.0**40), []
        for number in range(5):
            with torch.autocast(DEVICE, torch.float16):
                loss = model(batch(4)).float().square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            norm = nn.utils.clip_grad_norm_(model.parameters(), 1e-3)
            scaler.step(optimizer)
            scaler.update(2.0**10 if number == 1 else None)
            optimizer.zero_grad()
            seen.append(norm.isfinite().item())
        assert seen == [False, False, True, True, True]
        return seen

    same(train, mlp, lambda model: torch.optim.AdamW(model.parameters(), fused=fused or None))


def test_batch_norms_statistics_are_not_lost():
    """No schema says that they are written, and they are large enough to move by themselves."""

    class Normed(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.body = nn.BatchNorm1d(256 * WIDTH, affine=False), mlp()

        def forward(self, x):
            return self.body(self.norm(x[:2].repeat(1, 256))[:, :WIDTH])

    def train(model, optimizer, _):
        losses = []
        for _ in range(4):
            losses.append(model.norm.running_mean.sum())  # it now has a clean copy
            losses.append(step(model, optimizer))
        return losses

    same(train, Normed)


@pytest.mark.quick
def test_side_streams():
    def train(model, optimizer, _):
        main, side = torch.accelerator.current_stream(), torch.Stream(DEVICE)
        sums = []
        for _ in range(5):
            side.wait_stream(main)
            with side:
                inputs = batch(512).mul(2)
                sums.append(model[0][0].weight.detach().sum())
            main.wait_stream(side)
            inputs.record_stream(main)
            step(model, optimizer, lambda model, inputs=inputs: model(inputs[:16]).square().mean())
        return sums

    same(train)


def test_a_loader_with_workers():
    def train(model, optimizer, _):
        data = TensorDataset(torch.randn(64, WIDTH))
        loader = DataLoader(data, 16, num_workers=1, multiprocessing_context="fork", timeout=120)
        return [step(model, optimizer, lambda m, x=x: m(x.to(DEVICE)).sum()) for (x,) in loader]

    same(train)


def test_training_in_another_thread_is_offloaded():
    def train(model, optimizer, _):
        losses = []
        thread = threading.Thread(target=lambda: losses.extend(steps(model, optimizer)))
        thread.start()
        thread.join()
        assert len(losses) == 4
        return losses

    stats = same(train)
    assert (stats.steps, stats.unmanaged_bytes) == (4, 0)


def test_a_thread_that_reads_while_another_trains():
    def train(model, optimizer, _):
        frozen = [torch.full((MIB,), float(value), device=DEVICE) for value in range(4)]
        stop, sums = threading.Event(), set()

        def read():
            while not stop.is_set() or not sums:
                sums.update(
                    (value, tensor.mul(2)[-1].item()) for value, tensor in enumerate(frozen)
                )

        thread = threading.Thread(target=read)
        thread.start()
        try:
            losses = steps(model, optimizer)
        finally:
            stop.set()
            thread.join()
        return losses, sorted(sums)

    same(train, hbm=48 * MIB)


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
def test_saving_and_resuming(zipped):
    def train(model, optimizer, _):
        steps(model, optimizer, 2)
        file = io.BytesIO()
        both = [model.state_dict(), optimizer.state_dict()]
        torch.save(both, file, _use_new_zipfile_serialization=zipped)
        at_save = bits(copy.deepcopy(both))
        steps(model, optimizer, 1)
        file.seek(0)
        loaded = torch.load(file)
        assert bits(loaded) == at_save
        model.load_state_dict(loaded[0])
        optimizer.load_state_dict(loaded[1])
        return steps(model, optimizer, 2)

    same(train)


@pytest.mark.quick
@pytest.mark.parametrize("form", ["foreach", "fused"])
def test_a_model_enters_from_the_cpu_and_goes_back(form):
    def make(model):
        return torch.optim.AdamW(model.parameters(), **{form: True})

    def run(device):
        model, optimizer = seeded(lambda: mlp(16), make, device)
        parameters = list(model.parameters())
        for _ in range(2):
            with offload(model, optimizer, device=DEVICE) as tiers:
                assert all(parameter.device.type == DEVICE for parameter in parameters)
                losses = bits(steps(model, optimizer, 2))
            assert tiers.stats().peak_hbm_bytes <= BUDGET < sum(p.nbytes for p in parameters)
        tensors = [*parameters, *(state["exp_avg"] for state in optimizer.state.values())]
        assert {tensor.device.type for tensor in tensors} == {device}
        return losses, bits(tensors)

    model, optimizer = seeded(lambda: mlp(16), make)
    losses = bits(steps(model, optimizer, 4)[2:])
    expected = (
        losses,
        bits([*model.parameters(), *(s["exp_avg"] for s in optimizer.state.values())]),
    )
    del model, optimizer
    assert run("cpu") == expected
    assert run(DEVICE) == expected


def test_pytorchs_statistics_stay_true():
    memory = torch.accelerator
    model, optimizer = seeded()
    weights = sum(parameter.nbytes for parameter in model.parameters())
    with offload(model, optimizer):
        memory.reset_peak_memory_stats()
        before = memory.memory_allocated()
        assert before >= weights
        small, large = torch.ones(128, device=DEVICE), torch.ones(MIB, device=DEVICE)
        assert memory.memory_allocated() == before + small.nbytes + large.nbytes
        del small, large
        assert memory.memory_allocated() == before
        steps(model, optimizer)
        memory.empty_cache()
        assert BUDGET // 2 < memory.max_memory_allocated() <= memory.max_memory_reserved() <= BUDGET
    assert 3 * weights <= memory.memory_allocated() < 3 * weights + 2 * MIB
    del model, optimizer
    memory.empty_cache()
    assert memory.memory_reserved() < 4 * MIB


def test_the_budget_covers_tensors_that_are_older_than_the_block():
    data = torch.ones(6 * MIB, device=DEVICE)
    model, optimizer = seeded()
    with offload(model, optimizer, 48 * MIB) as tiers:
        torch.accelerator.reset_peak_memory_stats()
        steps(model, optimizer, 2, lambda model: loss_of(model) * data[0])
        assert torch.accelerator.max_memory_reserved() <= 48 * MIB
    assert data.nbytes < tiers.stats().peak_hbm_bytes <= 48 * MIB
    assert tiers.stats().unmanaged_bytes > 0


def test_nothing_moves_in_a_budget_that_holds_everything():
    older = batch()
    model, optimizer = seeded()
    with offload(model, optimizer, 256 * MIB) as tiers:
        steps(model, optimizer, 5, lambda model: model(older).sum())
    assert (tiers.stats().bytes_moved, tiers.stats().plans) == (0, 0)


@pytest.mark.parametrize("leaving", [None, KeyboardInterrupt])
def test_everything_is_ordinary_after_the_block(leaving):
    def train(block):
        model, optimizer = seeded()
        try:
            with block(model, optimizer):
                steps(model, optimizer, 2)
                pending = loss_of(model)  # its graph holds activations
                if leaving:
                    raise leaving
        except KeyboardInterrupt:
            assert leaving
        pending.backward()
        optimizer.step()
        grown = model[0][0].bias.data.resize_(2 * WIDTH)
        return bits([pending, grown[:WIDTH], steps(model, adamw(model), 1)])

    before = dict(vars(torch.Tensor))
    assert train(offload) == train(lambda *_: torch.enable_grad())
    assert dict(vars(torch.Tensor)) == before
