"""Rows and functions from Python, lent to the verb under names that settings can hold."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, islice
from os import PathLike, fspath
from typing import Any

from afcurl.core.errors import AfcurlError
from afcurl.core.lent import lend, lent
from afcurl.core.types import Problem
from afcurl.problems.formats.in_memory import InMemory

Data = str | PathLike[str] | Iterable[Any]  # a name, rows in memory, or a list of either
RewardFunction = Callable[[str, Mapping[str, Any]], float]
_Term = RewardFunction | str | tuple[RewardFunction | str, float]
Reward = _Term | Sequence[_Term] | Mapping[str, _Term]

_ROLES = ("data", "dev", "test")


def data_name(role: str, data: Data) -> str:
    return fspath(data) if isinstance(data, str | PathLike) else lend(role, InMemory(role, data))


def data_names(role: str, data: Data) -> list[str]:
    sources = data
    if isinstance(data, Iterator | set):  # of names, or of rows, which may never end
        first = [*islice(rest := iter(data), 1)]
        sources = [*first, *rest] if all(isinstance(one, str | PathLike) for one in first) else chain(first, rest)
    if not isinstance(sources, list | tuple) or any(isinstance(one, Mapping | Problem) for one in sources):
        return [data_name(role, sources)]
    if any(isinstance(one, list | tuple) and one and not isinstance(one[0], Mapping | Problem) for one in sources):
        return [data_name(role, sources)]  # rows without names, which is refused there
    return [data_name(f"{role} {n}" if len(sources) > 1 else role, one) for n, one in enumerate(sources, 1)]


def as_settings(
    data: Data | None = None, dev: Data | None = None, test: Data | None = None, reward: Reward | None = None
) -> dict[str, Any]:
    settings: dict[str, Any] = {} if dev is None else {"dev": data_name("dev", dev)}
    settings |= {key: data_names(key, own) for key, own in (("data", data), ("test", test)) if own is not None}
    if settings.get("data") == []:
        raise AfcurlError("data is empty. It needs a row for each question.")
    return settings | ({} if reward is None else _reward_settings(reward))


def as_functions(callbacks: Any) -> list[Callable[..., Any]]:
    listed = [] if callbacks is None else [*callbacks] if isinstance(callbacks, list | tuple) else [callbacks]
    for one in (one for one in listed if not callable(one)):
        raise AfcurlError(f"A callback is a function f(event), but one is a {type(one).__name__}.")
    return listed


def _reward_settings(reward: Any) -> dict[str, Any]:
    if isinstance(reward, Mapping):
        # A weight under its function is as natural as a function under its name.
        named = [(None, (key, term)) if callable(key) else (str(key), term) for key, term in reward.items()]
    else:
        named = [
            (None, term) for term in (reward if isinstance(reward, list | tuple) and not _is_pair(reward) else [reward])
        ]
    if not named:
        raise AfcurlError("reward is empty. Give a function f(completion, row), or leave it out.")
    pairs = [(name, *(term if _is_pair(term) else (term, 1.0))) for name, term in named]
    names, weights = [_lent(name, function) for name, function, _ in pairs], [weight for _, _, weight in pairs]
    return {"reward.function": names} | ({"reward.weights": weights} if any(_is_pair(t) for _, t in named) else {})


def _is_pair(term: Any) -> bool:
    return isinstance(term, tuple | list) and len(term) == 2 and hasattr(term[1], "__float__")


def _lent(name: str | None, function: Any) -> str:
    if isinstance(function, str):
        return function
    if not callable(function):
        raise AfcurlError(
            f"A reward is a function f(completion, row), but one is a {type(function).__name__}. "
            "Several are [f, g], [(f, 1.0), (g, 0.5)] or {'name': (f, 0.5)}."
        )
    own = getattr(function, "func", function)  # of a partial
    name = name or getattr(own, "__name__", type(own).__name__).replace("<lambda>", "reward")
    taken = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return lend(next(one for one in taken if f"<{one}>" not in lent() and one not in _ROLES), function)
