"""A model's three accuracies on a set of problems."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from afcurl.finishing import forced
from afcurl.progress import Progress
from afcurl.solver import Solver
from afcurl.stats import wilson_interval
from afcurl.types import Completion, Problem, derive_seed

_PER_ROUND = 256  # bounds the tokens held at once


@dataclass(frozen=True)
class Attempt:
    problem: Problem
    text: str
    tokens: int
    finished: bool
    extracted: str | None
    correct: bool
    lenient: bool
    forced: bool


def attempt(solver: Solver, problems: Sequence[Problem], k: int, progress: Progress, label: str) -> list[Attempt]:
    """`k` attempts at each problem, in order. A problem's random streams are the same for every model."""
    cases = [
        (problem, derive_seed(solver.config.seed, "eval", problem.prompt, n)) for problem in problems for n in range(k)
    ]
    progress.begin(label, len(cases))
    attempts: list[Attempt] = []
    for start in range(0, len(cases), _PER_ROUND):
        attempts += _round(solver, *zip(*cases[start : start + _PER_ROUND], strict=True), progress, label)  # type: ignore[call-arg, arg-type]
    return attempts


def summarise(attempts: Sequence[Attempt], k: int) -> dict[str, Any]:
    accuracy, problems = fmean(one.correct for one in attempts), len(attempts) // k
    # Attempts at one problem are not independent, so the interval counts problems.
    low, high = wilson_interval(accuracy, problems)
    return {
        "problems": problems,
        "k": k,
        "accuracy": accuracy,
        "accuracy_low": low,
        "accuracy_high": high,
        "lenient_accuracy": fmean(one.lenient for one in attempts),
        "forced_accuracy": fmean(one.forced for one in attempts),
        "guess_accuracy": max(Counter(one.problem.answer for one in attempts).values()) / len(attempts),
        "boxed_rate": fmean(one.extracted is not None for one in attempts),
        "finished_rate": fmean(one.finished for one in attempts),
        "mean_chars": fmean(len(one.text) for one in attempts),
        "mean_tokens": fmean(one.tokens for one in attempts),
    }


def _round(
    solver: Solver, problems: Sequence[Problem], seeds: Sequence[int], progress: Progress, label: str
) -> list[Attempt]:
    attempts: dict[int, Attempt] = {}
    unmarked: dict[int, tuple[Problem, Completion]] = {}
    for index, completion, grade in solver.graded(problems, seeds):
        problem, text = problems[index], completion.text
        lenient = grade.correct if grade.boxed else solver.task.is_right_unmarked(problem, text)
        attempts[index] = Attempt(
            problem,
            text,
            len(completion.tokens),
            completion.finished,
            grade.extracted,
            grade.correct,
            lenient,
            grade.correct,
        )
        if not grade.boxed:
            unmarked[index] = problem, completion
        progress.advance(label)
    for index, answer in zip(unmarked, forced(solver, list(unmarked.values())), strict=True):
        if answer is not None:
            right = solver.task.is_right(problems[index], answer, attempts[index].text)
            attempts[index] = replace(attempts[index], forced=right)
    return [attempts[index] for index in range(len(problems))]
