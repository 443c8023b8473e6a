"""Putting questions to a trained model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

from afcurl.api.calling import verb
from afcurl.core.config import override_for_use, with_options
from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError, BadRow
from afcurl.core.types import Problem
from afcurl.evals.using import open_decider, read_questions
from afcurl.problems.calls import tools_in
from afcurl.problems.formats.in_memory import InMemory
from afcurl.runs.choosing import adapter_at
from afcurl.runs.folder import RunFolder
from afcurl.tasks.task import Task

if TYPE_CHECKING:
    from afcurl.rollout.deciding import Decider

Question = str | Problem | Mapping[str, Any]  # the last is a row like those of training
OnText = Callable[[str], object]


@dataclass(frozen=True)
class Reply:
    question: str
    completion: str
    extracted: str | None  # the marked answer, if there is one
    finished: bool  # it was not cut off
    confidence: float | None = None  # in that answer, from 0 to 1


@overload
def ask(  # type: ignore[overload-overlap]
    run: str | PathLike[str],
    question: Question,
    *,
    checkpoint: str | int = ...,
    max_new_tokens: int | None = ...,
    settings: Mapping[str, Any] | None = ...,
    on_text: OnText | None = ...,
) -> Reply: ...


@overload
def ask(
    run: str | PathLike[str],
    question: Iterable[Question],
    *,
    checkpoint: str | int = ...,
    max_new_tokens: int | None = ...,
    settings: Mapping[str, Any] | None = ...,
    on_text: OnText | None = ...,
) -> Iterator[Reply]: ...


@verb
def ask(
    run: str | PathLike[str],
    question: Question | Iterable[Question],
    *,
    checkpoint: str | int = "auto",
    max_new_tokens: int | None = None,
    settings: Mapping[str, Any] | None = None,
    on_text: OnText | None = None,
) -> Reply | Iterator[Reply]:
    """The reply to one question, or an iterator of the replies to several, for which the model is loaded once.

    The prompt and the sampling are the run's. `on_text` is given each piece of a completion as it is written.
    """
    folder = RunFolder.named(run)
    if isinstance(question, str):
        _check(question)
    is_one = isinstance(question, str | Problem | Mapping)
    given: Any = [question] if is_one else question
    if hasattr(given, "columns") or hasattr(given, "features") or not isinstance(given, Iterable):
        given = InMemory("question", given).records
    config = override_for_use(folder.config_for_use(), with_options(settings, max_new_tokens=max_new_tokens))
    task = folder.task()
    problems = (_as_problem(one, config.columns, task) for one in given)
    first = next(problems) if is_one else None
    decider = open_decider(folder, config, adapter_at(folder, checkpoint)[0], None)
    return _reply(decider, first, on_text) if first else (_reply(decider, one, on_text) for one in problems)


def _as_problem(question: Any, columns: Columns, task: Task) -> Problem:
    given = Problem(question) if isinstance(question, str) else question
    if not isinstance(given, Problem):
        _, read = read_questions(InMemory("question", [question]), columns, task)
        if not (given := read.get(0)):
            raise AfcurlError("The row has no question that can be asked, for the reason in the warning above.")
    _check(given.prompt)
    try:
        tools = tools_in(given.tools)
    except BadRow as reason:
        raise AfcurlError(f"The question cannot be asked: {reason}.") from None
    choices = given.choices or task.kind.choices
    return task.reader.completed(
        Problem(given.prompt.strip(), "", choices, "the question", system=given.system, tools=tools)
    )


def _check(question: str) -> None:
    if not question.strip():
        raise AfcurlError("The question is empty.")
    if any("\ud800" <= character <= "\udfff" for character in question):
        raise AfcurlError("The question is not UTF-8 text.")


def _reply(decider: "Decider", problem: Problem, on_text: OnText | None) -> Reply:
    shown = 0

    def show(text: str) -> None:
        nonlocal shown
        if on_text and len(text) > shown:
            on_text(text[shown:])
            shown = len(text)

    def goes_on(text: str) -> bool:
        show(text.rstrip("\ufffd"))  # the first bytes of a character wait for the rest
        return False

    completion, decision = decider.reply(problem, goes_on)
    show(completion.text)
    return Reply(problem.prompt, completion.text, decision.answer, completion.finished, decision.confidence)
