"""Running a transformers model with our own attention, which is what lets sequences share one row of tokens."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface

_NAME = "afcurl"


class Unsupported(Exception):
    """The model needs something that our attention does not do."""


class Layer(NamedTuple):
    number: int
    scale: float
    window: int | None


# Takes queries, keys and values as heads x tokens x width, and returns tokens x heads x width.
Attend = Callable[[Layer, Tensor, Tensor, Tensor], Tensor]


def hidden_states(model: Any, ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
    """The last hidden state of each token in `ids`, with `attend` deciding what each one sees."""
    windows = _windows(model.config)

    def attend_in(number: int, scale: float, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return attend(Layer(number, scale, windows[number]), query, key, value)

    usual = model.config._attn_implementation
    model.config._attn_implementation = _NAME
    try:
        output = model.base_model(
            input_ids=ids[None], position_ids=positions[None], use_cache=False, afcurl_attend=attend_in
        )
    finally:
        model.config._attn_implementation = usual
    hidden: Tensor = output.last_hidden_state[0]
    return hidden


def causal_attention(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attention within one sequence, whose last tokens are the queries."""
    new, total = query.shape[1], key.shape[1]
    window = layer.window if layer.window and layer.window < total else None
    mask = None
    if new < total or window:
        mask = torch.ones(new, total, dtype=torch.bool, device=query.device).tril_(total - new)
        if window:
            mask.triu_(total - new - window + 1)
    out = torch.nn.functional.scaled_dot_product_attention(
        query[None], key[None], value[None], mask, is_causal=mask is None, scale=layer.scale, enable_gqa=True
    )
    return out[0].transpose(0, 1)


def _windows(config: Any) -> list[int | None]:
    window = getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    if others := set(kinds) - {"full_attention", "sliding_attention"}:
        raise Unsupported(f"it has layers of the kind {min(others)}")
    return [window if kind == "sliding_attention" else None for kind in kinds]


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **kwargs: Any) -> tuple[Tensor, None]:
    if kwargs.get("softcap") or kwargs.get("s_aux") is not None:
        raise Unsupported("its attention has a soft cap or sinks")
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    out = kwargs["afcurl_attend"](module.layer_idx, scale, query.squeeze(0), key.squeeze(0), value.squeeze(0))
    return out[None], None


AttentionInterface.register(_NAME, _attention)
