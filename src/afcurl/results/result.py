"""One model on one data set."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from pydantic import TypeAdapter

from afcurl.core.attempts import Attempt
from afcurl.results.classical import Classical
from afcurl.results.comparison import Comparison
from afcurl.results.identity import Identity
from afcurl.results.pairing import Pairing
from afcurl.results.records import part_of
from afcurl.results.scores import Scores
from afcurl.results.verdict import Verdict


@dataclass(frozen=True)
class Result:
    model: str
    data: str
    scores: Scores
    completions: str  # the name of the attempts behind it, which is equal where they are
    step: int | None = None  # of a run
    trained_on: int = 0  # how many of the problems that run met in training
    base: "Result | None" = None
    comparison: Comparison | None = None  # with `base`
    classical: Classical | None = None  # of a run whose kind has baselines
    identity: Identity | None = None
    departures: str = ""  # from the run's own settings, in words
    verdict: Verdict | None = None  # of a run
    pairing: Pairing | None = None  # with the first model of the same evaluation
    validated_on: int = 0  # how many of the other problems are the run's dev rows
    independent_problems: int | None = None  # what the problems count as, given the questions that repeat

    def brief(self) -> str:
        if self.verdict:
            return f"{self.model}: {' '.join(self.verdict.lines)}"
        score = self.scores.score
        return f"{self.model} on {self.data}, {self.scores.problems:,} problems: {score.name} {score.with_interval}"

    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = {
            "model": self.model,
            "data": self.data,
            **self.scores.record(),
            "completions": self.completions,
        }
        if self.step is not None:
            record |= {"step": self.step, "trained_on": self.trained_on, "departures": self.departures}
            record |= {"validated_on": self.validated_on, "independent_problems": self.independent_problems}
        if self.identity:
            record["identity"] = asdict(self.identity)
        if self.base and self.comparison:
            record |= {"base": self.base.record(), **self.comparison.record()}
        if self.verdict:
            record["conclusion"] = self.verdict.record()
        if self.pairing:
            record["against_first"] = self.pairing.record()
        return record | {"classical": self.classical and self.classical.record()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        base = cls.from_record(record["base"]) if "base" in record else None
        return cls(
            record["model"],
            record["data"],
            Scores.from_record(record),
            record["completions"],
            record.get("step"),
            record.get("trained_on", 0),
            base,
            Comparison.from_record(record) if base else None,
            part_of(record["classical"], Classical) if record.get("classical") else None,
            part_of(record["identity"], Identity) if "identity" in record else None,
            record.get("departures", ""),
            TypeAdapter(Verdict).validate_python(record["conclusion"]) if "conclusion" in record else None,
            TypeAdapter(Pairing).validate_python(record["against_first"]) if "against_first" in record else None,
            record.get("validated_on", 0),
            record.get("independent_problems"),
        )


@dataclass(frozen=True)
class Measurement:
    """A result with the attempts behind it."""

    result: Result
    after: Sequence[Attempt]
    before: Sequence[Attempt]  # the base's; empty if it was left out


def with_bases(results: Sequence[Result]) -> list[Result]:
    """Each run's base before it, unless that base stands in the results already."""
    listed: list[Result] = []
    for result in results:
        base = result.base
        if base and not any(other.completions == base.completions for other in (*results, *listed)):
            # Two runs may ask one base in different ways.
            is_taken = any((other.model, other.data) == (base.model, base.data) for other in (*results, *listed))
            listed.append(replace(base, model=f"{base.model} (asked as {result.model})") if is_taken else base)
        listed.append(result)
    return listed
