# SPDX-License-Identifier: MIT
"""Frameworks with their defaults in a block that is given only the model, against plain runs."""

import contextlib
import gc
import weakref

import accelerate
import peft
import pytest
import pytorch_lightning as lightning
import torch
import training
import transformers
from manual import block
from training import (
    BUDGET,
    KIB,
    adam,
    batch,
    bits,
    labels,
    loss_of,
    mlp,
    offload,
    seeded,
    step,
    steps,
)

import libfam

pytestmark = pytest.mark.filterwarnings("error::libfam.torch.OffloadWarning")

STEPS = 8
ROWS = torch.randint(64, (8 * STEPS, 4), generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def accelerate_on_the_device(monkeypatch):
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", training.DEVICE)
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def gpt2():
    tokens = {"vocab_size": 64, "bos_token_id": 0, "eos_token_id": None}
    # Trainer's checkpoints lack the software GPU's random state.
    dropout = {f"{n}_pdrop": 0.1 * (training.DEVICE == "cpu") for n in ("resid", "embd", "attn")}
    shape = {"n_layer": 4, "n_embd": 64, "n_head": 2, "n_positions": 16}
    config = transformers.GPT2Config(**shape, **tokens, **dropout)
    return transformers.GPT2LMHeadModel(config)


def both_ways(run, make_model=mlp, hbm=BUDGET, **options):
    """Gives the statistics of the offloaded run, which must have the bits of the plain one."""
    outcomes = []
    for enter in (lambda _: contextlib.nullcontext(), lambda m: offload(m, None, hbm, **options)):
        model, _ = seeded(make_model, lambda _: None)
        with enter(model) as tiers:
            results = bits(run(model))
        outcomes.append((results, bits(model.state_dict())))
        del model
    assert outcomes[0] == outcomes[1]
    stats = tiers.stats()
    assert stats.bytes_moved > 0
    assert stats.need_bytes > stats.peak_hbm_bytes
    return stats


def test_an_optimizer_that_is_made_in_the_block(strict, tmp_path):
    stats = both_ways(lambda model: steps(model, adam(model), STEPS), strict=strict)
    assert stats.steps == STEPS
    assert stats.departures < STEPS // 2, "the steps are found at the same places"
    with offload(model := mlp(), None) as tiers:
        steps(model, adam(model))
    assert b"3.0.weight.exp_avg" in labels(tiers, tmp_path)


def test_a_step_ends_with_the_last_optimizer_that_is_still_used():
    model = mlp()
    first, second = adam(model[:4]), adam(model[4:])
    with offload(model, None) as tiers:

        def counted(*optimizers):
            before = tiers.stats().steps
            for _ in range(3):
                loss_of(model).backward()
                for optimizer in optimizers:
                    optimizer.step()
            return tiers.stats().steps - before

        counted(first, second)
        assert counted(first, second) == 3
        assert counted(first) == 2
        assert counted(first) == 3


def test_a_found_optimizer_is_not_kept_and_another_models_is_ignored():
    model, (other, foreign) = mlp(), seeded(lambda: torch.nn.Linear(2, 2))
    with offload(model, None) as tiers:
        step(model, optimizer := adam(model))
        reference = weakref.ref(optimizer)
        del optimizer
        gc.collect()
        assert reference() is None
        if other.weight.is_cpu:
            foreign.step()
    assert tiers.stats().steps == 1


def test_a_step_that_the_program_also_ends_counts_once():
    model, optimizer = seeded()
    with offload(model, None) as tiers:
        for _ in range(3):
            step(model, optimizer)
            tiers.step()
        loss_of(model)
        tiers.step()
    assert tiers.stats().steps == 4


@pytest.mark.parametrize("update", ["step", "backward"])
def test_accelerates_optimizer(update):
    def wrapped(model):
        return accelerate.Accelerator().prepare(adam(model))

    def train(model, optimizer):
        return steps(model, optimizer), optimizer.zero_grad()

    assert training.compare(train, make_optimizer=wrapped, update=update).steps == 6


def test_a_checkpoint_goes_to_the_tiers_as_it_is_read(strict, tmp_path):
    model, optimizer = seeded()
    steps(model, optimizer, 1)
    torch.save(optimizer.state_dict(), tmp_path / "saved")
    size = sum(parameter.nbytes for parameter in model.parameters())
    with offload(torch.nn.Identity(), None, strict=strict, device=training.DEVICE) as tiers:
        loaded = torch.load(tmp_path / "saved")
        assert tiers.stats().need_bytes >= 2 * size
    assert bits(loaded) == bits(optimizer.state_dict())


def test_accelerate_accumulates_saves_and_resumes(strict, tmp_path):
    def run(model):
        accelerator = accelerate.Accelerator(gradient_accumulation_steps=2)
        model, optimizer = accelerator.prepare(model, adam(model))
        for index in range(2 * STEPS):
            with accelerator.accumulate(model):
                accelerator.backward(loss_of(model))
                optimizer.step()
                optimizer.zero_grad()
            if index == 3:
                accelerator.save_state(tmp_path)
            if index == 7:
                accelerator.load_state(tmp_path, map_location="cpu")
        return optimizer.state_dict()

    assert both_ways(run, strict=strict).steps == STEPS


class Arguments(transformers.TrainingArguments):
    @property
    def device(self):
        """transformers does not know the software GPU."""
        found = super().device
        return found if training.DEVICE == "cpu" else torch.device(training.DEVICE, 0)


def trainer(model, directory, **options):
    settings = Arguments(directory, max_steps=STEPS, save_steps=STEPS // 2, disable_tqdm=True)
    rows = [{"input_ids": row, "labels": row} for row in ROWS]
    return transformers.Trainer(model, settings, train_dataset=rows, **options)


def lora(model):
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))


def prompt(model):
    settings = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    return peft.get_peft_model(model, settings)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize(
    "adapt", [lambda model: model, lora, prompt], ids=["all", "lora", "prompt"]
)
def test_trainer_saves_and_resumes(adapt, tmp_path, monkeypatch):
    # safetensors cannot load to the software GPU.
    load = peft.peft_model.load_peft_weights
    monkeypatch.setattr(peft.peft_model, "load_peft_weights", lambda path, **_: load(path, "cpu"))

    def run(model):
        model = adapt(model)
        loss = trainer(model, tmp_path).train().training_loss
        whole = bits(model.state_dict())
        trainer(model, tmp_path).train(str(tmp_path / f"checkpoint-{STEPS // 2}"))
        assert bits(model.state_dict()) == whole
        return loss, whole, [path.read_bytes() for path in sorted(tmp_path.glob("*/*.safetensors"))]

    stats = both_ways(run, gpt2, 768 * KIB, strict=True)
    assert stats.steps == STEPS + STEPS // 2
    assert stats.departures < STEPS // 2, "the steps are found at the same places"


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = mlp()

    def training_step(self, inputs):
        return loss_of(self.layers, inputs)

    def configure_optimizers(self):
        return adam(self)


class AnyDevice(lightning.accelerators.CPUAccelerator):
    def setup_device(self, device):
        """Lightning does not know the software GPU."""


def fitter(directory, epochs):
    place = {}
    if training.DEVICE != "cpu":
        device = torch.device(training.DEVICE, 0)
        place["strategy"] = lightning.strategies.SingleDeviceStrategy(device, AnyDevice())
    return lightning.Trainer(max_epochs=epochs, default_root_dir=directory, **place)


def test_lightning_saves_and_resumes(strict, tmp_path):
    def run(model):
        loader = torch.utils.data.DataLoader(batch(32 * STEPS), batch_size=32)
        for epochs, checkpoint in ((1, None), (2, tmp_path / "last.ckpt")):
            fitting = fitter(tmp_path, epochs)
            fitting.fit(model, loader, ckpt_path=checkpoint)
            fitting.save_checkpoint(tmp_path / "last.ckpt")
        return fitting.optimizers[0].state_dict()

    stats = both_ways(run, Regression, strict=strict)
    assert stats.steps == 2 * STEPS
    assert stats.departures < STEPS // 2, "the steps are found at the same places"


def test_lightnings_optimizer():
    def wrapped(model):
        return lightning.core.optimizer.LightningOptimizer(adam(model))

    model, optimizer = seeded(make_optimizer=wrapped)
    with offload(model, optimizer) as tiers:
        steps(model, optimizer.optimizer, 2)
    assert tiers.stats().steps == 2


def test_updating_in_backward_refuses_what_frameworks_do_by_name(tmp_path):
    model, optimizer = seeded(Regression)
    with pytest.raises(libfam.Error, match="must know the optimizer"):
        offload(model, None, update="backward").__enter__()
    model.configure_optimizers = lambda: optimizer
    tiers = offload(model, optimizer, update="backward")
    with pytest.raises(libfam.Error, match="cannot take a closure"), tiers:
        fitter(tmp_path, 1).fit(model, [batch()])
    model, optimizer = seeded(gpt2)
    tiers = offload(model, optimizer, 768 * KIB, update="backward")
    with pytest.raises(libfam.Error, match=r'update="backward", .*gradient'), tiers:
        trainer(model, tmp_path, optimizers=(optimizer, None)).train()


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_the_manuals_trainer(tmp_path):
    model, _ = seeded(gpt2)
    before, made = bits(model.state_dict()), trainer(model, tmp_path)
    given = {"model": model, "arguments": made.args, "dataset": made.train_dataset}
    source = block("training.md", "40GiB").replace("40GiB", "8MiB")
    exec(source, given | {"libfam": libfam, "transformers": transformers})
    assert bits(model.state_dict()) != before


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_the_manuals_model_that_is_larger_than_ram(tmp_path):
    model, _ = seeded(gpt2)
    model.save_pretrained(name := tmp_path / "model")
    made = trainer(model, tmp_path)
    given = {"name": name, "arguments": made.args, "dataset": made.train_dataset, "torch": torch}
    source = block("training.md", "from_pretrained").replace("512MiB", "1MiB")
    exec(source, given | {"libfam": libfam, "transformers": transformers})
    saved = transformers.AutoModelForCausalLM.from_pretrained(made.args.output_dir)
    assert bits(saved.state_dict()) != bits(model.cpu().state_dict())


@pytest.mark.parametrize("search", [{}, {"do_sample": True}, {"num_beams": 2}], ids=str)
def test_generate_ends_a_step_for_each_token(search):
    def run(model):
        return model.eval().generate(ROWS[:1].to(training.DEVICE), max_new_tokens=10, **search)

    assert both_ways(run, gpt2, 384 * KIB, strict=True).steps == 10
