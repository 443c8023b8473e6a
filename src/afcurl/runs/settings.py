"""Which settings make a run the run that it is, and the paths among them."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from afcurl.core.config import Config, override
from afcurl.core.config.loading import flatten
from afcurl.core.config.values import is_python_object, term_name
from afcurl.core.files import without_folder

PLANNED_FROM = ("runtime.device", "runtime.memory_gb", "runtime.slots", "runtime.micro_batch_tokens")
_FUNCTIONS = ("grader.function", "region.function")
_FOLDERS = ("model", "init", "teacher.model")
BINDING_PATHS = (*_FOLDERS, *_FUNCTIONS)
# These may change when a run is resumed. The data is compared by its content instead.
_FREE = {
    *("steps", "save_every", "save_minutes", "keep_checkpoints", "data", "dev", "test", "log.tensorboard"),
    "log.wandb",
    *("validation.patience", "validation.ship_best", "runtime.kernels"),
    *("runtime.timeout_seconds", "runtime.retries", "runtime.requests", "runtime.allow_changed_weights", *PLANNED_FROM),
}


def binding_settings(config: Config) -> dict[str, Any]:
    """Those that make a run the run that it is."""
    settings = {key: value for key, value in flatten(config.model_dump()).items() if key not in _FREE}
    # A reward may move between a notebook and a file.
    names = [*map(term_name, config.reward.function)]
    return settings | {"reward.function": names, "reward.weights": [*config.reward.weights] or [1.0] * len(names)}


def differences(old: Mapping[str, Any], new: Mapping[str, Any], form: str) -> list[str]:
    return [form.format(key, old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)]


def with_absolute_paths(config: Config) -> Config:
    """So that the stored settings work from any folder."""

    def absolute(key: str, name: str) -> str:
        is_path = Path(name).is_dir() if key in _FOLDERS else key.endswith(".function") or Path(name).is_file()
        return str(Path(name).resolve()) if is_path else name

    return _with_paths(config, absolute)


def without_folders(config: Config) -> Config:
    """For what is published: a path can name a person or a customer."""

    def shortened(_: str, name: str) -> str:
        if "://" in name:  # a teacher's address, with its model's name after a #
            return PurePosixPath(name.partition("#")[2]).name or "behind a server"
        return without_folder(name)

    return _with_paths(config, shortened)


def paths_from(run: Path, config: Config) -> dict[str, str]:
    """The way from the run's folder to each of its paths."""
    ways = {}

    def note(_: str, name: str) -> str:
        with suppress(ValueError):  # another drive
            if Path(name).is_absolute():
                ways[name] = Path(os.path.relpath(name, run.resolve())).as_posix()
        return name

    _with_paths(config, note)
    return ways


def moved_with(run: Path, config: Config, ways: Mapping[str, str]) -> Config:
    """A path that is gone is looked for by the same way from where the run is now."""

    def found(_: str, name: str) -> str:
        is_moved = name in ways and not os.path.exists(name) and os.path.exists(run.resolve() / ways[name])  # noqa: PTH110
        return str((run.resolve() / ways[name]).resolve()) if is_moved else name

    return _with_paths(config, found)


def is_gone(key: str, value: Any) -> bool:
    """Whether the setting names a model or a function's file that is no longer there."""
    name = str(value).rpartition(":")[0] if key in _FUNCTIONS else str(value)
    return key in BINDING_PATHS and Path(name).is_absolute() and not Path(name).exists()


def _with_paths(config: Config, change: Callable[[str, str], str]) -> Config:
    def changed(key: str, name: str) -> str:
        file, colon, function = name.rpartition(":") if key.endswith(".function") else (name, "", "")
        return name if is_python_object(name) else (file and change(key, file)) + colon + function

    flat = flatten(config.model_dump())
    single = {key: changed(key, flat[key]) for key in ("dev", *BINDING_PATHS)}
    lists = {key: [changed(key, name) for name in flat[key]] for key in ("data", "test", "reward.function")}
    return override(config, single | lists)
