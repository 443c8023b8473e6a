"""Multiple choice in which the rows differ in their options. Where all share the same letters, those are labels."""

from dataclasses import dataclass
from typing import Self

from afcurl.tasks.kind import Golds, Kind


@dataclass(frozen=True)
class Options(Kind):
    name = "options"
    description = "one of each row's own options"

    @classmethod
    def fit(cls, golds: Golds) -> Self | None:
        sample = golds.sample()
        return cls() if 2 * sum(bool(example.problem.choices) for example in sample) > len(sample) else None
