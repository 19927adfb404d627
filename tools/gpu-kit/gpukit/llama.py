# SPDX-License-Identifier: MIT
"""Llama with seeded random weights and tokens, so that any two runs compute the same."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, LlamaConfig

from .shapes import Shape

LORA_RANK = 16
# So low that training is stable, and two runs that round differently stay close.
LEARNING_RATE = 1e-5


class LoraLinear(nn.Module):
    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        like: dict[str, Any] = {"device": frozen.weight.device, "dtype": frozen.weight.dtype}
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, LORA_RANK, bias=False, **like)
        self.up = nn.Linear(LORA_RANK, frozen.out_features, bias=False, **like)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.frozen(x), self.up(self.down(x)))


def make_llama(shape: Shape, dtype: torch.dtype, device: str) -> Any:  # noqa: ANN401
    sizes: dict[str, Any] = {
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.mlp,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "max_position_embeddings": shape.tokens,
        "use_cache": False,
    }
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
            LlamaConfig(**sizes), dtype=dtype, attn_implementation="sdpa"
        )
    return model.train()


class Training:
    """`kind` is "bf16", "autocast" for fp32 weights, or "lora" on the attention of bf16 weights."""

    def __init__(self, shape: Shape, kind: str, device: str) -> None:
        self.device = device
        self.model = make_llama(
            shape, torch.float32 if kind == "autocast" else torch.bfloat16, device
        )
        self.layers = list(self.model.model.layers)
        self._shape, self._autocasts = shape, kind == "autocast"
        self._tokens = torch.Generator().manual_seed(0)
        if kind == "lora":
            self._add_adapters()
        self.model.gradient_checkpointing_enable({"use_reentrant": False})
        self.checkpoint(0)

    def _add_adapters(self) -> None:
        self.model.requires_grad_(False)
        for layer in self.layers:
            for name in ("q_proj", "k_proj", "v_proj", "o_proj"):
                setattr(layer.self_attn, name, LoraLinear(getattr(layer.self_attn, name)))

    def parameters(self) -> Iterator[nn.Parameter]:
        return (parameter for parameter in self.model.parameters() if parameter.requires_grad)

    def adamw(self, form: str = "fused") -> torch.optim.AdamW:
        """The fused form is the fastest, on a GPU and on the CPU."""
        chosen: dict[str, Any] = {form: True}
        return torch.optim.AdamW(self.parameters(), lr=LEARNING_RATE, **chosen)

    def checkpoint(self, count: int) -> None:
        """So many layers, evenly spread, are to be computed again in backward."""
        for index, layer in enumerate(self.layers):
            layer.gradient_checkpointing = index * count % len(self.layers) < count

    def loss(self) -> Tensor:
        """Of the next batch."""
        size = (1, self._shape.tokens)
        tokens = torch.randint(self._shape.vocabulary, size, generator=self._tokens).to(self.device)
        with torch.autocast(self.device, torch.bfloat16, enabled=self._autocasts):
            loss: Tensor = self.model(input_ids=tokens, labels=tokens).loss
        return loss
