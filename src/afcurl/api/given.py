"""Rows and functions from Python. Settings are text, so they hold only a name for each, such as <data>."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, islice
from os import PathLike, fspath
from typing import Any

from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem
from afcurl.grading.rewards import RewardFunction
from afcurl.problems.formats.in_memory import InMemory
from afcurl.problems.formats.readers import Source

Data = str | PathLike[str] | Iterable[Any]  # a name, rows in memory, or a list of either
_Term = RewardFunction | str | tuple[RewardFunction | str, float]
Reward = _Term | Sequence[_Term] | Mapping[str, _Term]


class Given:
    """What a verb was given beside its settings, and the settings that name it."""

    def __init__(
        self, data: Data | None = None, dev: Data | None = None, test: Data | None = None, reward: Reward | None = None
    ) -> None:
        self.settings: dict[str, Any] = {}
        self.rows: dict[str, InMemory] = {}
        self.functions: dict[str, RewardFunction] = {}
        if dev is not None:
            self.settings["dev"] = self._name(as_source("dev", dev))
        for role, sets in (("data", data), ("test", test)):
            if sets is not None:
                self.settings[role] = [self._name(source) for source in as_sources(role, sets)]
        if self.settings.get("data") == []:
            raise AfcurlError("data is empty. It needs a row for each question.")
        if reward is not None:
            self._add_reward(reward)

    def _name(self, source: Source) -> str:
        if isinstance(source, InMemory):
            self.rows[str(source)] = source
        return str(source)

    def _add_reward(self, reward: Any) -> None:
        if isinstance(reward, Mapping):
            # A weight under its function is as natural as a function under its name.
            terms = [(None, (key, term)) if callable(key) else (str(key), term) for key, term in reward.items()]
        elif isinstance(reward, list | tuple) and not _is_pair(reward):
            terms = [(None, term) for term in reward]
        else:
            terms = [(None, reward)]
        if not terms:
            raise AfcurlError("reward is empty. Give a function f(completion, row), or leave it out.")
        weighted = [(name, *(term if _is_pair(term) else (term, 1.0))) for name, term in terms]
        self.settings["reward.function"] = [self._function_name(name, function) for name, function, _ in weighted]
        if any(_is_pair(term) for _, term in terms):
            self.settings["reward.weights"] = [weight for _, _, weight in weighted]

    def _function_name(self, name: str | None, function: Any) -> str:
        if isinstance(function, str):
            return function
        if not callable(function):
            raise AfcurlError(
                f"A reward is a function f(completion, row), but one is a {type(function).__name__}. "
                "Several are [f, g], [(f, 1.0), (g, 0.5)] or {'name': (f, 0.5)}."
            )
        inner = getattr(function, "func", function)  # of a partial
        name = name or getattr(inner, "__name__", type(inner).__name__).replace("<lambda>", "reward")
        numbered = (f"<{name}_{number}>" if number > 1 else f"<{name}>" for number in count(1))
        free = next(key for key in numbered if key not in self.functions)
        self.functions[free] = function
        return free


def as_source(role: str, data: Data) -> Source:
    return fspath(data) if isinstance(data, str | PathLike) else InMemory(role, data)


def as_sources(role: str, data: Data) -> list[Source]:
    sets = data
    if isinstance(data, Iterator | set):  # It holds names, or else rows, which may never end.
        first = [*islice(rest := iter(data), 1)]
        sets = [*first, *rest] if all(isinstance(item, str | PathLike) for item in first) else chain(first, rest)
    if not isinstance(sets, list | tuple) or any(map(_is_row, sets)):
        return [as_source(role, sets)]
    return [as_source(f"{role} {n}" if len(sets) > 1 else role, item) for n, item in enumerate(sets, 1)]


def as_callbacks(callbacks: Any) -> list[Callable[..., Any]]:
    if not isinstance(callbacks, list | tuple):
        callbacks = [] if callbacks is None else [callbacks]
    for callback in callbacks:
        if not callable(callback):
            raise AfcurlError(f"A callback is a function f(event), but one is a {type(callback).__name__}.")
    return list(callbacks)


def _is_row(item: Any) -> bool:
    """A list of bare values is a row without names, which InMemory refuses."""
    if isinstance(item, list | tuple):
        return bool(item) and not isinstance(item[0], Mapping | Problem)
    return isinstance(item, Mapping | Problem)


def _is_pair(term: Any) -> bool:
    return isinstance(term, tuple | list) and len(term) == 2 and hasattr(term[1], "__float__")
