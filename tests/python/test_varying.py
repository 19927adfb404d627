# SPDX-License-Identifier: MIT
"""Steps that vary follow plans: in their lengths, in their experts, and in generate()."""

import random
import time

import libfam.torch
import pytest
import torch
import transformers
from training import DEVICE, bits

SHAPE = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
}
STEPS = 30


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SHAPE))


def mixtral():
    config = transformers.MixtralConfig(
        **SHAPE, num_local_experts=6, num_experts_per_tok=1, experts_implementation="eager"
    )
    return transformers.MixtralForCausalLM(config)


def await_plans(tiers, plans):
    """A step here takes less time than a plan does on a busy machine."""
    deadline = time.monotonic() + 120
    while tiers and tiers.stats().plans < plans:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def same(make_model, run, hbm):
    def seeded():
        torch.manual_seed(0)
        model = make_model().to(DEVICE)
        return model, torch.optim.AdamW(model.parameters())

    expected = bits(run(*seeded(), None))
    model, optimizer = seeded()
    with libfam.torch.offload(model, optimizer, hbm) as tiers:
        assert bits(run(model, optimizer, tiers)) == expected
    stats = tiers.stats()
    assert stats.peak_hbm_bytes <= hbm < stats.need_bytes
    assert stats.planned_steps >= 20
    assert stats.plans < 20


@pytest.mark.parametrize(
    ("make_model", "lengths", "hbm"),
    [(llama, (8, 96), 1 << 20), (mixtral, (6, 24), 2 << 20)],
    ids=["lengths", "experts"],
)
def test_training(make_model, lengths, hbm):
    def train(model, optimizer, tiers):
        choices = random.Random(0)
        losses = []
        for _ in range(STEPS):
            tokens = torch.randint(64, (1, choices.randint(*lengths))).to(DEVICE)
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
            await_plans(tiers, 1)
        return losses

    same(make_model, train, hbm)


def test_generating():
    @torch.no_grad()
    def generate(model, _, tiers):
        tokens, cache, made = torch.randint(64, (4, 12)).to(DEVICE), None, []
        for _ in range(STEPS):
            output = model(tokens, cache=cache, use_cache=True)
            tokens, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
            made.append(tokens.tolist())
            if tiers:
                tiers.step()
            await_plans(tiers, 1)
        return made

    same(llama, generate, 384 << 10)
