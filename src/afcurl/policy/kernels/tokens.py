"""Drawing and scoring tokens. See tokens.cpp."""

import torch
from torch import Tensor

from afcurl.policy.kernels.library import call


def drawn(logits: Tensor, settings: Tensor) -> Tensor:
    """From each row's temperature, top-p and uniform number to its token, log-probability and entropy."""
    out = torch.empty(len(logits), 3, dtype=torch.float32)
    call("draw", *logits.shape, logits.float().contiguous(), settings.float().contiguous(), out)
    return out


def scored(logits: Tensor, tokens: Tensor, temperature: float, with_grad: bool) -> Tensor:
    """With `with_grad`, `logits` is overwritten with the probabilities, less one at the token."""
    if not logits.is_contiguous() or int(tokens.max()) >= logits.shape[1]:
        raise ValueError("the logits are strided, or lack a token")
    out = torch.empty(len(logits), dtype=torch.float32)
    is_bf16 = logits.dtype == torch.bfloat16
    call("score", *logits.shape, is_bf16, logits, tokens.contiguous(), float(temperature), with_grad, out)
    return out
