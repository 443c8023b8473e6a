"""One step of the decode loop: a prefill or a token for each row, through the model and its cache."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from afcurl.engine.cache import Cache
from afcurl.engine.choice import extend
from afcurl.engine.graphs import Graphs
from afcurl.engine.scheduler import Admission, Row, Scheduler
from afcurl.engine.slots import BatchedSlotCache
from afcurl.policy.memory import trim_cache
from afcurl.policy.model import Policy


class Runner:
    """With the adapter as it was when this was made."""

    @torch.inference_mode()
    def __init__(self, policy: Policy, slots: int, cache: Cache) -> None:
        self._policy, self.slots, self._cache = policy, slots, cache
        self._forward = policy.network.forward()

    @torch.inference_mode()
    def step(self, scheduler: Scheduler) -> list[Row]:
        """Returns the rows that ended."""
        if admitted := scheduler.admit(self._cache.kept):
            self._extend([admission.row for admission in admitted], self.prefill(admitted))
        elif any(row.unseen > 1 for row in scheduler.running):
            again = [Admission(row, row, row.length - row.unseen) for row in scheduler.running]
            self._extend(scheduler.running, self.prefill(again))
        else:
            self._extend(scheduler.running, self.decode(scheduler.running))
        done, moves = scheduler.retire()
        self._cache.retire(done, moves)
        trim_cache(self._policy.device)
        return done

    def prefill(self, admitted: Sequence[Admission]) -> Tensor:
        """The state of each row's last token."""
        policy = self._policy
        ids = [token for new in admitted for token in (*new.row.request.prompt, *new.row.tokens)[new.shared :]]
        positions = [position for new in admitted for position in range(new.shared, new.row.length)]
        hidden = self._forward(policy.tensor(ids), policy.tensor(positions), self._cache.prefill(admitted))
        ends = accumulate(new.row.length - new.shared for new in admitted)
        return hidden[policy.tensor([end - 1 for end in ends])]

    def decode(self, rows: Sequence[Row]) -> Tensor:
        return self._decoded(rows, self._inputs(rows))

    def _inputs(self, rows: Sequence[Row]) -> Tensor:
        return self._policy.tensor([row.tokens[-1] for row in rows] + [row.length - 1 for row in rows]).view(2, -1)

    def _decoded(self, rows: Sequence[Row], inputs: Tensor) -> Tensor:
        ids, positions = inputs
        return self._forward(ids, positions, self._cache.decode(rows, positions))

    def _extend(self, rows: Sequence[Row], states: Tensor) -> None:
        policy = self._policy
        if all(row.request.options for row in rows):
            ids = sorted({token for row in rows for token in row.options})
            extend(rows, policy.head.logits_of(states, policy.tensor(ids)), policy.backend, ids)
        else:
            extend(rows, policy.head.logits(states), policy.backend)
        for row in rows:
            row.skip_forced()


class RecordedRunner(Runner):
    """Its cache and its copy of the adapter never move in memory, so its graphs serve every call."""

    @torch.inference_mode()
    def __init__(self, policy: Policy, slots: int, capacity: int, graphs: Graphs) -> None:
        self.capacity, self._replay = capacity, graphs.replayer(slots)
        self._slot_cache = BatchedSlotCache(slots, capacity, policy.device)
        with policy.adapter.reading_copy():
            super().__init__(policy, slots, self._slot_cache)
        self.refresh()

    @torch.inference_mode()
    def refresh(self) -> None:
        self._policy.adapter.refresh_copy(self._policy.dtype)

    def decode(self, rows: Sequence[Row]) -> Tensor:
        def step(inputs: Tensor) -> Tensor:
            with self._policy.adapter.reading_copy():  # a model's own modules make their products as they run
                return self._decoded(rows, inputs)

        return self._replay(step, self._inputs(rows), self._slot_cache.span(rows))
