"""Starting or resuming a run. Everything that can be checked without the model is checked first."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from afcurl.config import Config, load_config, override
from afcurl.errors import AfcurlError
from afcurl.files import Names, as_names
from afcurl.progress import Progress
from afcurl.runs import RunFolder
from afcurl.tasks.splits import Splits, load_splits
from afcurl.tasks.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    """`before` and `after` are the first and last lines of validation.jsonl, or None without validation."""

    out: Path
    adapter: Path
    steps: int
    before: Mapping[str, Any] | None
    after: Mapping[str, Any] | None


def train(
    recipe: str | PathLike[str] = "default",
    *,
    model: str | PathLike[str] | None = None,
    data: Names | None = None,
    dev: str | PathLike[str] | None = None,
    out: str | PathLike[str] = "run",
    steps: int | None = None,
    batch_size: int | None = None,
    max_new_tokens: int | None = None,
    save_every: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> TrainResult:
    """Train into the folder `out`, or resume the run that is there.

    `recipe` is a name or a TOML file. `settings` holds any other dotted keys, such as {"optimizer.lr": 1e-4}.
    """
    given = {
        "model": model and fspath(model),
        "data": data and as_names(data),
        "dev": dev and fspath(dev),
        "steps": steps,
        "batch_size": batch_size,
        "sampling.max_new_tokens": max_new_tokens,
        "save_every": save_every,
        "seed": seed,
    }
    config = load_config(fspath(recipe), {**(settings or {}), **{k: v for k, v in given.items() if v is not None}})
    return train_with(config, load_splits(config), RunFolder(Path(out)), progress or Progress())


def train_with(config: Config, splits: Splits, run: RunFolder, progress: Progress) -> TrainResult:
    _check_sense(config)
    task, config, out = Task(config), with_absolute_paths(config), run.path
    run.check(config, splits.fingerprint())
    checkpoint = run.last_checkpoint()
    try:
        if checkpoint and checkpoint[1].step >= config.steps:
            run.publish(checkpoint[0])
            log.info("%s is already finished, at step %d.", out, checkpoint[1].step)
        else:
            from afcurl.loop import run_steps  # after the checks, as it imports torch

            run_steps(config, task, splits, run, progress)
    except OSError as error:
        raise AfcurlError(f"The run cannot be written to {out}: {error}. The same command resumes it.") from error
    validations = list(run.records("validation"))
    before, after = (validations[0], validations[-1]) if validations else (None, None)
    return TrainResult(run.path, run.adapter, max(config.steps, checkpoint[1].step if checkpoint else 0), before, after)


def _check_sense(config: Config) -> None:
    if config.log.tensorboard and not find_spec("tensorboard"):
        raise AfcurlError("log.tensorboard needs the tensorboard package: pip install tensorboard")
    if config.baseline.kind == "batch" and config.batch_size == 1:
        log.warning("At batch size 1 the batch's mean is the reward itself. Using the moving average as the baseline.")
    if config.region.kind != "boxed" and "\\boxed" in config.prompt.system:
        log.warning(
            "prompt.system asks for \\boxed{}, but region.kind is '%s'. Write {marker} there.", config.region.kind
        )


def with_absolute_paths(config: Config) -> Config:
    """So that the stored settings work from any folder."""

    def absolute(name: str, exists: bool) -> str:
        return str(Path(name).resolve()) if exists else name

    def function(name: str) -> str:
        file, colon, function = name.rpartition(":")
        return absolute(file, bool(file)) + colon + function

    paths = {
        "model": absolute(config.model, Path(config.model).is_dir()),
        "data": [absolute(name, Path(name).is_file()) for name in config.data],
        "dev": absolute(config.dev, Path(config.dev).is_file()),
        "test": [absolute(name, Path(name).is_file()) for name in config.test],
        "grader.function": function(config.grader.function),
        "region.function": function(config.region.function),
    }
    return override(config, paths)
