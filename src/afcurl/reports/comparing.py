"""Each later run of a page against the first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from afcurl.core.attempts import ByProblem, by_problem
from afcurl.core.types import Table
from afcurl.reports.evidence import Run
from afcurl.results.pairing import Pairing, common_kind, differing_settings, paired, settings_table, shared
from afcurl.results.result import Measurement


class Overlap(NamedTuple):
    data: str
    pairing: Pairing
    first: ByProblem
    second: ByProblem

    @property
    def name(self) -> str:
        return f"{self.pairing.second} against {self.pairing.first} on {self.data}"


@dataclass(frozen=True)
class Match:
    first: str
    second: str
    overlaps: Sequence[Overlap]
    settings: Table


def matches(runs: Sequence[Run]) -> list[Match]:
    return [_match(runs[0], run) for run in runs[1:]]


def _match(first: Run, second: Run) -> Match:
    names, settings = (first.name, second.name), differing_settings(first.folder, second.folder)

    def overlaps(of_first: Sequence[Measurement], of_second: Sequence[Measurement]) -> Iterator[Overlap]:
        for old, new in product(of_first, of_second):
            before, after = shared(*(by_problem(side.after, side.result.scores.k) for side in (old, new)))
            if before and (kind := common_kind(old.result.scores, new.result.scores, "reward.weights" in settings)):
                data = " and ".join(dict.fromkeys([old.result.data, new.result.data]))
                yield Overlap(data, paired(names, before, after, kind, settings), before, after)

    found = list(overlaps(first.evidence, second.evidence))
    if not found and first.dev and second.dev:
        found = list(overlaps([first.dev], [second.dev]))
    return Match(*names, found, settings_table(names, settings))
