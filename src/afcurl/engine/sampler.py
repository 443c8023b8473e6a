"""The decode loop: continuous batching over a slot cache."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from afcurl.engine.cache import SlotCache
from afcurl.engine.choice import extend
from afcurl.engine.scheduler import Admission, Row, Scheduler
from afcurl.policy.attention import hidden_states
from afcurl.policy.hardware import prepacked_linear
from afcurl.policy.model import Policy
from afcurl.types import Completion, Request

_CACHE_BYTES = 1_500_000_000


class Engine:
    def __init__(self, policy: Policy, slots: int) -> None:
        self._policy, self._slots = policy, slots
        for layer in policy.adapter.layers.values():
            layer.frozen = prepacked_linear(layer.matrix, layer.bias) or layer.frozen
        policy.inference_head = prepacked_linear(policy.head.weight, policy.head.bias) or policy.head

    def sample(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        capacity = max((len(request.prompt) + request.max_new_tokens for request in requests), default=1)
        slots = min(self._slots, len(requests), max(1, _CACHE_BYTES // (capacity * self._bytes_per_token())))
        scheduler, cache = Scheduler(requests, slots, self._policy.chat), SlotCache(slots, capacity)
        while scheduler.busy:
            for row in self._step(scheduler, cache):
                yield row.index, row.completion()

    @torch.inference_mode()
    def agrees_with_model(self) -> bool:
        """Feed a probe through prefill and decode, and compare the logits with the model's own."""
        with self._policy.probe() as pairs:
            requests = [Request(prompt, len(completion)) for prompt, completion in pairs]
            scheduler = Scheduler(requests, len(pairs), self._policy.chat)
            cache = SlotCache(len(pairs), max(len(prompt + completion) for prompt, completion in pairs))
            logits = [self._prefill(scheduler.admit(), cache)]
            for tokens in zip(*(completion[:-1] for _, completion in pairs), strict=True):
                for row, token in zip(scheduler.running, tokens, strict=True):
                    row.tokens.append(token)
                logits.append(self._decode(scheduler.running, cache))
            return self._policy.agrees_with_model(pairs, torch.stack(logits, 1).flatten(0, 1))

    @torch.inference_mode()
    def _step(self, scheduler: Scheduler, cache: SlotCache) -> list[Row]:
        if admitted := scheduler.admit():
            extend([admission.row for admission in admitted], self._prefill(admitted, cache))
        else:
            extend(scheduler.running, self._decode(scheduler.running, cache))
        done, moves = scheduler.retire()
        for source, target in moves:
            cache.move(source, target)
        return done

    def _prefill(self, admitted: Sequence[Admission], cache: SlotCache) -> Tensor:
        policy = self._policy
        ids = [token for new in admitted for token in new.row.request.prompt[new.shared :]]
        positions = [position for new in admitted for position in range(new.shared, new.row.length)]
        hidden = hidden_states(policy.model, policy.tensor(ids), policy.tensor(positions), cache.prefill(admitted))
        ends = accumulate(new.row.length - new.shared for new in admitted)
        return policy.logits(hidden[[end - 1 for end in ends]])

    def _decode(self, rows: Sequence[Row], cache: SlotCache) -> Tensor:
        policy = self._policy
        ids = policy.tensor([row.tokens[-1] for row in rows])
        positions = policy.tensor([row.length - 1 for row in rows])
        attend = cache.decode(positions, max(row.length for row in rows))
        return policy.logits(hidden_states(policy.model, ids, positions, attend))

    def _bytes_per_token(self) -> int:
        model, config = self._policy.model, self._policy.model.config
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        return int(2 * config.num_hidden_layers * heads * width * model.dtype.itemsize)
