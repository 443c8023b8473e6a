"""What `train` shows of a run when it ends, and what to measure it on next."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from afcurl.core.attempts import Attempt
from afcurl.core.types import Table
from afcurl.problems.builtin.tasks import TASKS
from afcurl.results.result import Measurement, Result
from afcurl.results.standing import on_dev, verdicts_of
from afcurl.results.survey import Survey, survey_of
from afcurl.results.tables import of_stages
from afcurl.results.validation import ends_of_stages, validations_of
from afcurl.results.verdict import Verdict
from afcurl.runs.choosing import best_step, has_learned_dev
from afcurl.runs.folder import RunFolder

_EXAMPLES = 3


@dataclass(frozen=True)
class Summary:
    verdicts: Sequence[Verdict]
    survey: Survey | None
    result: Result | None = None  # the shipped step's validation against the first
    examples: Sequence[tuple[Attempt, Attempt]] = ()  # before and after, each with another gold
    better_step: int | None = None  # an earlier one that validated best
    stages: Table | None = None
    has_learned_dev: bool = False


def summary_of(path: Path) -> Summary:
    run = RunFolder(path)
    if not (dev := on_dev(run)):
        return Summary(verdicts_of(run), survey_of(run))
    validations, best = validations_of(run), best_step(run)
    ends = ends_of_stages(validations)
    return Summary(
        verdicts=verdicts_of(run),
        survey=survey_of(run),
        result=dev.result,
        examples=_examples(dev),
        better_step=None if has_learned_dev(run) or best in (0, dev.result.step) else best,
        stages=of_stages(validations[0], ends, run.is_surveyed) if ends else None,
        has_learned_dev=has_learned_dev(run),
    )


def likely_test_data(path: Path) -> str | None:
    config = RunFolder(path).config()
    task = config.data[0].partition(":")[0]
    return config.test[0] if config.test else task if task in (*TASKS, "gsm8k") else None


def _examples(dev: Measurement) -> list[tuple[Attempt, Attempt]]:
    by_gold: dict[str, tuple[Attempt, Attempt]] = {}
    for before, after in zip(dev.before, dev.after, strict=True):
        by_gold.setdefault(after.answer or after.prompt, (before, after))
    return [*by_gold.values()][:_EXAMPLES]
