"""Measuring a model: sample, grade, and force an answer from each completion that marks none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import NamedTuple

from afcurl.core.attempts import Attempt, budgets
from afcurl.core.distributed import ALONE, Group
from afcurl.core.types import Completion, Grade, Problem, attempt_seed
from afcurl.grading.thoughts import find_thoughts
from afcurl.progress import Progress
from afcurl.rollout.sampler import Sampler, graded


class Assignment(NamedTuple):
    """`k` attempts at each problem. They are numbered in that order, and those in `done` are already saved."""

    label: str
    problems: Sequence[Problem]
    seed: int
    k: int = 1
    done: Sequence[int] = ()

    def problem(self, number: int) -> Problem:
        return self.problems[number // self.k]


def attempt(
    sampler: Sampler, work: Assignment, progress: Progress, group: Group = ALONE
) -> Iterator[tuple[int, Attempt]]:
    """Yield each attempt with its number. Every process makes its share, and yields those of all."""
    total = work.k * len(work.problems)
    numbers = sorted(set(range(total)) - set(work.done))
    progress.begin(work.label, total, total - len(numbers))
    # Rows that ask the same question would get the same completion, so they share one.
    by_question = defaultdict(list)
    for number in numbers:
        by_question[work.problem(number).question, number % work.k].append(number)
    questions, size = list(by_question.values()), sum(group.gather(sampler.round_size))
    for start in range(0, len(questions), size):
        made = {}
        with sampler.keeping():
            for number, one in _round(sampler, group.own(questions[start : start + size]), work, progress):
                made[number] = asdict(one)
                yield number, one
        for number, fields in chain.from_iterable(group.gather(list(made.items()))):
            if number not in made:
                progress.advance(work.label)
                yield number, Attempt(**fields)


def attempts_in_order(sampler: Sampler, work: Assignment, progress: Progress, group: Group = ALONE) -> list[Attempt]:
    numbered = dict(attempt(sampler, work, progress, group))
    return [numbered[number] for number in sorted(numbered)]


def _round(
    sampler: Sampler, questions: Sequence[Sequence[int]], work: Assignment, progress: Progress
) -> Iterator[tuple[int, Attempt]]:
    """Each of `questions` holds the numbers of the attempts that share a completion."""
    judge, asked = sampler.judge, [work.problem(numbers[0]) for numbers in questions]
    seeds = [attempt_seed(work.seed, work.problem(numbers[0]), numbers[0] % work.k) for numbers in questions]
    unmarked: list[tuple[Problem, Completion]] = []
    waiting: list[dict[int, Attempt]] = []
    for index, completion, grade in graded(sampler, asked, seeds):
        by_gold = {asked[index]: _unforced(sampler, asked[index], completion, grade)}
        attempts = {}
        for number in questions[index]:
            if (problem := work.problem(number)) not in by_gold:
                by_gold[problem] = _unforced(sampler, problem, completion, judge.grade(problem, completion))
            attempts[number] = by_gold[problem]
            progress.advance(work.label)
        if grade.boxed or not asked[index].answer:
            yield from attempts.items()
        else:
            unmarked.append((asked[index], completion))
            waiting.append(attempts)
    for index, answer in sampler.force(unmarked):
        for number, one in waiting[index].items():
            is_right = judge.is_right(work.problem(number), answer, one.completion)
            yield number, replace(one, forced=is_right, forced_answer=answer)


def _unforced(sampler: Sampler, problem: Problem, completion: Completion, grade: Grade) -> Attempt:
    judge, text = sampler.judge, completion.text
    unmarked = None if grade.boxed or not problem.answer else judge.read_unmarked(problem, text)
    return Attempt(
        problem.asked,
        problem.answer,
        text,
        completion.length,
        completion.finished,
        grade.extracted,
        grade.correct,
        lenient=grade.correct or judge.is_right(problem, unmarked, text),
        forced=grade.correct,
        think_chars=sum(map(len, find_thoughts(completion))),
        regions=[[span.start, span.end] for span in judge.spans(problem, completion)],
        correct_within=_correct_within(sampler, problem, completion, grade),
        lenient_answer=unmarked,
    )


def _correct_within(sampler: Sampler, problem: Problem, completion: Completion, grade: Grade) -> list[int]:
    """A smaller budget would have sampled the same tokens, and stopped. The same answers are graded once."""

    def answers(of: Completion) -> tuple[object, ...]:
        return tuple(span for span in sampler.judge.spans(problem, of) if span.answer is not None)

    verdicts, within = {answers(completion): grade.correct}, []
    for budget in budgets(sampler.sampling.max_new_tokens):
        cut = sampler.cut(completion, budget) if budget < completion.length else completion
        if cut is None:
            continue
        if (given := answers(cut)) not in verdicts:
            verdicts[given] = sampler.judge.grade(problem, cut).correct
        if verdicts[given]:
            within.append(budget)
    return within
