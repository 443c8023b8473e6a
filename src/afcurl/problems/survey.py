"""A first pass over the rows, from which all is decided that holds for the whole file."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from afcurl.problems.formats.rows import Row

_MOST_KEPT = 50_000


class Survey(NamedTuple):
    rows: Iterable[Row]  # all of them, for the next pass
    sample: Sequence[Row]  # evenly spread; all of a file that is not large
    length: int
    names: Sequence[str]


def survey(rows: Iterable[Row]) -> Survey:
    sample: list[Row] = []
    names: dict[str, object] = {}
    stride, length = 1, 0
    for row in rows:
        names.update(row.values)
        if length % stride == 0:
            sample.append(row)
            if len(sample) > _MOST_KEPT:
                sample, stride = sample[::2], 2 * stride
        length += 1
    return Survey(sample if stride == 1 else rows, sample, length, list(names))
