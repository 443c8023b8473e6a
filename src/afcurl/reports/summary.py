"""What a run's own validations say of it, in brief, and what to measure it on next."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from afcurl.core.attempts import Attempt
from afcurl.core.types import Table
from afcurl.problems.builtin.tasks import TASKS
from afcurl.results.result import Result
from afcurl.results.survey import Survey, survey_of
from afcurl.results.tables import of_stages
from afcurl.results.validation import ends_of_stages, shipped_since_start, validations_of
from afcurl.runs.folder import RunFolder

_EXAMPLES = 3


@dataclass(frozen=True)
class Summary:
    result: Result | None = None  # the shipped step's validation against the first
    examples: Sequence[tuple[Attempt, Attempt]] = ()  # before and after, each with another gold
    better_step: int | None = None  # an earlier one that validated best
    stages: Table | None = None
    survey: Survey | None = None
    has_learned_dev: bool = False


def summary_of(path: Path) -> Summary:
    run = RunFolder(path)
    if not (validations := validations_of(run)):
        return Summary(survey=survey_of(run))
    shipped, best = shipped_since_start(run, validations), run.best_step()
    stages = of_stages(validations[0], ends, run.is_surveyed) if (ends := ends_of_stages(validations)) else None
    by_gold = {
        pair[0].answer or pair[0].prompt: pair
        for pair in reversed(list(zip(shipped.before, shipped.after, strict=True)))
    }
    better_step = None if run.has_learned_dev or best in (0, shipped.result.step) else best
    return Summary(
        shipped.result, [*by_gold.values()][-_EXAMPLES:], better_step, stages, survey_of(run), run.has_learned_dev
    )


def likely_test_data(path: Path) -> str | None:
    config = RunFolder(path).config()
    task = config.data[0].partition(":")[0]
    return config.test[0] if config.test else task if task in (*TASKS, "gsm8k") else config.dev or None
