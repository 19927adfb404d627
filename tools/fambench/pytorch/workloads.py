# SPDX-License-Identifier: MIT
"""The models that are trained, on seeded random data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Blocks(nn.Module):
    """A sequence that can recompute its activations, `segment` blocks at a time."""

    def __init__(self, blocks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*blocks)
        self.segment = 0

    def forward(self, x: Tensor) -> Tensor:
        first = 0
        # The last segment's activations are needed at once, so recomputing them saves nothing.
        while self.segment and first + self.segment < len(self.blocks):
            x = checkpoint(self.blocks[first : first + self.segment], x, use_reentrant=False)
            first += self.segment
        y: Tensor = self.blocks[first:](x)
        return y


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm(x)).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return torch.add(x, self.mlp(x))


class Gpt(nn.Module):
    def __init__(self, layers: int, width: int, context: int, vocabulary: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(torch.zeros(context, width))
        self.body = Blocks(TransformerBlock(width, width // 64) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.norm(self.body(self.tokens(tokens) + self.positions[: tokens.shape[1]]))
        return functional.linear(x, self.tokens.weight).flatten(0, 1)


class Pretrained(nn.Module):
    def __init__(self, name: str) -> None:
        import transformers

        super().__init__()
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        self.body = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.body(tokens, use_cache=False).logits
        return logits.flatten(0, 1)


class Crumbs(nn.Module):
    """Very many tensors that are so small that an operator's overhead is all of its time."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.body = nn.ParameterList(torch.randn(width) / count for _ in range(count))

    def forward(self, x: Tensor) -> Tensor:
        for crumb in self.body:
            x = x + crumb
        return x


def convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, stride=stride)
        self.second = convolution(outputs, outputs)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.second(self.first(x).relu_())
        return y.add_(self.shortcut(x)).relu_()


class ResNet(nn.Module):
    """For images of 32 by 32 pixels, with 6 * `depth` + 2 layers."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        widths = [16] * (depth + 1) + [32] * depth + [64] * depth
        self.stem = convolution(3, 16)
        self.body = Blocks(map(ResidualBlock, widths, widths[1:]))
        self.head = nn.Linear(64, 10)

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.head(self.body(self.stem(images).relu_()).mean((2, 3)))
        return scores


@dataclass(frozen=True)
class Trainer:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    batch: Callable[[float], tuple[Tensor, Tensor]]  # of a share of the longest length
    keeps_gradients: bool = False

    def step(self, length: float = 1) -> float:
        inputs, targets = self.batch(length)
        loss = functional.cross_entropy(self.model(inputs), targets)
        torch.autograd.backward(loss)
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=not self.keeps_gradients)
        return loss.item()


def language_trainer(model: nn.Module, batch: int, context: int, vocabulary: int) -> Trainer:
    def sample(length: float) -> tuple[Tensor, Tensor]:
        tokens = torch.randint(vocabulary, (batch, round(context * length) + 1))
        return tokens[:, :-1], tokens[:, 1:].flatten()

    return Trainer(model, torch.optim.AdamW(model.parameters(), lr=3e-4), sample)


def gpt(
    layers: int = 8, width: int = 192, batch: int = 5, context: int = 256, vocabulary: int = 1024
) -> Trainer:
    return language_trainer(Gpt(layers, width, context, vocabulary), batch, context, vocabulary)


def smollm2() -> Trainer:
    model = Pretrained("HuggingFaceTB/SmolLM2-135M").train()
    return language_trainer(model, 1, 256, model.body.config.vocab_size)


def crumbs(count: int = 10_000, width: int = 64) -> Trainer:
    model = Crumbs(count, width)
    optimizer = torch.optim.AdamW(model.parameters())
    return Trainer(model, optimizer, lambda _: (torch.randn(1, width), torch.randint(width, (1,))))


def resnet(batch: int = 32) -> Trainer:
    model = ResNet(depth=9)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
    return Trainer(
        model, optimizer, lambda _: (torch.randn(batch, 3, 32, 32), torch.randint(10, (batch,)))
    )


# In "gpt-wide" the weights, gradients and Adam's state are most of the need, and not activations.
# "tiny" only shows that the benchmark works. Its loss does not fit in a tenth of the need.
WORKLOADS: dict[str, Callable[[], Trainer]] = {
    "smollm2": smollm2,
    "gpt": gpt,
    "gpt-wide": lambda: gpt(layers=6, width=384, batch=2),
    "resnet": resnet,
    "crumbs": crumbs,
    "tiny": lambda: gpt(layers=8, width=64, batch=4, context=64, vocabulary=576),
}


def make_trainer(workload: str, segment: int = 0) -> Trainer:
    torch.manual_seed(0)
    trainer = WORKLOADS[workload]()
    if isinstance(trainer.model.body, Blocks):
        trainer.model.body.segment = segment
    return trainer
