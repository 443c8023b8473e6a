"""From logits to the next token of each row."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from math import isfinite

import torch
from torch import Tensor

from afcurl.core.errors import AfcurlError
from afcurl.engine.scheduler import Row
from afcurl.policy.hardware import sent_to
from afcurl.policy.kernels.tokens import drawn
from afcurl.policy.model import Backend

_FIRST_CANDIDATES = 64
_FORBIDDEN = -1e4  # An infinite logit would make the entropy NaN.


def extend(rows: Sequence[Row], logits: Tensor, backend: Backend, ids: Sequence[int] = ()) -> None:
    """Append a token to each row, waiting once for the device. `ids` are the columns' tokens, if not all are there."""
    options, parts = [row.options for row in rows], []
    if not all(options):
        # With one number from each row's own random stream.
        settings = [(row.request.temperature, row.request.top_p, row.random.random()) for row in rows]
        needs_nucleus = any(temperature > 0 and top_p < 1 for temperature, top_p, _ in settings)
        drawing = _drawing(backend, needs_nucleus)
        if any(row.constraint for row in rows):
            drawing = partial(_within_grammars, rows, drawing)
        parts.append(drawing(logits, sent_to(logits.device, settings)).flatten())
    if any(options):
        column = {token: number for number, token in enumerate(ids)}
        places = [(number, column.get(token, token)) for number, own in enumerate(options) for token in own]
        parts.append(logits[sent_to(logits.device, places).unbind(1)])
    values = torch.cat(parts).tolist()
    if not all(map(isfinite, values)):
        raise AfcurlError(
            "The model's logits are not finite. Try runtime.dtype=float32, or a lower optimizer.lr in a new run."
        )
    offered = iter(values[0 if all(options) else 3 * len(rows) :])
    for number, (row, own) in enumerate(zip(rows, options, strict=True)):
        if own:
            row.choose(list(islice(offered, len(own))))
        else:
            token, logprob, entropy = values[3 * number : 3 * number + 3]
            row.append(int(token), logprob, entropy)


def _within_grammars(
    rows: Sequence[Row], drawing: Callable[[Tensor, Tensor], Tensor], logits: Tensor, settings: Tensor
) -> Tensor:
    """Draw among the allowed tokens.

    A constrained row's log-probability stays the model's own, so that it is low where the grammar overrules the model.
    """
    width = logits.shape[1]
    masks = (row.constraint.allowed()[:width] if row.constraint else b"\1" * width for row in rows)
    allowed = torch.frombuffer(bytearray().join(masks), dtype=torch.uint8).view(-1, width).to(logits.device)
    values = drawing(logits.masked_fill(allowed == 0, _FORBIDDEN), settings)
    own = logits.log_softmax(-1).gather(1, values[:, :1].long())[:, 0]
    is_constrained = sent_to(logits.device, [row.constraint is not None for row in rows])
    values[:, 1] = torch.where(is_constrained, own, values[:, 1])
    return values


def _drawn(draw: Callable[[Tensor, Tensor, Tensor], Tensor], logits: Tensor, settings: Tensor) -> Tensor:
    """From each row's temperature, top-p and uniform number to its token, log-probability and entropy."""
    temperature, top_p, uniform = settings.T[:, :, None]
    greedy = temperature == 0
    logprobs = (logits / temperature.masked_fill(greedy, 1.0)).log_softmax(-1)
    probs = logprobs.exp()
    entropy = -torch.linalg.vecdot(probs, logprobs)
    tokens = draw(probs, top_p.masked_fill(greedy, 0.0), uniform)
    return torch.stack([tokens.float(), logprobs.gather(-1, tokens[:, None])[:, 0], entropy], 1)


def draw_without_waiting(probs: Tensor, top_p: Tensor, uniform: Tensor) -> Tensor:
    """It sorts every token, as asking how many are needed would make the host wait."""
    best, ids = probs.sort(descending=True, stable=True)
    of_nucleus = ids.gather(-1, _within(best.cumsum(-1), top_p, uniform))
    return torch.where(top_p >= 1, _invert(probs.cumsum(-1), uniform), of_nucleus)[:, 0]


def draw_without_sorting(probs: Tensor, top_p: Tensor, uniform: Tensor) -> Tensor:
    """Each row is greedy, or draws from all tokens."""
    return torch.where(top_p >= 1, _invert(probs.cumsum(-1), uniform), probs.argmax(-1, keepdim=True))[:, 0]


def draw(probs: Tensor, top_p: Tensor, uniform: Tensor) -> Tensor:
    """Exact top-p sampling by inverse CDF. `top_p` and `uniform` are columns; top-p 0 takes the likeliest token."""
    whole = top_p[:, 0] >= 1
    tokens = torch.empty(len(probs), dtype=torch.long, device=probs.device)
    if whole.any():
        tokens[whole] = _invert(probs[whole].cumsum(-1), uniform[whole])[:, 0]
    if not whole.all():
        rows = ~whole if whole.any() else slice(None)
        tokens[rows] = _draw_from_nucleus(probs[rows], top_p[rows], uniform[rows], _FIRST_CANDIDATES)
    return tokens


def _draw_from_nucleus(probs: Tensor, top_p: Tensor, uniform: Tensor, candidates: int) -> Tensor:
    """Sort only the likeliest tokens, and look further for the rows whose nucleus is larger than that."""
    best, ids = probs.topk(min(candidates, probs.shape[-1]))
    mass = best.cumsum(-1)
    tokens = ids.gather(-1, _within(mass, top_p, uniform))[:, 0]
    short = mass[:, -1] < top_p[:, 0]
    if candidates < probs.shape[-1] and short.any():
        tokens[short] = _draw_from_nucleus(probs[short], top_p[short], uniform[short], candidates * 16)
    return tokens


def _within(mass: Tensor, top_p: Tensor, uniform: Tensor) -> Tensor:
    last = (mass < top_p).sum(-1, keepdim=True).clamp_(max=mass.shape[-1] - 1)
    return _invert(mass.minimum(mass.gather(-1, last)), uniform)


def _invert(mass: Tensor, uniform: Tensor) -> Tensor:
    """The first place where the cumulative `mass` reaches its share. That place never has probability 0."""
    places = torch.searchsorted(mass, (uniform * mass[:, -1:]).clamp_(min=torch.finfo(mass.dtype).tiny))
    return places.clamp_(max=mass.shape[-1] - 1)  # NaN is found later


def _drawing(backend: Backend, needs_nucleus: bool) -> Callable[[Tensor, Tensor], Tensor]:
    if backend is Backend.COMPILED:
        return drawn
    if backend is Backend.TILED:
        return partial(_drawn, draw)
    return partial(_drawn, draw_without_waiting if needs_nucleus else draw_without_sorting)
