"""Millions of problems in little memory. As objects they take ten times the size of their file."""

import marshal
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from itertools import chain, compress, count, islice
from operator import attrgetter, eq
from typing import Any, overload

from afcurl.core.types import Problem

MOST_UNPACKED = 100_000
_BLOCK = 256
_values = attrgetter(*(field.name for field in fields(Problem)))


class Packed(Sequence[Problem]):
    """Compressed in blocks, which a slice or a selection shares. Reading in order is far faster than at random."""

    def __init__(self, blocks: Sequence[bytes], places: Sequence[int]) -> None:
        self.blocks, self.places = blocks, places
        self._open: tuple[int, list[tuple[Any, ...]]] = (-1, [])

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Problem]:
        return map(self._at, self.places)

    @overload
    def __getitem__(self, index: int) -> Problem: ...
    @overload
    def __getitem__(self, index: slice) -> "Packed": ...
    def __getitem__(self, index: int | slice) -> "Problem | Packed":
        return Packed(self.blocks, self.places[index]) if isinstance(index, slice) else self._at(self.places[index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Packed | tuple) and len(self) == len(other) and all(map(eq, self, other))

    def __add__(self, other: Sequence[Problem]) -> Sequence[Problem]:
        return held(chain(self, other))

    def _at(self, place: int) -> Problem:
        (number, within), (opened, rows) = divmod(place, _BLOCK), self._open
        if number != opened:
            rows = marshal.loads(zlib.decompress(self.blocks[number]))
            self._open = number, rows
        return Problem(*rows[within])


def held(problems: Iterable[Problem]) -> Sequence[Problem]:
    """A tuple, unless they are many."""
    rest = iter(problems)
    if len(first := tuple(islice(rest, MOST_UNPACKED + 1))) <= MOST_UNPACKED:
        return first
    rows, blocks, length = map(_values, chain(first, rest)), [], 0
    while block := list(islice(rows, _BLOCK)):
        blocks.append(zlib.compress(marshal.dumps(block), 1))
        length += len(block)
    return Packed(blocks, range(length))


def at(problems: Sequence[Problem], indices: Iterable[int]) -> Sequence[Problem]:
    if isinstance(problems, Packed):
        return Packed(problems.blocks, array("I", map(problems.places.__getitem__, indices)))
    return tuple(map(problems.__getitem__, indices))


def only(problems: Sequence[Problem], is_kept: Iterable[object]) -> Sequence[Problem]:
    return at(problems, compress(count(), is_kept))


def by_answer(problems: Sequence[Problem]) -> dict[str, Sequence[Problem]]:
    indices: dict[str, array[int]] = defaultdict(lambda: array("I"))
    for index, problem in enumerate(problems):
        indices[problem.answer].append(index)
    return {answer: at(problems, own) for answer, own in indices.items()}
