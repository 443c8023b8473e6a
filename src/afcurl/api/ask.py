"""Putting questions to a trained model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

from afcurl.api.calling import verb
from afcurl.api.given import data_name
from afcurl.core.config import override, with_options
from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError
from afcurl.core.lent import lending
from afcurl.core.types import Problem
from afcurl.evals.using import open_decider
from afcurl.problems.calls import tools_in
from afcurl.problems.fields import BadRow
from afcurl.problems.formats.in_memory import InMemory
from afcurl.problems.unanswered import read_questions
from afcurl.runs.folder import RunFolder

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
    labels, tools = tuple(folder.labels()), folder.tools()
    columns = override(folder.config_for_use(), settings or {}).columns
    problems = (_as_problem(one, columns, labels, tools) for one in given)
    first = next(problems) if is_one else None
    decider = open_decider(folder, checkpoint, with_options(settings, max_new_tokens=max_new_tokens), None)
    return _reply(decider, first, on_text) if first else (_reply(decider, one, on_text) for one in problems)


def _as_problem(question: Any, columns: Columns, labels: tuple[str, ...], usual_tools: str) -> Problem:
    given = Problem(question) if isinstance(question, str) else question
    if not isinstance(given, Problem):
        with lending():  # its own, as replies to several are made after `ask` has returned
            _, read = read_questions(data_name("question", [question]), columns, labels, "")
        given = read.get(0, Problem(""))
    _check(given.prompt)
    try:
        tools = tools_in(given.tools) or usual_tools
    except BadRow as reason:
        raise AfcurlError(f"The question cannot be asked: {reason}.") from None
    return Problem(given.prompt.strip(), "", labels, "the question", system=given.system, tools=tools)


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
