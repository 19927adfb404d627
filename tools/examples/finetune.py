# SPDX-License-Identifier: MIT
"""Fine-tune a causal language model on a text file, within a budget of HBM.

Only the `with` line in train() is fam's. It prints the same losses with --plain.
"""

import argparse
import contextlib
import os
import sys
from pathlib import Path

import libfam.torch
import torch
import transformers

MAX_TEXT_BYTES = 64 * 2**20
MIB = 2**20


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is no positive whole number")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file of UTF-8; the first 64 MiB are used")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name, or a directory")
    parser.add_argument("--device", default="cpu", help="such as cuda")
    parser.add_argument("--hbm", default="768MiB")
    parser.add_argument("--steps", type=positive, default=20)
    parser.add_argument("--batch", type=positive, default=2)
    parser.add_argument("--context", type=positive, default=128, help="tokens in a sample")
    parser.add_argument("--rate", type=float, default=5e-5, help="the learning rate")
    parser.add_argument("--update", choices=("step", "backward"), default="step")
    parser.add_argument("--strict", action="store_true")
    parser.add_argument("--plain", action="store_true", help="do not offload")
    parser.add_argument("--save", type=Path, metavar="DIRECTORY", help="for the tuned model")
    parser.add_argument("--recording", type=Path, metavar="FILE", help="for `famctl report`")
    return parser.parse_args()


def read_tokens(
    path: Path, tokenizer: transformers.PreTrainedTokenizerBase, context: int
) -> torch.Tensor:
    with path.open("rb") as file:
        text = file.read(MAX_TEXT_BYTES).decode(errors="replace")
    tokens = tokenizer(text, verbose=False)["input_ids"]
    if len(tokens) < context:
        raise ValueError(
            f"{str(path)!r} has {len(tokens)} tokens, and a sample takes {context}; "
            "give a longer text, or a smaller --context"
        )
    return torch.tensor(tokens)


def train(model: torch.nn.Module, tokens: torch.Tensor, options: argparse.Namespace) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.rate)
    samples = tokens.unfold(0, options.context, 1)
    model.train()
    # The block moves the model to the device itself, so the model need not fit there.
    block = libfam.torch.offload(
        model,
        optimizer,
        hbm=options.hbm,
        device=options.device,
        update=options.update,
        strict=options.strict,
    )
    if options.plain:
        model.to(options.device)
    with contextlib.nullcontext() if options.plain else block as tiers:
        for step in range(1, options.steps + 1):
            batch = samples[torch.randint(len(samples), (options.batch,))].to(options.device)
            loss = model(input_ids=batch, labels=batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            print(f"step {step}: loss {loss.item():.9g}", flush=True)
    if tiers:
        stats = tiers.stats()
        print(
            f"peak HBM {stats.peak_hbm_bytes / MIB:.1f} MiB of the {stats.need_bytes / MIB:.1f} "
            f"needed; moved {stats.bytes_moved / MIB:.1f} MiB; stalled {stats.stall_seconds:.2f} s"
        )
        if options.recording:
            tiers.save_recording(options.recording)


def main() -> None:
    options = parse_arguments()
    torch.manual_seed(0)
    if options.device != "cpu":
        # Otherwise even two plain runs on a GPU differ.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokens = read_tokens(options.text, tokenizer, options.context)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model)
    longest = getattr(model.config, "max_position_embeddings", options.context)
    if not 2 <= options.context <= longest:
        raise ValueError(f"the model takes no --context {options.context}; give 2 to {longest}")
    train(model, tokens, options)
    if options.save:
        model.save_pretrained(options.save)
        tokenizer.save_pretrained(options.save)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, torch.OutOfMemoryError) as error:
        sys.exit(f"finetune: {error}")
