"""Keys and values in one pool, in which each row lists its places. Nothing is copied when rows share or move."""

from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray
from torch import Tensor

from afcurl.engine.scheduler import Admission, Row
from afcurl.policy.attention import Attend
from afcurl.policy.kernels.attention import ListedAttention, Stores

_FOUND_AT_ONCE = 512  # free places. The lowest are taken, so memory that is never needed is never touched.
_RUN = 64  # A row takes so many places at once, as memory is read faster in order.


class PoolCache:
    """With `keeps`, a row that has ended stays until its places are needed."""

    def __init__(self, size: int, keeps: bool = False) -> None:
        self.size, self._keeps = size, keeps
        self.kept: list[Row] = []
        self._places: dict[Row, NDArray[Any]] = {}
        self._free = numpy.empty(0, numpy.int32)
        self._stores = Stores(size)

    def prefill(self, admitted: Sequence[Admission]) -> Attend:
        for row, donor, shared in admitted:  # first, as a donor that has ended may be dropped to make room
            self._places[row] = self._places.get(donor, self._free[:0])[:shared]
        counts = [new.row.length - new.shared for new in admitted]
        fresh = numpy.split(self._take(sum(counts)), numpy.cumsum(counts)[:-1])
        for (row, donor, shared), own in zip(admitted, fresh, strict=True):
            self._places[row] = numpy.concatenate([self._places.get(donor, self._places[row])[:shared], own])
        return ListedAttention(counts, [self._places[new.row] for new in admitted], self._stores)

    def decode(self, rows: Sequence[Row], positions: Tensor) -> Attend:
        for row in rows:
            if len(self._places[row]) < row.length:
                run = min(_RUN, row.request.max_new_tokens - len(row.tokens))
                self._places[row] = numpy.concatenate([self._places[row], self._take(run)])
        return ListedAttention([1] * len(rows), [self._places[row][: row.length] for row in rows], self._stores)

    def retire(self, done: Sequence[Row], moves: Sequence[tuple[int, int]]) -> None:
        for row in done:
            self._places[row] = self._places[row][: row.length - row.unseen]
            if not self._keeps:
                del self._places[row]
            elif len(row.tokens) < row.request.max_new_tokens:
                self.kept.insert(0, row)  # to go first, as most finishes are of rows that were cut off
            else:
                self.kept.append(row)

    def _take(self, count: int) -> NDArray[Any]:
        while len(self._free) < count:
            is_free = numpy.ones(self.size, bool)
            for places in self._places.values():
                is_free[places] = False
            self._free = numpy.flatnonzero(is_free)[: count + _FOUND_AT_ONCE].astype(numpy.int32)
            if len(self._free) < count:
                del self._places[self.kept.pop(0)]
        taken, self._free = self._free[:count], self._free[count:]
        return taken
