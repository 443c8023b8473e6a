"""A run beside the cheaper models that its kind of task fits on the same rows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from afcurl.core.attempts import ByProblem, golds_of
from afcurl.core.errors import AfcurlError
from afcurl.core.files import write_whole
from afcurl.core.types import Problem
from afcurl.core.waits import waiting
from afcurl.runs.folder import RunFolder
from afcurl.tasks.kind import Kind

Answers = Mapping[str, Sequence[str]]  # to some problems, by the name of the model that gave them

_ON_DEV = "classical.json"


@dataclass(frozen=True)
class Classical:
    """The best of the classical models on these problems. Stored as JSON under these names, with its scores."""

    name: str
    lead: float  # of the run over it, in the main score
    lead_low: float
    lead_high: float
    as_good: bool
    models: Mapping[str, Mapping[str, float]]  # the accuracy of each, and then its main score

    def main_scores(self) -> dict[str, float]:
        return {name: list(scores.values())[-1] for name, scores in self.models.items()}

    def record(self) -> dict[str, Any]:
        return asdict(self) | dict(self.models[self.name])


def keep_answers_on_dev(run: RunFolder, kind: Kind, dev: Sequence[Problem]) -> None:
    if dev and not (run.path / _ON_DEV).exists() and (answers := classical_answers(run, kind, dev)):
        write_whole(run.path / _ON_DEV, json.dumps(answers) + "\n")


def answers_on_dev(run: RunFolder) -> Answers:
    try:
        return dict(json.loads(path.read_bytes())) if (path := run.path / _ON_DEV).exists() else {}
    except (ValueError, TypeError) as error:
        raise AfcurlError(f"{path} is damaged. Remove it.") from error


@waiting("Fitting the classical models")
def classical_answers(run: RunFolder, kind: Kind, asked: Sequence[Problem]) -> Answers:
    """Fit the baselines on the run's training rows, unless these problems are of another task."""
    train = run.rows("training")
    return kind.of_golds.baselines(train, asked) if kind.of_golds.is_related(train, asked) else {}


def beside_classical(attempts: ByProblem, answers: Answers, kind: Kind) -> Classical | None:
    if not answers:
        return None
    kind, golds = kind.of_golds, golds_of(attempts)
    key = kind.main_score(attempts).key
    credits, models = {}, {}
    for name, own in answers.items():
        pairs = list(zip(own, golds, strict=True))
        credits[name] = [kind.answer_credit(answer, gold) for answer, gold in pairs]
        accuracy = fmean(credit == 1 for credit in credits[name])
        models[name] = {"accuracy": accuracy, key: fmean(credits[name], kind.weights(golds))}
    best = max(models, key=lambda name: models[name][key])
    lead = kind.change(kind.credits(attempts), credits[best], attempts)
    return Classical(best, *lead, lead.low <= 0, models)
