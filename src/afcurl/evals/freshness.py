"""How far a test set's problems are new to a run, and to each other."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from afcurl.core.types import Problem, question_key
from afcurl.results.result import Result
from afcurl.runs.folder import RunFolder

log = logging.getLogger(__name__)


def with_freshness(result: Result, run: RunFolder, problems: Sequence[Problem]) -> Result:
    """Count the problems that the run, or the one that it began from, has met, and those that repeat each other."""
    holds_readings = run.task().reader.holds_readings
    if holds_readings and _mostly_recur(run.rows("training")):  # Readings that recur are new observations.
        return result
    met = [record.get("made_from", record["prompt"]) for record in run.records("rollouts")]
    trained = {question_key(question) for question in met} | _questions(run.rows("init/training"))
    validated = _questions(run.rows("dev")) - trained
    counts = Counter(question_key(problem.asked) for problem in problems)
    if trained_on := sum(counts[question] for question in trained):
        log.warning("%s was trained on %d of the problems in %s.", result.model, trained_on, result.data)
    # This is Kish's effective sample size, as the repeats of a question all get one answer.
    independent = len(problems) ** 2 / sum(count**2 for count in counts.values())
    return replace(
        result,
        trained_on=trained_on,
        validated_on=sum(counts[question] for question in validated),
        independent_problems=None if holds_readings else round(independent),
    )


def _questions(problems: Sequence[Problem]) -> set[str]:
    return {question_key(problem.asked) for problem in problems}


def _mostly_recur(problems: Sequence[Problem]) -> bool:
    return 2 * len({problem.asked for problem in problems}) <= len(problems)
