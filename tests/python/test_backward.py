# SPDX-License-Identifier: MIT
"""update="backward" gives the bits of the plain loop, and no gradients pile up."""

import contextlib
import copy
import random

import pytest
import torch
import transformers
from optimizers import ALL, Several, maker, scaler_for
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from training import KIB, WIDTH, adam, batch, bits, compare, loss_of, mlp, offload, seeded


def loop(model, optimizer, loss=loss_of, count=5):
    losses = []
    for _ in range(count):
        losses.append(loss(model))
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return losses


def same(train=loop, *makers, **options):
    """Dictionaries compare equal in any order, so this compares the state's order too."""

    def with_order(model, optimizer):
        return train(model, optimizer), list(optimizer.state_dict()["state"])

    return compare(with_order, *makers, update="backward", **options)


@pytest.mark.parametrize("make_optimizer", ALL)
def test_every_optimizer(make_optimizer):
    stats = same(loop, lambda: mlp(16), make_optimizer, strict=True)
    assert (stats.steps, stats.excess_operators, stats.touches) == (5, 0, 0)
    assert stats.departures <= 1, "only the first step, which makes the state, differs"


def test_gradients_do_not_pile_up():
    def train(model, optimizer):
        return loop(model, optimizer, lambda model: loss_of(model, batch(2)))

    needs = [compare(train, lambda: mlp(16), update=way).need_bytes for way in ("step", "backward")]
    assert needs[0] - needs[1] >= 13 * WIDTH * WIDTH * 4


def test_a_scheduler_groups_hooks_and_a_scaler_that_is_off():
    def groups(model):
        weights = [stage[0].weight for stage in model]
        biases = [stage[0].bias for stage in model]
        return torch.optim.AdamW([{"params": weights}, {"params": biases, "weight_decay": 0}])

    def train(model, optimizer):
        seen = []
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.1, 0.01], total_steps=6)
        scaler = scaler_for(model, enabled=False)
        optimizer.register_step_post_hook(lambda *_: seen.append(model[0][0].bias.clone()))
        model[2][0].weight.register_hook(lambda gradient: gradient.clamp(-1e-4, 1e-4))

        def halve(parameter):
            seen.append(parameter.norm() + parameter.grad.mul_(0.5).norm())

        model[4][0].weight.register_post_accumulate_grad_hook(halve)
        for _ in range(5):
            model.zero_grad()
            scaler.scale(loss_of(model)).backward()
            scaler.step(optimizer)
            schedule.step()
        model.zero_grad()
        assert len(seen) == 10
        return seen

    same(train, mlp, groups)


def test_several_optimizers():
    def run(block):
        model, _ = seeded()
        weights = torch.optim.Muon([stage[0].weight for stage in model])
        both = Several(weights, torch.optim.AdamW([stage[0].bias for stage in model]))
        with block(model, both.optimizers):
            loop(model, both)
        return bits([model.state_dict(), both.state_dict()])

    plain = run(lambda *_: contextlib.nullcontext())
    assert run(lambda *both: offload(*both, update="backward")) == plain


@pytest.mark.parametrize("seed", range(4))
def test_layers_that_are_frozen_unused_or_repeated_at_random(seed):
    def train(model, optimizer):
        generator = random.Random(seed)

        def loss(model):
            for stage in model[1:]:
                stage.requires_grad_(generator.random() < 0.7)
            return loss_of(nn.Sequential(model[0], *generator.choices(list(model), k=8)))

        return loop(model, optimizer, loss, count=8)

    same(train, lambda: mlp(12))


def test_a_group_that_is_added_and_state_that_is_loaded():
    def train(model, optimizer):
        loop(model, optimizer, count=2)
        optimizer.add_param_group({"params": model[4:].parameters(), "lr": 0.1})
        model.zero_grad()
        loop(model, optimizer, count=2)
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        return loop(model, optimizer)

    same(train, mlp, lambda model: adam(model[:4]))


def test_state_from_outside_the_tiers_joins_them(tmp_path):
    model, optimizer = seeded()
    with offload(model, optimizer, update="backward") as tiers:
        loop(model, optimizer, count=1)
        torch.save(optimizer.state_dict(), tmp_path / "state")
        optimizer.load_state_dict(torch.load(tmp_path / "state"))
        loop(model, optimizer, count=1)
        unmanaged = tiers.stats().unmanaged_bytes
        loop(model, optimizer, count=2)
    assert tiers.stats().unmanaged_bytes == unmanaged


class LowRank(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(WIDTH, WIDTH).requires_grad_(False)
        self.down, self.up = nn.Linear(WIDTH, 4, bias=False), nn.Linear(4, WIDTH, bias=False)

    def forward(self, x):
        return (self.base(x) + self.up(self.down(x))).tanh()


@pytest.mark.parametrize("name", ["AdamW", "Adafactor"])
def test_lora_with_backward_under_autocast(name):
    def train(model, optimizer):
        for _ in range(5):
            with torch.autocast(batch().device.type, torch.bfloat16):
                loss_of(model).backward()
            optimizer.step()
            optimizer.zero_grad()

    same(train, lambda: nn.Sequential(*(LowRank() for _ in range(16))), maker(name))


@pytest.mark.parametrize("reentrant", [False, True], ids=["saved by hooks", "reentrant"])
def test_checkpoints_that_end_in_a_bias(reentrant):
    def region(layer, x):
        # For such an input, linear adds the bias apart. It is updated before the recomputation.
        return layer(functional.dropout(x.tanh(), 0.1).transpose(0, 1))

    def loss(model):
        x = batch().view(4, 8, WIDTH).requires_grad_()
        # With these about, the graph is searched for saved aliases, which must recompute nothing.
        model.aliases = model.state_dict()
        for stage in model:
            x = checkpoint(region, stage[0], x, use_reentrant=reentrant)
        return x.square().mean()

    same(lambda *both: loop(*both, loss))


def test_parameters_that_are_arguments_of_reentrant_checkpoints():
    def loss(model):
        x = batch()
        for stage in [*model, model[0]]:
            x = checkpoint(functional.linear, x, *stage.parameters(), use_reentrant=True)
        return x.square().mean()

    same(lambda *both: loop(*both, loss))


def test_a_gradient_penalty_and_a_pass_through_another_model():
    def loss(model):
        loss_of(mlp(1)).backward(retain_graph=True)
        x = batch().requires_grad_()
        (slope,) = torch.autograd.grad(loss_of(model, x), x, create_graph=True)
        return slope.square().sum()

    same(lambda *both: loop(*both, loss))


def test_parameters_that_lie_in_one_storage_and_have_other_aliases():
    def flat():
        model = mlp()
        for stage, part in zip(model, torch.randn(8, WIDTH), strict=True):
            stage[0].bias.data = part
        return model

    def train(model, optimizer):
        def loss(model):
            x = batch()
            for stage in model:
                x = stage(x) * stage[0].bias
            return x.sum()

        aliases = model.state_dict()
        return loop(model, optimizer, loss), aliases

    same(train, flat)


def test_sparse_gradients():
    def tables():
        return nn.ModuleList(nn.Embedding(96, WIDTH, sparse=True) for _ in range(8))

    def loss(model):
        return sum(table(torch.randint(96, (16,))).square().sum() for table in model)

    same(lambda *both: loop(*both, loss), tables, lambda m: torch.optim.SparseAdam(m.parameters()))


@pytest.mark.parametrize("reentrant", [None, False, True], ids=["plain", "hooks", "reentrant"])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_language_model_with_tied_embeddings(family, reentrant):
    def language_model():
        shape = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2}
        shape |= {"intermediate_size": 128, "max_position_embeddings": 32, "vocab_size": 200}
        shape |= {"tie_word_embeddings": True, "bos_token_id": 0, "eos_token_id": 0}
        config = transformers.AutoConfig.for_model(family, use_cache=False, **shape)
        model = transformers.AutoModelForCausalLM.from_config(config).train()
        assert model.get_input_embeddings().weight is model.get_output_embeddings().weight
        if reentrant is not None:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        return model

    def loss(model):
        tokens = torch.randint(200, (2, 16)).to(model.device)
        return model(tokens, labels=tokens).loss

    fused = maker("AdamW", fused=True)
    same(lambda *both: loop(*both, loss, count=4), language_model, fused, hbm=768 * KIB)
