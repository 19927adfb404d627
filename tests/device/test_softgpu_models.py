# SPDX-License-Identifier: MIT
"""Models train on the device "soft" as they do on the CPU."""

import copy
import io

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

EXACT = {"rtol": 0, "atol": 0}


def mlp(middle=nn.Tanh):
    return nn.Sequential(nn.Linear(48, 32), nn.LayerNorm(32), middle(), nn.Linear(32, 8))


def convolutions():
    layers = [nn.Unflatten(1, (3, 4, 4)), nn.ConvTranspose2d(3, 8, 3)]
    for groups in (1, 4):
        layers += [nn.Conv2d(8, 8, 3, padding=1, groups=groups), nn.BatchNorm2d(8), nn.ReLU(True)]
    return nn.Sequential(*layers, nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1))


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.cells = kind(12, 6, num_layers=2, bidirectional=True)

    def forward(self, x):
        packed = nn.utils.rnn.pack_padded_sequence(x.view(8, 4, 12), [8, 5, 5, 2])
        return self.cells(packed)[0].data


class LanguageModel(nn.Module):
    def __init__(self, kind, **settings):
        super().__init__()
        sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
        config = transformers.AutoConfig.for_model(kind, vocab_size=48, **sizes, **settings)
        self.model = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation="sdpa"
        )

    def forward(self, x):
        tokens = x.argsort()[:2, :16]
        return self.model(tokens, labels=tokens, use_cache=False).loss


def llama():
    return LanguageModel("llama", intermediate_size=64, num_key_value_heads=2)


def gpt2(dropout=0.0):
    return LanguageModel("gpt2", attn_pdrop=dropout, embd_pdrop=dropout, resid_pdrop=dropout)


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.first, self.rest, self.reentrant = nn.Linear(48, 48), mlp(nn.Dropout), reentrant

    def forward(self, x):
        if self.reentrant is None:
            return self.rest(self.first(x))
        return checkpoint(self.rest, self.first(x), use_reentrant=self.reentrant)


def sgd(parameters):
    return torch.optim.SGD(parameters, 0.1, momentum=0.9)


def train(device, make_model, make_optimizer=sgd, precision=None, scale=None):
    torch.manual_seed(0)
    model, batches = make_model(), torch.randn(3, 8, 48)
    optimizer = make_optimizer(model.parameters())
    model.to(device)
    scaler = torch.amp.GradScaler(device, scale or 1.0, enabled=scale is not None)
    for batch in batches:
        optimizer.zero_grad()
        with torch.autocast(device, precision, enabled=precision is not None):
            loss = model(batch.to(device)).square().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(optimizer)
        scaler.update()
    return loss.detach(), model.state_dict(), optimizer.state_dict()["state"], scaler.get_scale()


def compare(*arguments, tolerance=EXACT, **options):
    found, expected = (train(device, *arguments, **options) for device in ("soft", "cpu"))
    assert found[0].device == torch.device("soft:0")
    assert_close(found, expected, check_device=False, **tolerance)
    return found


def channels_last():
    return convolutions().to(memory_format=torch.channels_last)


@pytest.mark.parametrize("make_model", [mlp, convolutions, channels_last, llama, gpt2])
def test_a_model_trains_to_the_same_bits(make_model):
    compare(make_model)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_model_trains_alike_with_fused_cells(kind):
    compare(lambda: Recurrent(kind), tolerance={})


def optimizer_forms():
    for name in torch.optim.__all__:
        kind = getattr(torch.optim, name)
        if isinstance(kind, type) and name not in ("Optimizer", "LBFGS", "SparseAdam", "Muon"):
            options = kind.__init__.__code__.co_varnames
            yield pytest.param(kind, {"foreach": False}, id=f"{name}-loop")
            for form in {"foreach", "fused"}.intersection(options):
                yield pytest.param(kind, {form: True}, id=f"{name}-{form}")


@pytest.mark.parametrize(("kind", "form"), sorted(optimizer_forms(), key=lambda case: case.id))
def test_an_optimizer_gives_the_same_bits(kind, form):
    def make_optimizer(parameters):
        return kind(parameters, lr=0.01, **form)

    def make_model(device):
        return lambda: mlp().to(device)  # since Adagrad makes its state at once

    found, expected = (train(on, make_model(on), make_optimizer) for on in ("soft", "cpu"))
    assert_close(found, expected, check_device=False, **EXACT)


def test_muon_gives_the_same_bits():
    compare(mlp, lambda parameters: torch.optim.Muon([p for p in parameters if p.dim() == 2]))


def test_lbfgs_gives_the_same_bits():
    def minimum(device):
        x = torch.linspace(1, 2, 5).to(device).requires_grad_()
        optimizer = torch.optim.LBFGS([x], max_iter=4)

        def closure():
            optimizer.zero_grad()
            loss = x.pow(4).sum()
            loss.backward()
            return loss

        optimizer.step(closure)
        return x.cpu()

    assert_close(minimum("soft"), minimum("cpu"), **EXACT)


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_autocast_follows_the_lists_of_cuda(precision):
    x = torch.randn(4, 4, device="soft")
    with torch.autocast("soft", precision):
        low = x @ x
        results = [low, low.exp(), low.softmax(0), low.sum(), low.atan2(x), low.atan2(low)]
    assert [result.dtype for result in results] == [precision, *[torch.float32] * 4, precision]
    for make_model in (convolutions, llama, lambda: Recurrent(nn.LSTM), lambda: Recurrent(nn.GRU)):
        found, expected = train("soft", make_model, sgd, precision), train("soft", make_model)
        assert not torch.equal(found[0].float(), expected[0])
        assert_close(found[0].float(), expected[0], rtol=0.05, atol=0)


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_the_steps_that_overflow(fused):
    def make_model():
        return nn.Sequential(nn.Linear(48, 8), nn.Tanh())

    def adam(parameters):
        return torch.optim.AdamW(parameters, fused=fused)

    *_, state, scale = train("soft", make_model, adam, torch.float16, 2.0**21)
    skipped = 3 - state[0]["step"].item()
    assert 0 < skipped < 3
    assert scale == 2.0 ** (21 - skipped)
    compare(mlp, adam, scale=2.0**10)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_dropout(reentrant):
    found, expected = (
        train("soft", lambda kind=kind: Checkpointed(kind)) for kind in (reentrant, None)
    )
    assert_close(found, expected, **EXACT)


def test_a_language_model_with_dropout_can_be_checkpointed():
    def make_model():
        model = gpt2(0.1)
        model.model.gradient_checkpointing_enable()
        return model

    assert_close(train("soft", make_model), train("soft", lambda: gpt2(0.1)), **EXACT)


def test_moving_a_model_keeps_its_parameters():
    model = mlp()
    before = list(model.parameters())
    for device in ("soft", "cpu"):
        after = model.to(device).parameters()
        assert all(
            new is old and old.device.type == device for new, old in zip(after, before, strict=True)
        )


def test_saving_and_copying():
    model, file = convolutions().to("soft"), io.BytesIO()
    state = model.state_dict()
    torch.save(state, file)
    assert_close(torch.load(io.BytesIO(file.getvalue())), state, **EXACT)
    on_cpu = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
    assert_close(on_cpu, {name: tensor.cpu() for name, tensor in state.items()}, **EXACT)
    twin = copy.deepcopy(model)
    assert_close(twin.state_dict(), state, **EXACT)
    assert twin[1].weight.data_ptr() != model[1].weight.data_ptr()
