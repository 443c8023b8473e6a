"""What training and evaluation ask of a model, wherever it runs."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from afcurl.core.config.schema import Sampling
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion, Grade, Problem
from afcurl.grading.judge import Judge


class Sampler(Protocol):
    judge: Judge
    sampling: Sampling

    @property
    def round_size(self) -> int:
        """How many problems to give it at a time. An unmarked completion is forced when its round ends."""

    def sample(self, problems: Sequence[Problem], seeds: Sequence[int]) -> Iterator[tuple[int, Completion]]:
        """One completion for each problem, as each ends, with its problem's index."""

    def force(self, cases: Sequence[tuple[Problem, Completion]]) -> Iterable[tuple[int, str | None]]:
        """The answer that each completion gives once it is made to give one, with its index."""

    def keeping(self) -> AbstractContextManager[None]:
        """A block in which a completion is finished from its cache, if that still holds it."""
        return nullcontext()

    def cut(self, completion: Completion, tokens: int) -> Completion | None:
        """What a budget of so many tokens would have left of a longer completion, if that can be known."""


def graded(
    sampler: Sampler, problems: Sequence[Problem], seeds: Sequence[int]
) -> Iterator[tuple[int, Completion, Grade]]:
    """A completion is graded while the others are still being sampled."""
    judge = sampler.judge
    if judge.runs_user_code:  # which may need the main thread, as signals do
        for index, completion in sampler.sample(problems, seeds):
            yield index, completion, judge.grade(problems[index], completion)
        return
    grader = ThreadPoolExecutor(1)
    pending: list[tuple[int, Completion, Future[Grade]]] = []

    def ready(wait: bool) -> Iterator[tuple[int, Completion, Grade]]:
        while pending and (wait or pending[0][2].done()):
            index, completion, grade = pending.pop(0)
            yield index, completion, grade.result()

    try:
        for index, completion in sampler.sample(problems, seeds):
            pending.append((index, completion, grader.submit(judge.grade, problems[index], completion)))
            yield from ready(wait=False)
        yield from ready(wait=True)
    except AfcurlError:
        yield from ready(wait=True)  # so that what was sampled before a server failed is saved
        raise
    finally:
        grader.shutdown(cancel_futures=True)
