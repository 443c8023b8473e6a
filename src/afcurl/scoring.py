"""Sampling and grading the attempts from which a model's scores come."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain

from afcurl.distributed import ALONE, Group
from afcurl.finishing import forced
from afcurl.progress import Progress
from afcurl.results.attempts import Attempt, attempt_of, budgets
from afcurl.solver import Solver
from afcurl.tasks.regions import is_thinking
from afcurl.types import Completion, Grade, Problem, attempt_seed

_SLOT_FILLS_PER_ROUND = 4  # an unmarked completion waits for its forced answer until the round ends


def attempt(
    solver: Solver,
    problems: Sequence[Problem],
    k: int,
    progress: Progress,
    label: str,
    done: Container[int] = (),
    group: Group = ALONE,
) -> Iterator[tuple[int, Attempt]]:
    """`k` attempts at each problem, with their numbers."""
    numbers = [number for number in range(k * len(problems)) if number not in done]
    progress.begin(label, k * len(problems), k * len(problems) - len(numbers))
    size = _SLOT_FILLS_PER_ROUND * sum(group.gather(solver.plan.slots))
    for start in range(0, len(numbers), size):
        own = {number: problems[number // k] for number in group.own(numbers[start : start + size])}
        made = []
        for number, one in _round(solver, own, k, progress, label):
            made.append((number, asdict(one)))
            yield number, one
        for number, fields in chain.from_iterable(group.gather(made)):
            if number not in own:
                progress.advance(label)
                yield number, Attempt(**fields)


def _round(
    solver: Solver, problems: Mapping[int, Problem], k: int, progress: Progress, label: str
) -> Iterator[tuple[int, Attempt]]:
    numbers, task = list(problems), solver.task
    seeds = [attempt_seed(solver.config.seed, problems[number], number % k) for number in numbers]
    unmarked: dict[int, tuple[Completion, Attempt]] = {}
    for index, completion, grade in solver.graded(list(problems.values()), seeds):
        one = _attempt(solver, problems[numbers[index]], completion, grade)
        if grade.boxed:
            yield numbers[index], one
        else:
            unmarked[numbers[index]] = completion, one
        progress.advance(label)
    answers = forced(solver, [(problems[number], completion) for number, (completion, _) in unmarked.items()])
    for (number, (_, one)), answer in zip(unmarked.items(), answers, strict=True):
        right = answer is not None and task.is_right(problems[number], answer, one.completion)
        yield number, replace(one, forced=right)


def _attempt(solver: Solver, problem: Problem, completion: Completion, grade: Grade) -> Attempt:
    thinks = is_thinking(solver.chat.decode(completion.prompt) + completion.text)
    within = _correct_within(solver, problem, completion, grade)
    return attempt_of(solver.task, problem, completion, grade, len(completion.tokens), thinks, within)


def _correct_within(solver: Solver, problem: Problem, completion: Completion, grade: Grade) -> list[int]:
    """A smaller budget would have sampled the same tokens, and stopped. The same answers are graded once."""

    def answers(of: Completion) -> tuple[object, ...]:
        return tuple(span for span in solver.task.spans(problem, of) if span.answer is not None)

    verdicts, within = {answers(completion): grade.correct}, []
    for budget in budgets(solver.config.sampling.max_new_tokens):
        cut = completion
        if budget < len(completion.tokens):
            cut = Completion(solver.chat.decode(completion.tokens[:budget]), finished=False)
        if (given := answers(cut)) not in verdicts:
            verdicts[given] = solver.task.grade(problem, cut).correct
        if verdicts[given]:
            within.append(budget)
    return within
