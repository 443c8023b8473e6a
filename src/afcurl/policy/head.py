"""From hidden states to logits and log-probabilities, without ever holding tokens x vocabulary."""

from typing import Any

import torch
from torch import Tensor

from afcurl.policy.frozen import Frozen, freeze
from afcurl.policy.kernels.tokens import scored
from afcurl.policy.label_rows import LabelRows

LOGITS_PER_CHUNK = 8_000_000  # In fp32 they stay under the 32 MB from which glibc maps fresh pages each time.
_ALIGNMENT = 8
_LOGITS_IN_CPU_CACHE = 500_000
PREPACKED_UP_TO = 128_000_000  # weights; the packed head is a second copy


class Head:
    """`linear` is None for a model whose logits are more than a product: its states are then its logits."""

    def __init__(
        self,
        linear: Any,
        vocabulary_size: int,
        softcap: float | None,
        kernels: bool = False,
        int16: bool = False,
        aligned: bool = False,
        label_rows: LabelRows | None = None,
    ) -> None:
        """With `aligned`, the product keeps a width for which a GPU has fast kernels, and is cut afterwards."""
        self._vocabulary_size, self._softcap = vocabulary_size, softcap
        self.chunk_tokens = max(1, LOGITS_PER_CHUNK // vocabulary_size)
        self.frozen: Frozen | None = None
        self._has_kernels, self._linear = kernels, linear
        self._spare, self._label_rows = 0, label_rows
        if linear is not None:
            # A model's spare rows are ids that mean nothing. The labels' rows come last, and are not frozen.
            width = label_rows.ids.start if label_rows else min(vocabulary_size, len(linear.weight))
            self._spare = -width % _ALIGNMENT if aligned else 0
            self._vocabulary_size = width
            matrix = _first_rows(linear.weight.detach(), width + self._spare)
            bias = None if linear.bias is None else _first_rows(linear.bias, len(matrix))
            is_packed = int16 or matrix.numel() <= PREPACKED_UP_TO
            self.frozen = freeze(matrix, bias, keep_dense=True, int16=int16) if is_packed else Frozen(matrix, bias)

    def logits(self, states: Tensor) -> Tensor:
        """In fp32, without a gradient."""
        return self._capped(self._products(states).float())

    def logits_of(self, states: Tensor, ids: Tensor) -> Tensor:
        """Those columns of `logits` alone."""
        bias = None if self._linear.bias is None else self._linear.bias[ids]
        return self._capped(torch.nn.functional.linear(states, self._linear.weight[ids], bias).float())

    def logprobs(self, states: Tensor, tokens: Tensor, temperature: float) -> Tensor:
        """log pi of each token at the sampling temperature. Greedy sampling is scored at 1."""
        # Each depends on its own state alone, so a chunk's gradient is known before the loss is, and its logits can go.
        chunks = zip(states.detach().split(self.chunk_tokens), tokens.split(self.chunk_tokens), strict=True)
        parts = [self._chunk(*chunk, temperature or 1.0, states.requires_grad) for chunk in chunks]
        logprobs, grad_states = (torch.cat(part) for part in zip(*parts, strict=True))
        if not states.requires_grad:
            return logprobs
        if self._label_rows:
            states = torch.cat([states, self._label_rows.logits(states)], 1)
        out: Tensor = _WithGradient.apply(states, logprobs, grad_states)  # type: ignore[no-untyped-call]
        return out

    def _products(self, states: Tensor) -> Tensor:
        if self.frozen is None:
            return states[:, : self._vocabulary_size].clone()
        products = self.frozen(states)[:, : self._vocabulary_size]
        if self._label_rows:
            return torch.cat([products, self._label_rows.logits(states).detach()], 1)
        return products.contiguous()

    def _capped(self, logits: Tensor) -> Tensor:
        return logits.div_(self._softcap).tanh_().mul_(self._softcap) if self._softcap else logits

    def _chunk(self, states: Tensor, tokens: Tensor, temperature: float, with_grad: bool) -> tuple[Tensor, Tensor]:
        products = self._products(states)
        if self._has_kernels and not self._softcap:
            logprobs = scored(products, tokens, temperature, with_grad)
        else:
            rows = max(4, _LOGITS_IN_CPU_CACHE // self._vocabulary_size) if states.is_cpu else len(states)
            blocks = zip(products.split(rows), tokens[:, None].split(rows), strict=True)
            logprobs = torch.cat([self._block(*block, temperature, with_grad) for block in blocks])[:, 0]
        if not with_grad:
            return logprobs, states[:0]
        if self.frozen is None:
            return logprobs, torch.nn.functional.pad(products, (0, states.shape[1] - products.shape[1])) / -temperature
        of_frozen, of_labels = products[:, : self._vocabulary_size], products[:, self._vocabulary_size :]
        if self._spare:
            of_frozen = torch.nn.functional.pad(of_frozen, (0, self._spare))
        return logprobs, torch.cat([self.frozen.backward(of_frozen.contiguous()), of_labels], 1) / -temperature

    def _block(self, products: Tensor, tokens: Tensor, temperature: float, with_grad: bool) -> Tensor:
        """With `with_grad`, `products` is overwritten with the probabilities, less one at the token."""
        logits = self._capped(products.float())
        cap_grad = 1 - (logits / self._softcap).square_() if self._softcap else None
        everything = torch.log_softmax(logits.div_(temperature), -1, out=logits)
        logprobs = everything.gather(1, tokens)
        if with_grad:
            excess = everything.exp_().scatter_(1, tokens, logprobs.expm1())
            products.copy_(excess if cap_grad is None else excess.mul_(cap_grad))
        return logprobs


def _first_rows(tensor: Tensor, count: int) -> Tensor:
    """Rows that it lacks are zeros."""
    if len(tensor) >= count:
        return tensor[:count]
    return torch.cat([tensor, tensor.new_zeros(count - len(tensor), *tensor.shape[1:])])


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, values: Tensor, grad_states: Tensor) -> Tensor:
        ctx.save_for_backward(grad_states)
        return values.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (grad_states,) = ctx.saved_tensors
        return (grad_states * grad[:, None]).to(grad_states.dtype), None, None
