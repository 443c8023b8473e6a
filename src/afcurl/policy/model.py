"""The policy: a frozen model, its adapter, and the log-probabilities that they give."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from afcurl.core.errors import first_line
from afcurl.core.types import Tokens
from afcurl.policy.adapter import Adapter
from afcurl.policy.attention import Attend, Layer, by_key_head, packed_attention
from afcurl.policy.blocks import FusedNetwork, has_fused_blocks
from afcurl.policy.chat import Chat
from afcurl.policy.frozen import Paneled
from afcurl.policy.hardware import sent_to
from afcurl.policy.head import Head
from afcurl.policy.kernels.attention import ListedAttention
from afcurl.policy.kernels.library import DTYPES, library
from afcurl.policy.kernels.network import CompiledNetwork
from afcurl.policy.memory import is_out_of_memory
from afcurl.policy.network import Network
from afcurl.policy.padded import padded_attention
from afcurl.policy.sequences import Pair, joined_row
from afcurl.policy.text_model import text_body

log = logging.getLogger(__name__)

_LARGE_SCORE = 64  # from here on, rounding to bf16 changes an attention weight by up to a quarter


class Backend(Enum):
    """How attention is computed and tokens are drawn."""

    COMPILED = auto()
    TILED = auto()  # in PyTorch's operations, for a CPU
    BATCHED = auto()  # for a GPU


def context_of(model: Any) -> int | None:
    """The most tokens that the model reads, if it says."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


class Policy:
    def __init__(self, model: Any, chat: Chat, adapter: Adapter, backend: Backend = Backend.COMPILED) -> None:
        """`backend` is the one to try first on a CPU."""
        self.model, self.chat, self.adapter = model, chat, adapter
        self.device: torch.device = model.get_input_embeddings().weight.device
        self.dtype: torch.dtype = model.get_input_embeddings().weight.dtype
        self.context = context_of(model)
        softcap = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
        has_kernels = (
            backend is Backend.COMPILED and self.device.type == "cpu" and self.dtype in DTYPES and bool(library())
        )
        self.has_int16 = any(isinstance(layer.projection.frozen, Paneled) for layer in adapter.layers.values())
        backend = backend if self.device.type == "cpu" else Backend.BATCHED
        linear, aligned = model.get_output_embeddings(), backend is Backend.BATCHED
        self.head = Head(
            linear, chat.vocabulary_size, softcap, has_kernels, self.has_int16, aligned, adapter.label_rows
        )
        self.why_unpacked: str | None = None  # set when the model cannot run with our attention
        self._choose_paths(backend, has_kernels)

    def states(self, pairs: Sequence[Pair]) -> Tensor:
        """One row for each completion token, in order, from which the head predicts that token."""
        if self.why_unpacked is None:
            return self._packed_states(pairs)
        return torch.cat([self._plain_states(pair, self.head.frozen is not None) for pair in pairs])

    def logprobs(self, pairs: Sequence[Pair], temperature: float) -> Tensor:
        """log pi of each completion token, in order."""
        tokens = self.tensor([token for _, completion in pairs for token in completion])
        return self.head.logprobs(self.states(pairs), tokens, temperature)

    @torch.inference_mode()
    def likelihoods(self, prompt: Tokens, endings: Sequence[Tokens]) -> list[float]:
        """The log-probability of each ending after `prompt`."""
        logprobs = self.logprobs([(prompt, ending) for ending in endings], 1.0)
        return [float(part.sum()) for part in logprobs.split([len(ending) for ending in endings])]

    def tensor(self, values: Sequence[float]) -> Tensor:
        return sent_to(self.device, values)

    @torch.inference_mode()
    def agrees_with_model(self, pairs: Sequence[Pair], logits: Tensor) -> bool:
        """Whether `logits` are, within rounding, those of the model's own forward pass."""
        expected = torch.cat([self._plain_states(pair, False) for pair in pairs])
        expected = expected[:, : self.chat.vocabulary_size].float()
        tolerance = 0.1 if self.dtype != torch.float32 else 0.02 if self.has_int16 else 1e-3
        return bool((logits - expected).norm() <= tolerance * expected.norm())

    @contextmanager
    def probe(self) -> Iterator[list[Pair]]:
        """Two short sequences that share a prefix. A sliding window is narrowed meanwhile, so that it bites."""
        ids = tuple(number * 37 % self.chat.vocabulary_size for number in range(1, 24))
        config = self.model.config.get_text_config()
        window = getattr(config, "sliding_window", None)
        try:
            if window:
                config.sliding_window = 4
            yield [(ids[:9], ids[9:12]), (ids[:3] + ids[12:15], ids[15:18])]
        finally:
            if window:
                config.sliding_window = window

    @torch.inference_mode()
    def _choose_paths(self, wanted: Backend, has_kernels: bool) -> None:
        """The fastest way of running the model that gives its own logits."""
        plain = Backend.TILED if wanted is Backend.COMPILED else wanted
        ways: list[tuple[type[Network], Backend]] = [(FusedNetwork, plain), (Network, plain)]
        if has_kernels:
            ways = [(CompiledNetwork, wanted), ways[0], (Network, wanted), ways[1]]
        with self.probe() as pairs:
            for kind, self.backend in (way for way in ways if way[0] is Network or has_fused_blocks(self.model.config)):
                self.network = kind(self.model)
                try:
                    self._find_large_scores(pairs[0][0])
                    if self.agrees_with_model(pairs, self.head.logits(self._packed_states(pairs))):
                        if self.why_unpacked:
                            log.warning(
                                "The fastest path cannot run this model (%s). Using a slower one.",
                                self.why_unpacked,
                            )
                        self.why_unpacked = None
                        return
                    self.why_unpacked = "its logits differ from those of the model's own attention"
                except Exception as error:  # an unknown architecture can fail in any way
                    if is_out_of_memory(error):
                        raise
                    self.why_unpacked = first_line(error)
            if not self.agrees_with_model(pairs[:1], self.head.logits(self._plain_states(pairs[0], True))):
                self.head = Head(None, self.chat.vocabulary_size, None)

    def _find_large_scores(self, ids: Tokens) -> None:
        """Qwen2's key biases make some layers' attention scores very large."""
        positions = self.tensor(range(len(ids)))
        attend = packed_attention(0, [len(ids)], positions)

        def watch(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            scores = by_key_head(query, key.shape[1]).float() @ key.permute(1, 2, 0).float()
            if scores.abs().max() * layer.scale > _LARGE_SCORE:
                self.network.large_scores.add(layer.number)
            return attend(layer, query, key, value)

        self.network.forward()(self.tensor(ids), positions, watch)

    def _plain_states(self, pair: Pair, hidden: bool) -> Tensor:
        prompt, completion = pair
        ids = self.tensor(prompt + completion[:-1])[None]
        if hidden:
            rows: Tensor = text_body(self.model)(input_ids=ids, use_cache=False).last_hidden_state
        else:
            rows = self.model(input_ids=ids, use_cache=False).logits
        return rows[0, -len(completion) :]

    def _packed_states(self, pairs: Sequence[Pair]) -> Tensor:
        row = joined_row(pairs, in_branches=self.backend is not Backend.TILED)
        positions = self.tensor(row.positions)
        attend: Attend
        if self.backend is Backend.COMPILED:
            attend = ListedAttention(row.counts, row.places)
        elif self.backend is Backend.BATCHED:
            attend = padded_attention(row.counts, row.places, self.device)
        else:
            shared = len(row.places[-1]) - row.counts[-1]
            attend = packed_attention(shared, [row.counts[0] - shared, *row.counts[1:]], positions)
        hidden = self.network.forward()(self.tensor(row.ids), positions, attend)
        return hidden.index_select(0, self.tensor(row.predictors))
