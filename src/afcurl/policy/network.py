"""Running any transformers model with our own attention, which is what lets sequences share one row of tokens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface
from transformers.modeling_layers import GradientCheckpointingLayer

from afcurl.policy.attention import Attend, Layer
from afcurl.policy.text_model import text_body

_NAME = "afcurl"

# From ids and positions to the last hidden state of each token, with `Attend` deciding what each one sees.
Forward = Callable[[Tensor, Tensor, Attend], Tensor]


class Unsupported(Exception):
    """The model needs something that our attention does not do."""


class Network:
    def __init__(self, model: Any) -> None:
        self._body, self._config = text_body(model), model.config.get_text_config()
        self.checkpointing = False  # keep only each block's input, and run the block again going backward
        self.large_scores: set[int] = set()  # layers, by number
        for module in self._body.modules():
            if isinstance(module, GradientCheckpointingLayer):
                module.forward = partial(self._block, module.forward)

    def forward(self) -> Forward:
        """Holds for as long as the adapter does not change."""
        windows = self._windows()

        def run(ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
            seen = set()

            def attend_in(number: int, scale: float, *parts: Tensor) -> Tensor:
                seen.add(number)
                return attend(Layer(number, scale, windows[number], number in self.large_scores), *parts)

            with self._attending_with(_NAME):
                output = self._body(
                    input_ids=ids[None], position_ids=positions[None], use_cache=False, afcurl_attend=attend_in
                )
            if len(seen) != len(windows):
                raise Unsupported("its layers do not use transformers' attention interface")
            hidden: Tensor = output.last_hidden_state[0]
            return hidden

        return run

    def _windows(self) -> list[int | None]:
        config = self._config
        window = getattr(config, "sliding_window", None)
        kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
        if others := set(kinds) - {"full_attention", "sliding_attention"}:
            raise Unsupported(f"it has layers of the kind {min(others)}")
        return [window if kind == "sliding_attention" else None for kind in kinds]

    def _block(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not (self.checkpointing and torch.is_grad_enabled()):
            return forward(*args, **kwargs)
        implementation = self._config._attn_implementation

        def run(*args: Any) -> Any:
            with self._attending_with(implementation):
                return forward(*args, **kwargs)

        return checkpoint(run, *args, use_reentrant=False, preserve_rng_state=False)

    @contextmanager
    def _attending_with(self, implementation: str) -> Iterator[None]:
        config = self._config
        usual, config._attn_implementation = config._attn_implementation, implementation
        try:
            yield
        finally:
            config._attn_implementation = usual


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **kwargs: Any) -> tuple[Tensor, None]:
    if kwargs.get("softcap") or kwargs.get("s_aux") is not None:
        raise Unsupported("its attention has a soft cap or sinks")
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    parts = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))
    return kwargs["afcurl_attend"](module.layer_idx, scale, *parts)[None], None


AttentionInterface.register(_NAME, _attention)
