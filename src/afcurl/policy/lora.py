"""LoRA on every linear layer of the blocks, stored in PEFT's format."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from afcurl.errors import AfcurlError, first_line

_WEIGHTS_FILE = "adapter_model.safetensors"
_CONFIG_FILE = "adapter_config.json"


class DropoutMasks:
    """Keep-masks for one step, each a window at a random place in one pool of Bernoulli draws.

    Drawing a mask per layer costs more on a CPU than LoRA's own products, and a window needs no memory.
    """

    _SLACK = 1 << 20

    def __init__(self, rate: float, seed: int) -> None:
        self.keep = 1 - rate
        self._generator = torch.Generator().manual_seed(seed)
        self._pool = torch.empty(0)

    def like(self, x: Tensor) -> Tensor:
        if len(self._pool) < x.numel() + self._SLACK:
            self._pool = (torch.rand(x.numel() + self._SLACK, generator=self._generator) < self.keep).to(x)
        start = int(torch.randint(self._SLACK, (), generator=self._generator))
        return self._pool[start : start + x.numel()].view(x.shape).to(x.dtype)


class _LoraProduct(torch.autograd.Function):
    """x W' + scale * (x * mask) A' B', with both sums made in place and no copy of x kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, a: Tensor, b: Tensor, layer: "LoraLinear") -> Tensor:
        mask = layer.masks.like(x) if layer.masks else None
        ctx.scale = layer.scale / layer.masks.keep if layer.masks else layer.scale
        a, b = a.to(x.dtype), b.to(x.dtype)
        low = (x if mask is None else x * mask) @ a.T
        ctx.save_for_backward(x, a, b, low, mask, layer.matrix)
        return layer.frozen(x).addmm_(low, b.T, alpha=ctx.scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        x, a, b, low, mask, matrix = ctx.saved_tensors
        grad_low = (grad @ b).mul_(ctx.scale)
        grad_a = grad_low.T @ (x if mask is None else x * mask)
        grad_b = (low.T @ grad).mul_(ctx.scale).T
        grad_x = None
        if ctx.needs_input_grad[0]:
            grad_x = grad @ matrix
            grad_x = grad_x.addmm_(grad_low, a) if mask is None else grad_x.addcmul_(grad_low @ a, mask)
        return grad_x, grad_a, grad_b, None


class LoraLinear(nn.Module):
    """A frozen linear layer plus a trained low-rank one. The two are never merged."""

    def __init__(self, base: nn.Linear | Conv1D, rank: int, alpha: float, generator: torch.Generator) -> None:
        super().__init__()
        self.weight, self.bias = base.weight, base.bias
        self.transposed = isinstance(base, Conv1D)
        outputs, inputs = self.matrix.shape
        bound = 1 / math.sqrt(inputs)  # PEFT's initialisation
        a = torch.empty(rank, inputs).uniform_(-bound, bound, generator=generator)
        self.lora_a = nn.Parameter(a.to(self.weight.device))
        self.lora_b = nn.Parameter(torch.zeros(outputs, rank, device=self.weight.device))
        self.scale = alpha / rank
        self.masks: DropoutMasks | None = None
        # The engine swaps in a faster kernel for the same product.
        self.frozen: Callable[[Tensor], Tensor] = lambda x: nn.functional.linear(x, self.matrix, self.bias)

    @property
    def matrix(self) -> Tensor:
        """The frozen weight as outputs x inputs."""
        return self.weight.T if self.transposed else self.weight

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        out: Tensor
        if torch.is_grad_enabled():
            out = _LoraProduct.apply(rows, self.lora_a, self.lora_b, self)  # type: ignore[no-untyped-call]
        else:
            low = nn.functional.linear(rows, self.lora_a.to(x.dtype))
            out = self.frozen(rows).addmm_(low, self.lora_b.to(x.dtype).T, alpha=self.scale)
        return out.view(*x.shape[:-1], -1)


class Adapter:
    """The LoRA layers of one model. Making it puts them in the model."""

    def __init__(self, model: Any, rank: int, alpha: float, dropout: float, seed: int) -> None:
        self._rank, self._alpha, self._dropout = rank, alpha, dropout
        self._base_name = model.name_or_path
        generator = torch.Generator().manual_seed(seed)
        self.layers: dict[str, LoraLinear] = {}
        for name, module in list(model.named_modules()):
            in_block = any(part.isdigit() for part in name.split("."))
            if in_block and type(module) in (nn.Linear, Conv1D):
                self.layers[name] = LoraLinear(module, rank, alpha, generator)
                model.set_submodule(name, self.layers[name])
        if not self.layers:
            raise AfcurlError(f"{self._base_name} has no plain linear layers for LoRA. Use an unquantised model.")

    def parameters(self) -> dict[str, nn.Parameter]:
        """The trained tensors under PEFT's names."""
        return {
            f"base_model.model.{name}.lora_{part}.weight": parameter
            for name, layer in self.layers.items()
            for part, parameter in (("A", layer.lora_a), ("B", layer.lora_b))
        }

    @contextmanager
    def dropout(self, seed: int) -> Iterator[None]:
        """LoRA's dropout is on inside this block alone. The base model's own is never on."""
        masks = DropoutMasks(self._dropout, seed) if self._dropout else None
        try:
            for layer in self.layers.values():
                layer.masks = masks
            yield
        finally:
            for layer in self.layers.values():
                layer.masks = None

    def save(self, folder: Path) -> None:
        config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": self._base_name,
            "r": self._rank,
            "lora_alpha": self._alpha,
            "lora_dropout": self._dropout,
            "target_modules": sorted({name.rpartition(".")[2] for name in self.layers}),
            "fan_in_fan_out": any(layer.transposed for layer in self.layers.values()),
            "bias": "none",
            "inference_mode": True,
        }
        (folder / _CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        tensors = {name: parameter.detach().cpu() for name, parameter in self.parameters().items()}
        save_file(tensors, folder / _WEIGHTS_FILE, metadata={"format": "pt"})

    @torch.no_grad()
    def load(self, folder: Path) -> None:
        try:
            stored = load_file(folder / _WEIGHTS_FILE)
        except (OSError, SafetensorError) as error:
            raise AfcurlError(f"The adapter in {folder} cannot be read: {first_line(error)}") from error
        parameters = self.parameters()
        if {name: value.shape for name, value in stored.items()} != {n: p.shape for n, p in parameters.items()}:
            raise AfcurlError(f"The adapter in {folder} does not fit {self._base_name}. Has that model changed?")
        for name, parameter in parameters.items():
            parameter.copy_(stored[name])
