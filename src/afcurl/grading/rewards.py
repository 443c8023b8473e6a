"""The user's own reward functions, each a named term with a weight."""

import hashlib
import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from math import isfinite
from pathlib import Path
from typing import Any

from afcurl.core.attempts import Attempt
from afcurl.core.config.schema import Reward
from afcurl.core.config.values import is_python_object, term_name
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem
from afcurl.grading.user_code import load_function

RewardFunction = Callable[[str, Mapping[str, Any]], float]

_SHAPE = "A reward is f(completion, row): it gets one completion's text and its row, and returns one number."


class Rewards:
    """`given` holds the functions that came from Python, under the names that the settings have for them."""

    def __init__(self, settings: Reward, given: Mapping[str, RewardFunction] | None = None) -> None:
        self._functions = {term_name(name): _function(name, given or {}) for name in settings.function}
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

    def scored(self, attempt: Attempt, problem: Problem) -> Attempt:
        terms = self.terms(problem, attempt.completion)
        return replace(attempt, terms=terms, reward=self.total(terms) if self.are_whole else None)

    def _term(self, name: str, problem: Problem, completion: str) -> float:
        row = json.loads(problem.row) if problem.row else {"prompt": problem.prompt, "answer": problem.answer}
        try:
            value = self._functions[name](completion, row)
        except (Exception, SystemExit) as error:
            columns = f" The row has {', '.join(row):.300}." if isinstance(error, KeyError) else ""
            raise AfcurlError(
                f"The reward {name} failed at {problem.origin}, on the completion {completion!r:.120}: "
                f"{type(error).__name__}: {error}.{columns}\nMend the function, and the same call goes on."
            ) from error
        with suppress(TypeError, ValueError, OverflowError, RuntimeError):
            if not isinstance(value, str | bytes) and isfinite(number := float(value)):
                return number
        raise AfcurlError(f"The reward {name} returned {value!r:.80} at {problem.origin}. {_SHAPE}")


def code_digest(function: str | RewardFunction) -> str | None:
    """Digest the source of a function, or of the file in FILE.py:NAME, if it is at hand."""
    with suppress(OSError, TypeError):
        if isinstance(function, str):
            return hashlib.sha256(Path(function.rpartition(":")[0]).read_bytes()).hexdigest()[:12]
        return hashlib.sha256(inspect.getsource(function).encode()).hexdigest()[:12]
    return None


def _function(name: str, given: Mapping[str, RewardFunction]) -> RewardFunction:
    if is_python_object(name) and name not in given:
        raise AfcurlError(
            f"The run's reward is the Python function {term_name(name)}, which a run cannot store. Pass it again as "
            f"reward=, or put it in a file and give --set reward.function=FILE.py:{term_name(name)}."
        )
    function = given[name] if name in given else load_function(name, "reward.function")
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
