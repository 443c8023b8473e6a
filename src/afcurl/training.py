"""Starting or resuming a run. Everything that can be checked without the model is checked first."""

import errno
import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from afcurl.config import Config, load_config, override
from afcurl.distributed import ALONE, Group, joined
from afcurl.errors import AfcurlError
from afcurl.files import Names, as_names
from afcurl.progress import Progress
from afcurl.runs import RunFolder, binding_settings, differences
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
    with joined(config.runtime.device, config.runtime.timeout_seconds) as group:
        progress = progress if progress and group.leads else Progress()
        return train_with(config, load_splits(config), RunFolder(Path(out)), progress, group)


def train_with(config: Config, splits: Splits, run: RunFolder, progress: Progress, group: Group = ALONE) -> TrainResult:
    _check_sense(config)
    task, config = Task(config), with_absolute_paths(config)
    _check_agreement(config, splits, group)
    try:
        with run.claimed(config, splits.fingerprint()) if group.leads else nullcontext():
            outcome = _train(config, task, splits, run if group.leads else None, group, progress)
    except OSError as error:
        raise AfcurlError(_unwritable(run, error)) from error
    return TrainResult(run.path, run.adapter, *group.from_leader(outcome))


def _train(
    config: Config, task: Task, splits: Splits, run: RunFolder | None, group: Group, progress: Progress
) -> tuple[int, Mapping[str, Any] | None, Mapping[str, Any] | None]:
    """Returns the last step, and the first and last validation."""
    resumed = run.rewind() if run else None
    step = resumed.step if resumed else 0
    # A checkpoint is saved before its step is validated, as that can take long.
    is_validated = run and any(record["step"] == step for record in run.records("validation"))
    owed = bool(splits.dev) and config.is_due(step, config.validation.every) and not is_validated
    step, owed = group.from_leader([step, owed])
    if step < config.steps or owed:
        from afcurl.loop import run_steps  # after the checks, as it imports torch

        if resumed:
            log.info("Resuming after step %d.", step)
        run_steps(config, task, splits, run, resumed, owed, group, progress)
    elif run:
        log.info("%s is already finished, at step %d.", run.path, step)
    validations = list(run.records("validation")) if run else []
    before, after = (validations[0], validations[-1]) if validations else (None, None)
    return max(step, config.steps), before, after


def _unwritable(run: RunFolder, error: OSError) -> str:
    steps = run.checkpoints.steps()
    kept = f" The checkpoint of step {steps[-1]} is whole." if steps else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full, so {run.path} cannot go on.{kept} Free some space, and the same command resumes."
    return f"The run cannot be written to {run.path}: {error}.{kept} The same command resumes it."


def _check_agreement(config: Config, splits: Splits, group: Group) -> None:
    """Each host reads its own files, which may lie in other folders."""
    settings = binding_settings(config) | {"steps": config.steps, "afcurl's version": version("afcurl")}
    settings |= {key: Path(str(settings[key])).name for key in ("model", "grader.function", "region.function")}
    first, *others = group.gather(settings | {"the hash of the problems": splits.fingerprint()[:16]})
    for rank, other in enumerate(others, 1):
        if found := differences(first, other, f"{{}} is {{!r}} in process 0 and {{!r}} in process {rank}"):
            raise AfcurlError(f"The processes disagree: {'; '.join(found)}. Give every host the same command and data.")
    if group.leads and config.batch_size < group.size:
        log.warning("batch_size is the whole job's, so %d processes will idle.", group.size - config.batch_size)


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
