"""The user's own reward functions, each a named term with a weight."""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from math import isfinite
from pathlib import Path
from typing import Any

from afcurl.core.config.schema import Reward
from afcurl.core.errors import AfcurlError
from afcurl.core.lent import is_lent_name, lent, term_name
from afcurl.core.types import Problem
from afcurl.grading.user_code import load_function

_SHAPE = "A reward is f(completion, row): it gets one completion's text and its row, and returns one number."


class Rewards:
    def __init__(self, settings: Reward) -> None:
        check_lent(settings.function)
        self._functions = {term_name(name): _function(name) for name in settings.function}
        if len(self._functions) < len(settings.function):
            raise AfcurlError("Two reward functions have one name, under which both would be logged. Rename one.")
        self._weights = dict(zip(self._functions, settings.weights, strict=False))
        self.are_whole = settings.is_users

    def __bool__(self) -> bool:
        return bool(self._functions)

    def terms(self, problem: Problem, completion: str) -> dict[str, float]:
        return {name: self._term(name, problem, completion) for name in self._functions}

    def total(self, terms: Mapping[str, float]) -> float:
        return sum(self._weights.get(name, 1.0) * value for name, value in terms.items())

    def _term(self, name: str, problem: Problem, completion: str) -> float:
        row = json.loads(problem.row) if problem.row else {"prompt": problem.prompt, "answer": problem.answer}
        try:
            value = self._functions[name](completion, row)
        except (Exception, SystemExit) as error:
            columns = f" The row has {', '.join(row):.300}." * isinstance(error, KeyError)
            raise AfcurlError(
                f"The reward {name} failed at {problem.origin}, on the completion {completion!r:.120}: "
                f"{type(error).__name__}: {error}.{columns}\nMend the function, and the same call goes on."
            ) from error
        with suppress(TypeError, ValueError, OverflowError, RuntimeError):
            if not isinstance(value, str | bytes) and isfinite(number := float(value)):
                return number
        raise AfcurlError(f"The reward {name} returned {value!r:.80} at {problem.origin}. {_SHAPE}")


def code_digest(name: str) -> str | None:
    """Of the function that a setting names, if its source is at hand."""
    with suppress(KeyError, OSError, TypeError):
        is_lent = is_lent_name(name)
        code = inspect.getsource(lent()[name]).encode() if is_lent else Path(name.rpartition(":")[0]).read_bytes()
        return hashlib.sha256(code).hexdigest()[:12]
    return None


def check_lent(names: Iterable[str]) -> None:
    for name in (name for name in names if is_lent_name(name) and name not in lent()):
        raise AfcurlError(
            f"The run's reward is the Python function {term_name(name)}, which a run cannot store. Pass it again as "
            f"reward=, or put it in a file and give --set reward.function=FILE.py:{term_name(name)}."
        )


def _function(name: str) -> Callable[[str, Mapping[str, Any]], Any]:
    function = lent()[name] if is_lent_name(name) else load_function(name, "reward.function")
    if inspect.iscoroutinefunction(function):
        raise AfcurlError(f"The reward {term_name(name)} is async. Wrap it in a plain function.")
    try:
        with suppress(ValueError):  # some built-in functions have no signature
            (signature := inspect.signature(function)).bind("", {})
            if "completions" in signature.parameters:
                raise TypeError("it takes all the completions, as in TRL")
    except TypeError as error:
        raise AfcurlError(f"The reward {term_name(name)} cannot be called: {error}. {_SHAPE}") from None
    return function
