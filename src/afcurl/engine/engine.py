"""The decode loop: continuous batching over a cache."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from afcurl.core.types import Completion, Request
from afcurl.engine.cache import Cache
from afcurl.engine.graphs import Graphs
from afcurl.engine.pool import PoolCache
from afcurl.engine.runner import RecordedRunner, Runner
from afcurl.engine.scheduler import Scheduler
from afcurl.engine.slots import BatchedSlotCache, SlotCache
from afcurl.policy.model import Backend, Policy

FINISH_TOKENS = 64  # room in each slot for a cue and an answer after the longest completion
_KEPT_TOKENS = 16_384  # Short completions that have ended are kept up to this, as far as the plan leaves room.


def prefill_tokens(device: torch.device) -> int:
    """Rows are admitted until they bring so many."""
    return 4096 if device.type == "cuda" else 512


class Engine:
    """With `graphs`, a decode step is recorded once for sequences up to `longest`, and replayed from then on."""

    def __init__(
        self,
        policy: Policy,
        slots: int,
        cache_tokens: int | None = None,
        graphs: Graphs | None = None,
        longest: int = 0,
    ) -> None:
        self._policy, self._graphs, self._longest = policy, graphs, longest
        self._prefill_tokens = prefill_tokens(policy.device)
        self.slots, self._cache_tokens = slots, cache_tokens
        self._recorded: RecordedRunner | None = None
        self._is_keeping, self._kept = False, PoolCache(0)

    def sample(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        if not requests:
            return
        capacity = max(len(request.prompt) + request.max_new_tokens for request in requests)
        slots = min(len(requests), self._slots_for(capacity))
        runner = self._recorded_runner(capacity) if self._graphs else self._runner(slots, capacity)
        scheduler = Scheduler(requests, min(slots, runner.slots), self._policy.chat, self._prefill_tokens)
        pool, self._kept = self._kept, PoolCache(0)  # a call that fails half way leaves rows in it
        while scheduler.busy:
            for row in runner.step(scheduler):
                yield row.index, row.completion()
        if self._is_keeping:
            self._kept = pool

    @contextmanager
    def keeping(self) -> Iterator[None]:
        try:
            self._is_keeping = True
            yield
        finally:
            self._is_keeping, self._kept = False, PoolCache(0)

    @torch.inference_mode()
    def agrees_with_model(self) -> bool:
        """Feed a probe through prefill and decode, and compare the logits with the model's own."""
        with self._policy.probe() as pairs:
            requests = [Request(prompt, len(completion)) for prompt, completion in pairs]
            sizes = len(pairs), max(len(prompt + completion) for prompt, completion in pairs)
            scheduler = Scheduler(requests, len(pairs), self._policy.chat, self._prefill_tokens)
            runner = RecordedRunner(self._policy, *sizes, self._graphs) if self._graphs else self._runner(*sizes)
            states = [runner.prefill(scheduler.admit())]
            for tokens in zip(*(completion[:-1] for _, completion in pairs), strict=True):
                for row, token in zip(scheduler.running, tokens, strict=True):
                    row.tokens.append(token)
                states.append(runner.decode(scheduler.running).clone())
            return self._policy.agrees_with_model(pairs, self._policy.head.logits(torch.stack(states, 1).flatten(0, 1)))

    def _slots_for(self, capacity: int) -> int:
        return min(self.slots, max(1, self._cache_tokens // capacity)) if self._cache_tokens else self.slots

    def _runner(self, slots: int, capacity: int) -> Runner:
        policy = self._policy
        cache: Cache
        if policy.backend is not Backend.COMPILED:
            cache = SlotCache(slots) if policy.backend is Backend.TILED else BatchedSlotCache(slots, 0, policy.device)
        elif not self._is_keeping:
            cache = PoolCache(slots * capacity)
        else:
            if self._kept.size < capacity:
                spare = min(_KEPT_TOKENS, self._cache_tokens or 0)
                self._kept = PoolCache(max(slots * (capacity + FINISH_TOKENS), spare), keeps=True)
            cache, slots = self._kept, min(slots, self._kept.size // capacity)
        return Runner(policy, slots, cache)

    def _recorded_runner(self, capacity: int) -> Runner:
        """It is made again only for a longer sequence than was planned, or after memory ran out."""
        assert self._graphs
        if self._recorded and self._recorded.capacity >= capacity and self._recorded.slots <= self.slots:
            self._recorded.refresh()
        else:
            self._recorded, self._longest = None, max(self._longest, capacity)  # the old cache goes first
            sizes = self._slots_for(self._longest), self._longest + FINISH_TOKENS
            self._recorded = RecordedRunner(self._policy, *sizes, self._graphs)
        return self._recorded
