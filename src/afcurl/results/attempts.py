"""A model's attempts at a set of problems, and their scores."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from afcurl.stats import pass_at, wilson_interval
from afcurl.tasks.task import Task
from afcurl.types import Completion, Grade, Problem


@dataclass(frozen=True)
class Attempt:
    """Stored as JSON under these names."""

    prompt: str
    answer: str
    completion: str
    tokens: int
    finished: bool
    extracted: str | None
    correct: bool
    lenient: bool
    forced: bool
    think_chars: int = 0
    regions: Sequence[Sequence[int]] = ()  # the start and end of each marked answer, in characters
    correct_within: Sequence[int] = ()  # the budgets at which it would have been correct, had it been cut off

    @property
    def boxed(self) -> bool:
        return self.extracted is not None


ByProblem = Sequence[Sequence[Attempt]]


class Part(NamedTuple):
    """A data set to attempt, with the numbers of the attempts that are already saved."""

    label: str
    problems: Sequence[Problem]
    done: Sequence[int]


def attempt_of(
    task: Task, problem: Problem, completion: Completion, grade: Grade, tokens: int, thinks: bool, within: Sequence[int]
) -> Attempt:
    """Before any forced answer. `thinks` says that thinking was left open."""
    text = completion.text
    thought, closed, _ = text.partition("</think>")
    return Attempt(
        problem.prompt,
        problem.answer,
        text,
        tokens,
        completion.finished,
        grade.extracted,
        grade.correct,
        lenient=grade.correct if grade.boxed else task.is_right_unmarked(problem, text),
        forced=grade.correct,
        think_chars=len(thought) if closed or thinks else 0,
        regions=[[span.start, span.end] for span in task.spans(problem, completion)],
        correct_within=within,
    )


def by_problem(attempts: Sequence[Attempt], k: int) -> ByProblem:
    return [attempts[start : start + k] for start in range(0, len(attempts), k)]


def shares(problems: ByProblem, measure: str) -> list[float]:
    return [fmean(getattr(one, measure) for one in attempts) for attempts in problems]


def budgets(cap: int) -> list[int]:
    return sorted({max(1, cap * part // 32) for part in (1, 2, *range(4, 33, 4))})


def guess_accuracy(problems: ByProblem) -> float:
    """The score of always giving the commonest answer."""
    return max(Counter(attempts[0].answer for attempts in problems).values()) / len(problems)


def summarise(attempts: Sequence[Attempt], k: int, cap: int) -> dict[str, Any]:
    problems, accuracy = by_problem(attempts, k), fmean(one.correct for one in attempts)
    low, high = wilson_interval(accuracy, len(problems))
    rights = [sum(one.correct for one in own) for own in problems]
    sizes = [*(2**power for power in range((k - 1).bit_length())), k]
    passes = {str(size): fmean(pass_at(size, right, k) for right in rights) for size in sizes}
    pass_low, pass_high = wilson_interval(passes[str(k)], len(problems))
    # The paper's Table A2 credits unmarked answers.
    right, wrong = [one for one in attempts if one.lenient], [one for one in attempts if not one.lenient]
    return {
        "problems": len(problems),
        "k": k,
        "max_new_tokens": cap,
        "accuracy": accuracy,
        "accuracy_low": low,
        "accuracy_high": high,
        "pass_at_k": passes[str(k)],
        "pass_at_k_low": pass_low,
        "pass_at_k_high": pass_high,
        "lenient_accuracy": len(right) / len(attempts),
        "forced_accuracy": fmean(one.forced for one in attempts),
        "guess_accuracy": guess_accuracy(problems),
        "boxed_rate": fmean(one.boxed for one in attempts),
        "finished_rate": fmean(one.finished for one in attempts),
        "mean_chars": fmean(len(one.completion) for one in attempts),
        "mean_tokens": fmean(one.tokens for one in attempts),
        "mean_think_chars": fmean(one.think_chars for one in attempts),
        "samples": len(attempts),
        "lenient_correct": len(right),
        "boxed_rate_correct": _mean(right, lambda one: one.boxed),
        "boxed_rate_incorrect": _mean(wrong, lambda one: one.boxed),
        "mean_chars_correct": _mean(right, lambda one: len(one.completion)),
        "mean_chars_incorrect": _mean(wrong, lambda one: len(one.completion)),
        "pass_at": passes,
        "accuracy_by_budget": {str(b): fmean(b in one.correct_within for one in attempts) for b in budgets(cap)},
    }


def _mean(attempts: Iterable[Attempt], measure: Callable[[Attempt], float]) -> float | None:
    return fmean(values) if (values := [measure(one) for one in attempts]) else None
