"""What every verb does first: it checks its arguments as Python gave them, and shows its progress."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import wraps
from numbers import Integral
from os import PathLike
from typing import Any, ParamSpec, TypeVar

from afcurl.core.errors import AfcurlError, did_you_mean, plain_errors
from afcurl.core.waits import waiting
from afcurl.progress import Progress

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_PATH = (str, PathLike)
_MODEL = "a hub id or a folder. Save a loaded model with save_pretrained, and give that folder"
_ARGUMENTS: dict[tuple[str, ...], tuple[Any, str]] = {
    ("recipe",): (_PATH, "a recipe's name or a TOML file. Give rows as data=, and other values as settings="),
    ("run", "out"): (_PATH, "a path"),
    ("model", "teacher", "init"): (_PATH, _MODEL),
    ("models", "runs"): ((*_PATH, Iterable), "a name or a path, or a list of them"),
    ("k", "limit", "seeds"): (Integral, "a whole number"),
    ("format", "precision", "push", "shape"): (str, "text"),
    ("public",): (bool, "True or False"),
    ("settings", "arms"): (Mapping, "a dict, such as {'optimizer.lr': 1e-4}"),
    ("on_text",): (Callable, "a function"),
    ("progress",): ((bool, Progress), "False, or an afcurl.progress.Progress"),
}
_TYPES = {name: expected for names, expected in _ARGUMENTS.items() for name in names}
_IN_TRL = {
    "train_dataset": "data=",
    "eval_dataset": "dev=",
    "reward_funcs": "reward=",
    "reward_weights": "reward=[(f, 1.0), (g, 0.5)]",
    "output_dir": "out=",
    "max_steps": "steps=",
    "max_completion_length": "max_new_tokens=",
    "learning_rate": "settings={'optimizer.lr': ...}",
    "num_generations": "settings={'reward.samples': ...}",
    "peft_config": "settings={'lora.rank': ..., 'lora.targets': ...}",
}


def verb(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    signature = inspect.signature(function)

    @wraps(function)
    def called(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        _check(function.__name__, signature, args, kwargs)
        with ExitStack() as stack:
            stack.enter_context(plain_errors())
            if function.__name__ != "ask":  # Its reply is written as it comes, and must not be broken up.
                stack.enter_context(waiting(f"Working on {function.__name__}", is_whole_command=True))
            if "progress" in signature.parameters and kwargs.get("progress") in (None, True):
                from afcurl.api.showing import showing

                kwargs["progress"] = stack.enter_context(showing())
            return function(*args, **kwargs)

    return called


def progress_of(given: Progress | bool | None) -> Progress:
    return Progress() if given is None or isinstance(given, bool) else given


def _check(name: str, signature: inspect.Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    """pydantic's validate_call would wrap a DataFrame in an iterator, and knows no remedy for TRL's names."""
    if key := next((key for key in kwargs if key not in signature.parameters), None):
        hint = (
            f" Use {_IN_TRL[key]}." if key in _IN_TRL and name == "train" else did_you_mean(key, signature.parameters)
        )
        raise AfcurlError(f"{name} has no argument '{key}'.{hint or f' It takes {_listed(signature)}.'}")
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise AfcurlError(f"{name} cannot be called so: {error}. It takes {_listed(signature)}.") from None
    for key, value in given.items():
        if key not in _TYPES or value is signature.parameters[key].default:
            continue
        types, what = _TYPES[key]
        items = value if key in ("models", "runs") and isinstance(value, list | tuple) else ()
        if not isinstance(value, types) or not all(isinstance(item, _PATH) for item in items):
            raise AfcurlError(f"{key} is a {type(value).__name__}, and must be {what}.")


def _listed(signature: inspect.Signature) -> str:
    return ", ".join(f"{name}=" if one.kind is one.KEYWORD_ONLY else name for name, one in signature.parameters.items())
