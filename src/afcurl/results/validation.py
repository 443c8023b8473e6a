"""A run's validations, and what it gained between two of them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any

from afcurl.core.attempts import Attempt, by_problem
from afcurl.core.config import Config
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem, digest_of
from afcurl.core.weights import settings_digest, weights_digest
from afcurl.results.classical import answers_on_dev, beside_classical
from afcurl.results.comparison import compare
from afcurl.results.identity import grading_digest, problems_digest, settings_that_matter
from afcurl.results.result import Measurement, Result
from afcurl.results.scores import Scores
from afcurl.results.survey import survey_of
from afcurl.runs.folder import RunFolder
from afcurl.tasks.kind import Kind

_BASE_DIGEST = "base_digest"


@dataclass(frozen=True)
class Validation:
    step: int
    scores: Scores
    attempts: Sequence[Attempt]
    stage: str | None = None  # of its step
    base_digest: str | None = None  # of all that the attempts depend on, if they are the untrained model's

    def figures(self) -> dict[str, Any]:
        # The digest comes first, so that a neighbouring run need read only the start of the file.
        digest = {_BASE_DIGEST: self.base_digest} if self.base_digest else {}
        return digest | {"step": self.step, "stage": self.stage, **self.scores.record()}

    def record(self) -> dict[str, Any]:
        return self.figures() | {"completions": [asdict(one) for one in self.attempts]}

    def since(self, start: "Validation", run: RunFolder) -> Measurement:
        """`start` stands for the base."""
        config, attempts = run.config(), by_problem(self.attempts, 1)
        model = config.init or config.model
        comparison = compare(attempts, by_problem(start.attempts, 1), self.scores.kind)
        if survey := survey_of(run):
            comparison = replace(comparison, control_asked=survey.control.way.name)
        classical = beside_classical(attempts, answers_on_dev(run), self.scores.kind)
        base = Result(model, "dev", start.scores, start._name(model))
        result = Result(model, "dev", self.scores, "", self.step, base=base, comparison=comparison, classical=classical)
        return Measurement(result, self.attempts, start.attempts)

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


def base_digest(config: Config, dev: Sequence[Problem], kind: Kind) -> str:
    """Digest all that the untrained model's attempts at the dev problems depend on."""
    model = weights_digest(config.model), settings_digest(config.model)
    grading = version("afcurl"), grading_digest(), kind.of_golds.identity
    return digest_of(grading, model, problems_digest(dev), settings_that_matter(config.in_use(), 1, {}))


def base_attempts_nearby(run: RunFolder, digest: str, dev: Sequence[Problem]) -> list[dict[str, Any]] | None:
    """Return the records of the attempts that a neighbouring run made before its training, if one has this digest."""
    start = json.dumps({_BASE_DIGEST: digest})[:-1].encode()
    for other in run.neighbours():
        with suppress(OSError, ValueError, KeyError, TypeError), (other.path / "validation.jsonl").open("rb") as file:
            if file.read(len(start)) == start:
                attempts = [Attempt(**one) for one in json.loads(start + file.readline())["completions"]]
                if [(one.prompt, one.answer) for one in attempts] == [(one.asked, one.answer) for one in dev]:
                    return [asdict(one) for one in attempts]
    return None


def ends_of_stages(validations: Sequence[Validation]) -> list[Validation]:
    """The last of each stage. Empty unless there are several stages."""
    ends = {validation.stage: validation for validation in validations if validation.stage}
    return list(ends.values()) if len(ends) > 1 else []
