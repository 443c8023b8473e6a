"""Measuring a model: sample, grade, and force an answer from each completion that marks none."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import NamedTuple

from afcurl.core.distributed import ALONE, Group
from afcurl.core.types import Completion, Grade, Problem, attempt_seed
from afcurl.grading.thoughts import find_thoughts
from afcurl.progress import Progress
from afcurl.results.attempts import Attempt, budgets
from afcurl.rollout.sampler import Sampler, graded


class Assignment(NamedTuple):
    """`k` attempts at each problem. They are numbered in that order, and those in `done` are already saved."""

    label: str
    problems: Sequence[Problem]
    seed: int
    k: int = 1
    done: Sequence[int] = ()


def attempt(
    sampler: Sampler, work: Assignment, progress: Progress, group: Group = ALONE
) -> Iterator[tuple[int, Attempt]]:
    """Each with its number. Every process makes its share, and yields those of all."""
    total = work.k * len(work.problems)
    numbers = sorted(set(range(total)) - set(work.done))
    progress.begin(work.label, total, total - len(numbers))
    size = sum(group.gather(sampler.round_size))
    for start in range(0, len(numbers), size):
        own = {number: work.problems[number // work.k] for number in group.own(numbers[start : start + size])}
        made = []
        with sampler.keeping():
            for number, one in _round(sampler, own, work, progress):
                made.append((number, asdict(one)))
                yield number, one
        for number, fields in chain.from_iterable(group.gather(made)):
            if number not in own:
                progress.advance(work.label)
                yield number, Attempt(**fields)


def attempts_in_order(sampler: Sampler, work: Assignment, progress: Progress, group: Group = ALONE) -> list[Attempt]:
    numbered = dict(attempt(sampler, work, progress, group))
    return [numbered[number] for number in sorted(numbered)]


def _round(
    sampler: Sampler, problems: Mapping[int, Problem], work: Assignment, progress: Progress
) -> Iterator[tuple[int, Attempt]]:
    numbers = list(problems)
    seeds = [attempt_seed(work.seed, problems[number], number % work.k) for number in numbers]
    unmarked: list[tuple[int, Completion, Attempt]] = []
    for index, completion, grade in graded(sampler, list(problems.values()), seeds):
        one = _unforced(sampler, problems[numbers[index]], completion, grade)
        if grade.boxed or not one.answer:
            yield numbers[index], one
        else:
            unmarked.append((numbers[index], completion, one))
        progress.advance(work.label)
    for index, answer in sampler.force([(problems[number], completion) for number, completion, _ in unmarked]):
        number, completion, one = unmarked[index]
        right = answer is not None and sampler.task.is_right(problems[number], answer, completion.text)
        yield number, replace(one, forced=right)


def _unforced(sampler: Sampler, problem: Problem, completion: Completion, grade: Grade) -> Attempt:
    task, text = sampler.task, completion.text
    return Attempt(
        problem.asked,
        problem.answer,
        text,
        completion.length,
        completion.finished,
        grade.extracted,
        grade.correct,
        lenient=grade.correct if grade.boxed else task.is_right_unmarked(problem, text),
        forced=grade.correct,
        think_chars=sum(map(len, find_thoughts(completion))),
        regions=[[span.start, span.end] for span in task.spans(problem, completion)],
        correct_within=_correct_within(sampler, problem, completion, grade),
    )


def _correct_within(sampler: Sampler, problem: Problem, completion: Completion, grade: Grade) -> list[int]:
    """A smaller budget would have sampled the same tokens, and stopped. The same answers are graded once."""

    def answers(of: Completion) -> tuple[object, ...]:
        return tuple(span for span in sampler.task.spans(problem, of) if span.answer is not None)

    verdicts, within = {answers(completion): grade.correct}, []
    for budget in budgets(sampler.sampling.max_new_tokens):
        cut = sampler.cut(completion, budget) if budget < completion.length else completion
        if cut is None:
            continue
        if (given := answers(cut)) not in verdicts:
            verdicts[given] = sampler.task.grade(problem, cut).correct
        if verdicts[given]:
            within.append(budget)
    return within
