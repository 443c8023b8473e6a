"""From hidden states to logits and log-probabilities, without ever holding tokens x vocabulary."""

from typing import Any

import torch
from torch import Tensor

from afcurl.policy.frozen import Frozen, freeze

LOGITS_PER_CHUNK = 8_000_000  # 32 MB in fp32, whatever the vocabulary
PREPACKED_UP_TO = 100_000_000  # weights; the packed head is a second copy


class Head:
    """`linear` is None for a model whose logits are more than a product: its states are then its logits."""

    def __init__(self, linear: Any, vocabulary_size: int, softcap: float | None) -> None:
        self._vocabulary_size, self._softcap = vocabulary_size, softcap
        self.chunk_tokens = max(1, LOGITS_PER_CHUNK // vocabulary_size)
        self.frozen: Frozen | None = None
        if linear is not None:
            # A model's spare rows are ids that mean nothing.
            matrix = linear.weight.detach()[:vocabulary_size]
            bias = None if linear.bias is None else linear.bias[:vocabulary_size]
            small = matrix.numel() <= PREPACKED_UP_TO
            self.frozen = freeze(matrix, bias, keep_dense=True) if small else Frozen(matrix, bias)

    def logits(self, states: Tensor) -> Tensor:
        """A new tensor in fp32, without a gradient."""
        if self.frozen is None:
            return states[:, : self._vocabulary_size].to(torch.float32, copy=True)
        logits = self.frozen(states).float()
        return logits.div_(self._softcap).tanh_().mul_(self._softcap) if self._softcap else logits

    def logprobs(self, states: Tensor, tokens: Tensor, temperature: float) -> Tensor:
        """log pi of each token at the sampling temperature. Greedy sampling is scored at 1."""
        # Each depends on its own state alone, so a chunk's gradient is known before the loss is, and its logits can go.
        chunks = zip(states.detach().split(self.chunk_tokens), tokens.split(self.chunk_tokens), strict=True)
        parts = [self._chunk(*chunk, temperature or 1.0, states.requires_grad) for chunk in chunks]
        logprobs, slopes = (torch.cat(part) for part in zip(*parts, strict=True))
        if not states.requires_grad:
            return logprobs
        out: Tensor = _WithSlopes.apply(states, logprobs, slopes)  # type: ignore[no-untyped-call]
        return out

    def _chunk(self, states: Tensor, tokens: Tensor, temperature: float, with_slopes: bool) -> tuple[Tensor, Tensor]:
        logits, tokens = self.logits(states), tokens[:, None]
        cap_slopes = 1 - (logits / self._softcap).square_() if self._softcap and self.frozen else None
        everything = torch.log_softmax(logits.div_(temperature), -1, out=logits)
        logprobs = everything.gather(1, tokens)
        if not with_slopes:
            return logprobs[:, 0], states[:0]
        excess = everything.exp_().scatter_(1, tokens, logprobs.expm1())  # the probabilities, less one at the token
        excess = (excess if cap_slopes is None else excess.mul_(cap_slopes)).to(states.dtype)
        if self.frozen is None:
            return logprobs[:, 0], torch.nn.functional.pad(
                excess, (0, states.shape[1] - excess.shape[1])
            ) / -temperature
        return logprobs[:, 0], self.frozen.backward(excess) / -temperature


class _WithSlopes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, values: Tensor, slopes: Tensor) -> Tensor:
        ctx.save_for_backward(slopes)
        return values.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (slopes,) = ctx.saved_tensors
        return (slopes * grad[:, None]).to(slopes.dtype), None, None
