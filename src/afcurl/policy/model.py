"""The policy: a frozen model, its adapter, and the log-probabilities that they give."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os.path import commonprefix
from typing import Any

import torch
from torch import Tensor

from afcurl.errors import first_line
from afcurl.policy.attention import Layer, Unsupported, causal_attention, hidden_states
from afcurl.policy.chat import Chat
from afcurl.policy.lora import Adapter
from afcurl.types import Tokens

Pair = tuple[Tokens, Tokens]  # a prompt and its completion

# Logits held at one time: 32 MB in fp32, whatever the vocabulary.
_LOGITS_PER_CHUNK = 8_000_000


def shared_length(sequences: Sequence[Tokens]) -> int:
    """How many leading tokens all of `sequences` have in common."""
    return len(commonprefix(sequences))


class Policy:
    def __init__(self, model: Any, chat: Chat, adapter: Adapter) -> None:
        self.model, self.chat, self.adapter = model, chat, adapter
        self.device: torch.device = model.device
        self.context: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.chunk_tokens = max(1, _LOGITS_PER_CHUNK // chat.vocabulary_size)
        self.head = model.get_output_embeddings()
        self.inference_head: Callable[[Tensor], Tensor] = self.head  # the engine swaps in a faster kernel
        self._softcap = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
        self._head_is_separate = True
        self.why_unpacked: str | None = None  # set when the model cannot run with our attention
        self._check_fast_paths()

    def states(self, pairs: Sequence[Pair]) -> Tensor:
        """One row for each completion token, in order, from which `logits` predicts that token."""
        if self.why_unpacked is None:
            return self._packed_states(pairs)
        return torch.cat([self._plain_states(pair, self._head_is_separate) for pair in pairs])

    def logits(self, states: Tensor) -> Tensor:
        """In fp32, over the tokenizer's vocabulary: a model's spare rows are ids that mean nothing."""
        if not self._head_is_separate:
            return states[:, : self.chat.vocabulary_size].float()
        head = self.head if states.requires_grad else self.inference_head
        logits: Tensor = head(states)[:, : self.chat.vocabulary_size].float()
        return (logits / self._softcap).tanh() * self._softcap if self._softcap else logits

    def logprobs(self, states: Tensor, tokens: Tensor, temperature: float) -> Tensor:
        """log pi of each token at the sampling temperature. Greedy sampling is scored at 1."""
        logits = self.logits(states) / (temperature or 1.0)
        return -torch.nn.functional.cross_entropy(logits, tokens, reduction="none")

    @torch.inference_mode()
    def likelihoods(self, prompt: Tokens, endings: Sequence[Tokens]) -> list[float]:
        """The log-probability of each ending after `prompt`."""
        states = self.states([(prompt, ending) for ending in endings]).split([len(ending) for ending in endings])
        return [
            float(self.logprobs(rows, self.tensor(ending), 1.0).sum())
            for rows, ending in zip(states, endings, strict=True)
        ]

    def tensor(self, values: Sequence[float]) -> Tensor:
        return torch.tensor(values, device=self.device)

    @torch.inference_mode()
    def agrees_with_model(self, pairs: Sequence[Pair], logits: Tensor) -> bool:
        """Whether `logits` are, within rounding, those of the model's own forward pass."""
        expected = torch.cat([self._plain_states(pair, False) for pair in pairs])
        expected = expected[:, : self.chat.vocabulary_size].float()
        tolerance = 1e-3 if self.model.dtype == torch.float32 else 0.1
        return bool((logits - expected).norm() <= tolerance * expected.norm())

    @contextmanager
    def probe(self) -> Iterator[list[Pair]]:
        """Two short sequences that share a prefix. A sliding window is narrowed meanwhile, so that it bites."""
        ids = tuple(number * 37 % self.chat.vocabulary_size for number in range(1, 24))
        window = getattr(self.model.config, "sliding_window", None)
        try:
            if window:
                self.model.config.sliding_window = 4
            yield [(ids[:9], ids[9:12]), (ids[:3] + ids[12:15], ids[15:18])]
        finally:
            if window:
                self.model.config.sliding_window = window

    @torch.inference_mode()
    def _check_fast_paths(self) -> None:
        with self.probe() as pairs:
            try:
                if self.agrees_with_model(pairs, self.logits(self._packed_states(pairs))):
                    return
                self.why_unpacked = "its logits differ from those of the model's own attention"
            except Exception as error:  # an unknown architecture can fail in any way
                self.why_unpacked = first_line(error)
            states = self._plain_states(pairs[0], True)
            self._head_is_separate = self.agrees_with_model(pairs[:1], self.logits(states))

    def _plain_states(self, pair: Pair, hidden: bool) -> Tensor:
        prompt, completion = pair
        ids = self.tensor(prompt + completion[:-1])[None]
        if hidden:
            rows: Tensor = self.model.base_model(input_ids=ids, use_cache=False).last_hidden_state
        else:
            rows = self.model(input_ids=ids, use_cache=False).logits
        return rows[0, -len(completion) :]

    def _packed_states(self, pairs: Sequence[Pair]) -> Tensor:
        """All sequences in one row without padding, after one copy of the prefix that they share."""
        shared = shared_length([prompt[:-1] for prompt, _ in pairs]) if len(pairs) > 1 else 0
        ids, positions, lengths = list(pairs[0][0][:shared]), list(range(shared)), [shared]
        predictors: list[int] = []
        for prompt, completion in pairs:
            own = prompt[shared:] + completion[:-1]
            ids += own
            positions += range(shared, shared + len(own))
            lengths.append(len(own))
            predictors += range(len(ids) - len(completion), len(ids))
        layers_seen = set()

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            layers_seen.add(layer.number)
            prefix, *rest = zip(*(part.split(lengths, dim=1) for part in (query, key, value)), strict=True)
            if not shared:
                return torch.cat([causal_attention(layer, *parts) for parts in rest])
            joined = [(q, torch.cat([prefix[1], k], 1), torch.cat([prefix[2], v], 1)) for q, k, v in rest]
            return torch.cat([causal_attention(layer, *parts) for parts in (prefix, *joined)])

        hidden = hidden_states(self.model, self.tensor(ids), self.tensor(positions), attend)
        if len(layers_seen) != self.model.config.num_hidden_layers:
            raise Unsupported("its layers do not use transformers' attention interface")
        return hidden[self.tensor(predictors)]
