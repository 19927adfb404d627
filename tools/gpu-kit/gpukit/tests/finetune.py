# SPDX-License-Identifier: MIT
"""Runs the example with and without offload, on a model and a tokenizer that are made here."""

import contextlib
import io
import runpy
import sys
from unittest import mock

import tokenizers
import torch
import transformers

from .. import KIT
from ..job import Job, require
from ..llama import make_llama
from ..shapes import SHAPES, Shape

EXAMPLE = KIT / "tools/examples/finetune.py"
TEXT = EXAMPLE
MODEL = "model"


def save_model(shape: Shape) -> None:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="?"))
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=128, special_tokens=["?"])
    tokenizer.train_from_iterator(TEXT.read_text().splitlines(), trainer)
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)  # type: ignore[no-untyped-call]
    wrapped.save_pretrained(MODEL)
    make_llama(shape, torch.float32, "cpu").save_pretrained(MODEL)


def run_example(*arguments: str) -> list[str]:
    """In this process, which has imported its modules and may have the software device."""
    printed = io.StringIO()
    with (
        mock.patch.object(sys, "argv", [str(EXAMPLE), str(TEXT), "--model", MODEL, *arguments]),
        contextlib.redirect_stdout(printed),
    ):
        try:
            runpy.run_path(str(EXAMPLE), run_name="__main__")
        except SystemExit as request:
            require(not request.code, f"the example has ended with {request.code}")
    return printed.getvalue().splitlines()


def finetune(job: Job) -> str:
    shape, steps = SHAPES[job.sized("small", "tiny")], job.sized(20, 4)
    common = ["--device", job.device.name, "--steps", str(steps), "--context", str(shape.tokens)]
    save_model(shape)
    plain = run_example(*common, "--plain")
    job.note("plain", plain)
    offloaded = run_example(*common, "--hbm", job.sized("256MiB", "1MiB"))
    job.note("offloaded", offloaded)
    expected, found = ([x for x in run if x.startswith("step ")] for run in (plain, offloaded))
    require(len(expected) == steps and "nan" not in str(expected), f"--plain has printed {plain}")
    require(found == expected, f"the losses are {found}, and with --plain {expected}")
    return f"the same {steps} losses; {offloaded[-1]}"
