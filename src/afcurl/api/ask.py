"""Putting questions to a trained model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

from afcurl.core.config import with_options
from afcurl.core.errors import AfcurlError, plain_errors
from afcurl.core.types import Problem
from afcurl.evals.using import open_decider
from afcurl.runs.folder import RunFolder

if TYPE_CHECKING:
    from afcurl.rollout.deciding import Decider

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
    question: Iterable[str | Problem],
    *,
    checkpoint: str | int = ...,
    max_new_tokens: int | None = ...,
    settings: Mapping[str, Any] | None = ...,
    on_text: OnText | None = ...,
) -> Iterator[Reply]: ...


@plain_errors()
def ask(
    run: str | PathLike[str],
    question: str | Iterable[str | Problem],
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
    decider = open_decider(folder, checkpoint, with_options(settings, max_new_tokens=max_new_tokens), None)
    labels = tuple(folder.labels())
    if isinstance(question, str):
        return _reply(decider, question, labels, on_text)
    return (_reply(decider, one, labels, on_text) for one in question)


def _check(question: str) -> None:
    if not question.strip():
        raise AfcurlError("The question is empty.")
    if any("\ud800" <= character <= "\udfff" for character in question):
        raise AfcurlError("The question is not UTF-8 text.")


def _reply(decider: "Decider", question: str | Problem, labels: tuple[str, ...], on_text: OnText | None) -> Reply:
    given = Problem(question, "") if isinstance(question, str) else question
    _check(given.prompt)
    problem, shown = Problem(given.prompt.strip(), "", labels, "the question", system=given.system), 0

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
