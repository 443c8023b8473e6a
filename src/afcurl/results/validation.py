"""A run's validations, and what it gained between two of them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from afcurl.core.attempts import Attempt, by_problem
from afcurl.core.errors import AfcurlError
from afcurl.results.classical import answers_on_dev, beside_classical
from afcurl.results.comparison import compare
from afcurl.results.result import Measurement, Result
from afcurl.results.scores import Scores
from afcurl.runs.folder import RunFolder


@dataclass(frozen=True)
class Validation:
    step: int
    scores: Scores
    attempts: Sequence[Attempt]
    stage: str | None = None  # of its step

    def figures(self) -> dict[str, Any]:
        return {"step": self.step, "stage": self.stage, **self.scores.record()}

    def record(self) -> dict[str, Any]:
        return self.figures() | {"completions": [asdict(one) for one in self.attempts]}

    def since(self, start: "Validation", run: RunFolder) -> Measurement:
        """`start` stands for the base."""
        model, attempts = run.config().model, by_problem(self.attempts, 1)
        comparison = compare(attempts, by_problem(start.attempts, 1), self.scores.kind)
        classical = beside_classical(attempts, answers_on_dev(run), self.scores.kind)
        base = Result(model, "validation", start.scores, start._name(model))
        result = Result(
            model, "validation", self.scores, "", self.step, base=base, comparison=comparison, classical=classical
        )
        return Measurement(result, self.attempts, start.attempts, is_validation=True)

    def _name(self, model: str) -> str:
        return str(hash((model, repr(self.attempts))))


def validations_of(run: RunFolder) -> list[Validation]:
    try:
        return [
            Validation(
                record["step"],
                Scores.from_record(record),
                [Attempt(**one) for one in record["completions"]],
                record.get("stage"),
            )
            for record in run.validations()
        ]
    except (KeyError, TypeError) as error:
        raise AfcurlError(f"{run.path / 'validation.jsonl'} is damaged: a line of it is no validation.") from error


def ends_of_stages(validations: Sequence[Validation]) -> list[Validation]:
    """The last of each stage. Empty unless there are several stages."""
    ends = {validation.stage: validation for validation in validations if validation.stage}
    return list(ends.values()) if len(ends) > 1 else []


def shipped_since_start(run: RunFolder, validations: Sequence[Validation]) -> Measurement:
    better = run.better_step()
    return next((one for one in validations if one.step == better), validations[-1]).since(validations[0], run)
