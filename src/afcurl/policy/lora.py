"""Frozen linear layers with a trained low-rank part. The two are never merged."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from afcurl.core.types import derive_seed
from afcurl.policy.frozen import Frozen

Product = Callable[[Tensor], Tensor]

_ROWS_IN_FP32 = 16  # a CPU's bf16 product takes longer to start than these take in fp32, casts included


class Dropout:
    """Keep-masks, each a window at a random place in one pool of Bernoulli draws.

    Drawing a mask per layer costs more on a CPU than LoRA's own products, and a window needs no memory. A mask
    follows from the seed and the layer's name, so a checkpointed layer gets the same one when it is run again.
    """

    _PLACES = 1 << 20

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.seed: int | None = None
        self._pool = torch.empty(0)

    @property
    def is_on(self) -> bool:
        return self.seed is not None and self.rate > 0

    def mask(self, x: Tensor, name: str) -> Tensor:
        while len(self._pool) < x.numel() + self._PLACES:
            draws = torch.rand(self._PLACES, generator=torch.Generator().manual_seed(len(self._pool)))
            self._pool = torch.cat([self._pool.to(x), (draws >= self.rate).to(x)])
        start = derive_seed(self.seed, name) % self._PLACES
        return self._pool[start : start + x.numel()].view(x.shape).to(x.dtype)


class Projection:
    """Linear layers that read the same input, computed as one product. Their outputs stand side by side."""

    def __init__(self, frozen: Frozen, scale: float, dropout: Dropout) -> None:
        self.frozen, self._scale, self._dropout = frozen, scale, dropout
        self.layers: list[LoraLinear] = []
        self.reads_copy = False
        self._copy: tuple[Tensor, ...] = ()

    @property
    def scale(self) -> float:
        return self._scale / (1 - self._dropout.rate) if self._dropout.is_on else self._scale

    @property
    def adapted(self) -> list["LoraLinear"]:
        return [layer for layer in self.layers if layer.rank]

    def masks(self, like: Tensor) -> list[Tensor]:
        return [self._dropout.mask(like, layer.name) for layer in self.adapted] if self._dropout.is_on else []

    def refresh_copy(self, dtype: torch.dtype) -> None:
        """The copy never moves in memory, so a recorded graph goes on reading it."""
        now = tuple(part.to(dtype) for part in self._joined())
        self._copy = tuple(old.copy_(new) for old, new in zip(self._copy, now, strict=False)) or now

    def product(self, dtype: torch.dtype) -> Product:
        """With the adapter as it is now. Sampling calls this once, and the result for every token."""
        frozen = self.frozen
        if not self.adapted and not torch.is_grad_enabled():
            return frozen
        if self.reads_copy:
            return lambda x: frozen(x).addmm_(x @ self._copy[0].T, self._copy[1])
        exact_a, exact_b = self._joined()
        a, b = exact_a.to(dtype), exact_b.to(dtype)

        def trained(x: Tensor) -> Tensor:
            out: Tensor = _LoraProduct.apply(x, a, b, frozen, self.masks(x))  # type: ignore[no-untyped-call]
            return out

        if torch.is_grad_enabled():
            return trained
        down, exact_down = a.T, exact_a.T.contiguous()
        few = _ROWS_IN_FP32 if a.is_cpu and dtype == torch.bfloat16 else 0

        def sampling(x: Tensor) -> Tensor:
            if len(x) <= few:
                return frozen(x).add_((x.float() @ exact_down @ exact_b).bfloat16())
            return frozen(x).addmm_(x @ down, b)

        return sampling

    def _joined(self) -> tuple[Tensor, Tensor]:
        a = torch.cat([layer.lora_a for layer in self.layers])
        return a, torch.block_diag(*(layer.lora_b.T for layer in self.layers)) * self.scale


class LoraLinear(nn.Module):
    """One layer of a projection, in the place of the model's own. At rank 0 it has no adapter."""

    def __init__(
        self,
        projection: Projection,
        shape: Sequence[int],
        rank: int,
        generator: torch.Generator,
        transposed: bool,
        name: str,
    ) -> None:
        super().__init__()
        self.projection, self.transposed, self.name, self.rank = projection, transposed, name, rank
        self.out_features, self.in_features = shape
        start = sum(layer.out_features for layer in projection.layers)
        self.columns = slice(start, start + self.out_features)
        projection.layers.append(self)
        bound = 1 / math.sqrt(self.in_features)  # PEFT's initialisation
        self.lora_a = nn.Parameter(torch.empty(rank, self.in_features).uniform_(-bound, bound, generator=generator))
        self.lora_b = nn.Parameter(torch.zeros(self.out_features, rank))
        self.requires_grad_(rank > 0)

    def forward(self, x: Tensor) -> Tensor:
        out = self.projection.product(x.dtype)(x.reshape(-1, x.shape[-1]))
        return out[:, self.columns].contiguous().view(*x.shape[:-1], -1)

    # Some models look at a layer's weight or bias without calling it.
    @property
    def weight(self) -> Tensor:
        matrix = self.projection.frozen.dense()[self.columns]
        return matrix.T if self.transposed else matrix

    @property
    def bias(self) -> Tensor | None:
        return None if (bias := self.projection.frozen.bias) is None else bias[self.columns]


class _LoraProduct(torch.autograd.Function):
    """x W' + (x * mask) A' B, with a mask for each layer's rows of A. Sums are made in place."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, a: Tensor, b: Tensor, frozen: Frozen, masks: list[Tensor]) -> Tensor:
        inputs = [x * mask for mask in masks] or [x]
        low = torch.cat([part @ rows.T for part, rows in zip(inputs, a.chunk(len(inputs)), strict=True)], 1)
        ctx.frozen, ctx.masks = frozen, masks
        ctx.save_for_backward(a, b, low, *inputs)
        return frozen(x).addmm_(low, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None, None]:
        a, b, low, *inputs = ctx.saved_tensors
        grad_x, grads_low = None, (grad @ b.T).chunk(len(inputs), 1)
        if ctx.needs_input_grad[0]:
            grad_x = ctx.frozen.backward(grad)
            if not ctx.masks:
                grad_x.addmm_(grads_low[0], a)
            for mask, rows, part in zip(ctx.masks, a.chunk(len(inputs)), grads_low, strict=False):
                grad_x.addcmul_(part @ rows, mask)
        grad_a = torch.cat([part.T @ x for part, x in zip(grads_low, inputs, strict=True)])
        return grad_x, grad_a, low.T @ grad, None, None
