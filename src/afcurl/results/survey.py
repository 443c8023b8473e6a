"""What the untrained model can do within a run's budget, in each way of asking it. The best way is the control."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Self

from pydantic import TypeAdapter, ValidationError

from afcurl.core.attempts import Attempt
from afcurl.core.config import Config
from afcurl.core.errors import AfcurlError
from afcurl.core.files import write_whole
from afcurl.core.types import Table, digest_of
from afcurl.results.identity import adapter_digest
from afcurl.results.store import Store
from afcurl.runs.folder import RunFolder


@dataclass(frozen=True)
class Way:
    """A way of asking a model."""

    name: str
    system: str
    template_args: Mapping[str, bool | int | float | str]
    max_new_tokens: int

    def applied_to(self, config: Config) -> Config:
        prompt = config.prompt.model_copy(update={"system": self.system, "template_args": dict(self.template_args)})
        sampling = config.sampling.model_copy(update={"max_new_tokens": self.max_new_tokens})
        return config.model_copy(update={"prompt": prompt, "sampling": sampling})


@dataclass(frozen=True)
class Finding:
    """What the untrained model scored in one way, on the first dev problems."""

    way: Way
    problems: int
    accuracy: float
    forgiven_accuracy: float
    finished_rate: float
    mean_tokens: float

    @classmethod
    def of(cls, way: Way, attempts: Sequence[Attempt]) -> Self:
        return cls(
            way,
            problems=len(attempts),
            accuracy=fmean(attempt.correct for attempt in attempts),
            forgiven_accuracy=fmean(forgiven(attempts)),
            finished_rate=fmean(attempt.finished for attempt in attempts),
            mean_tokens=fmean(attempt.tokens for attempt in attempts),
        )


@dataclass(frozen=True)
class Survey:
    """Stored as JSON under these names."""

    within_budget: Sequence[Finding]  # with the control first
    unlimited: Finding

    @property
    def control(self) -> Finding:
        return self.within_budget[0]

    def table(self) -> Table:
        header = ["Asked", "Limit", "Dev problems", "Accuracy", "Format forgiven", "Finished", "Tokens"]
        rows = [
            [
                finding.way.name + (" (the control)" if finding is self.control else ""),
                f"{finding.way.max_new_tokens:,}",
                f"{finding.problems:,}",
                f"{finding.accuracy:.1%}",
                f"{finding.forgiven_accuracy:.1%}",
                f"{finding.finished_rate:.1%}",
                f"{finding.mean_tokens:.1f}",
            ]
            for finding in (*self.within_budget, self.unlimited)
        ]
        return Table("What the untrained model can do", header, rows)

    def save(self, run: RunFolder) -> None:
        write_whole(run.survey, json.dumps(asdict(self), indent=1) + "\n")


def survey_of(run: RunFolder) -> Survey | None:
    if not run.is_surveyed:
        return None
    try:
        return TypeAdapter(Survey).validate_json(run.survey.read_bytes())
    except ValidationError as error:
        raise AfcurlError(f"{run.survey} is damaged. Restore it from a copy, or remove it.") from error


def surveyed_attempts(run: RunFolder, base_digest: str, adapter: Mapping[str, bytes]) -> Store:
    """Return the saved attempts of one way. A neighbouring run may have made them."""
    name = f"{digest_of(base_digest, adapter_digest(adapter))[:24]}.jsonl"
    return Store(run.survey.parent, name, [neighbour.survey.parent for neighbour in run.neighbours()])


def forgiven(attempts: Sequence[Attempt]) -> list[bool]:
    """Return which attempts are right, under whichever reading of unmarked answers scores more."""
    lenient = [attempt.lenient for attempt in attempts]
    forced = [attempt.forced for attempt in attempts]
    return max(lenient, forced, key=sum)
