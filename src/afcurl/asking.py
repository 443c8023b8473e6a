"""Putting questions to a trained model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

from afcurl.config import override
from afcurl.errors import AfcurlError
from afcurl.runs import RunFolder, settings_for
from afcurl.tasks.task import Task
from afcurl.types import ADAPTER_FILES, Problem, attempt_seed

if TYPE_CHECKING:
    from afcurl.solver import Solver

OnText = Callable[[str], object]


@dataclass(frozen=True)
class Reply:
    question: str
    completion: str
    extracted: str | None  # the marked answer, if there is one
    finished: bool  # it was not cut off


@overload
def ask(  # type: ignore[overload-overlap]
    run: str | PathLike[str],
    question: str,
    *,
    checkpoint: str | int = ...,
    max_new_tokens: int | None = ...,
    settings: Mapping[str, Any] | None = ...,
    on_text: OnText | None = ...,
) -> Reply: ...


@overload
def ask(
    run: str | PathLike[str],
    question: Iterable[str],
    *,
    checkpoint: str | int = ...,
    max_new_tokens: int | None = ...,
    settings: Mapping[str, Any] | None = ...,
    on_text: OnText | None = ...,
) -> Iterator[Reply]: ...


def ask(
    run: str | PathLike[str],
    question: str | Iterable[str],
    *,
    checkpoint: str | int = "last",
    max_new_tokens: int | None = None,
    settings: Mapping[str, Any] | None = None,
    on_text: OnText | None = None,
) -> Reply | Iterator[Reply]:
    """The reply to one question, or an iterator of the replies to several, for which the model is loaded once.

    The prompt and the sampling are the run's. `on_text` is given each piece of a completion as it is written.
    """
    folder = RunFolder.named(run)
    config, (source, _) = settings_for(folder, None, max_new_tokens, settings), folder.chosen(checkpoint)
    if isinstance(question, str):
        _check(question)
    if config.grader.function:  # nothing is graded, so the user's grader need not exist any more
        config = override(config, {"grader.function": "", "grader.kind": "auto"})
    task, labels = Task(config), tuple(folder.labels())
    adapter = {name: (source / name).read_bytes() for name in ADAPTER_FILES}
    from afcurl.planning import Work  # after the checks, as these import torch
    from afcurl.solver import Solver, chat_for, plan_for

    chat, work = chat_for(config, task), Work(1, config.prompt.max_tokens + config.sampling.max_new_tokens, False)
    solver = Solver(config, task, chat, plan_for(config, work), adapter)
    if isinstance(question, str):
        return _reply(solver, question, labels, on_text)
    return (_reply(solver, one, labels, on_text) for one in question)


def _check(question: str) -> None:
    if not question.strip():
        raise AfcurlError("The question is empty.")
    if any("\ud800" <= character <= "\udfff" for character in question):
        raise AfcurlError("The question is not UTF-8 text.")


def _reply(solver: "Solver", question: str, labels: tuple[str, ...], on_text: OnText | None) -> Reply:
    _check(question)
    problem, shown = Problem(question.strip(), "", labels, "the question"), 0

    def show(text: str) -> None:
        nonlocal shown
        if on_text and len(text) > shown:
            on_text(text[shown:])
            shown = len(text)

    def goes_on(text: str) -> bool:
        show(text.rstrip("\ufffd"))  # the first bytes of a character wait for the rest
        return False

    request = solver.request(problem, attempt_seed(solver.config.seed, problem, 0))
    ((_, completion),) = solver.sample([replace(request, until=goes_on)])
    show(completion.text)
    extracted = solver.task.extract(problem, solver.with_tail(completion))
    return Reply(problem.prompt, completion.text, extracted, completion.finished)
