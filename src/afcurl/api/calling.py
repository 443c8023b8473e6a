"""What every verb does first: it checks its arguments as Python gave them, and shows its progress."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import wraps
from numbers import Integral
from os import PathLike
from typing import Any, ParamSpec, TypeVar

from afcurl.core.errors import AfcurlError, did_you_mean, plain_errors
from afcurl.core.lent import lending
from afcurl.progress import Progress

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_PATH = (str, PathLike)
_MODEL = "a hub id or a folder. Save a loaded model with save_pretrained, and give that folder"
_KINDS: dict[tuple[str, ...], tuple[Any, str]] = {
    ("recipe",): (_PATH, "a recipe's name or a TOML file. Give rows as data=, and other values as settings="),
    ("run", "out"): (_PATH, "a path"),
    ("model", "teacher", "init"): (_PATH, _MODEL),
    ("models", "runs"): ((*_PATH, Iterable), "a name or a path, or a list of them"),
    ("k", "limit", "seeds"): (Integral, "a whole number"),
    ("format", "precision", "push", "shape"): (str, "text"),
    ("public",): (bool, "True or False"),
    ("settings", "arms"): (Mapping, "a dict, such as {'optimizer.lr': 1e-4}"),
    ("on_text",): (Callable, "a function"),
}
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
            stack.enter_context(lending())
            if "progress" in signature.parameters and kwargs.get("progress") in (None, True):
                from afcurl.api.showing import showing

                kwargs["progress"] = stack.enter_context(showing())
            return function(*args, **kwargs)

    return called


def progress_of(given: Progress | bool | None) -> Progress:
    return Progress() if given is None or isinstance(given, bool) else given


def _check(name: str, signature: inspect.Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    for key in (key for key in kwargs if key not in signature.parameters):
        hint = (
            f" Use {_IN_TRL[key]}." if key in _IN_TRL and name == "train" else did_you_mean(key, signature.parameters)
        )
        raise AfcurlError(f"{name} has no argument '{key}'.{hint or f' It takes {_listed(signature)}.'}")
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise AfcurlError(f"{name} cannot be called so: {error}. It takes {_listed(signature)}.") from None
    for keys, (kinds, what) in _KINDS.items():
        for key in (key for key in keys if key in given and given[key] is not signature.parameters[key].default):
            values = given[key] if key in ("models", "runs") and isinstance(given[key], list | tuple) else None
            if not isinstance(given[key], kinds) or not all(isinstance(one, _PATH) for one in values or ()):
                raise AfcurlError(f"{key} is a {type(given[key]).__name__}, and must be {what}.")
    if not isinstance(progress := given.get("progress"), bool | None) and not hasattr(progress, "advance"):
        raise AfcurlError("progress must be False, or an afcurl.progress.Progress.")


def _listed(signature: inspect.Signature) -> str:
    return ", ".join(name + "=" * (one.kind is one.KEYWORD_ONLY) for name, one in signature.parameters.items())
