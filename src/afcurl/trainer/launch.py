"""Starting or resuming a run. Everything that can be checked without the model is checked first."""

import errno
import logging
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from afcurl.core.config import Config
from afcurl.core.distributed import ALONE, Group
from afcurl.core.errors import AfcurlError, lacking_extra
from afcurl.grading.rewards import Rewards
from afcurl.grading.task import Task
from afcurl.problems.splits import Splits
from afcurl.progress import Progress
from afcurl.results.validation import validations_of
from afcurl.runs.folder import SCORE_KEYS, RunFolder
from afcurl.runs.settings import BINDING_PATHS, binding_settings, differences, with_absolute_paths
from afcurl.trainer.loggers.callbacks import Callback
from afcurl.trainer.schedule import stages_in_words
from afcurl.trainer.stopping import Mark, has_stalled

log = logging.getLogger(__name__)

_LABELS_SHOWN = 8


@dataclass(frozen=True)
class TrainResult:
    """`before` and `after` are the first and last lines of validation.jsonl, or None without validation.

    `adapter` is the one that is shipped, which may be an earlier step's.
    """

    out: Path
    adapter: Path
    steps: int
    before: Mapping[str, Any] | None
    after: Mapping[str, Any] | None

    def __fspath__(self) -> str:
        """So that it can be given wherever a run is."""
        return str(self.out)

    def __repr__(self) -> str:
        parts = [f"Run {str(self.out)!r}: {self.steps:,} steps"]
        if self.before and self.after:
            key = next(k for k in SCORE_KEYS if self.after.get(k) is not None)
            old, new = (format(line[key], ".3g" if key == "reward" else ".1%") for line in (self.before, self.after))
            parts.append(f"{key.replace('_', ' ')} {old} to {new} on {self.after['problems']:,} dev problems")
        if self.adapter.parent != self.out:
            parts.append(f"ships {self.adapter.name}")
        return f"<{', '.join(parts)}>"


def train_with(
    config: Config,
    splits: Splits,
    run: RunFolder,
    progress: Progress,
    group: Group = ALONE,
    callbacks: Sequence[Callback] = (),
) -> TrainResult:
    _check_sense(config)
    task, rewards, config = Task(config), Rewards(config.reward), with_absolute_paths(config)
    _check_agreement(config, splits, group)
    try:
        with run.claimed(config, splits.fingerprint) if group.leads else nullcontext():
            outcome = _train(config, task, rewards, splits, run if group.leads else None, group, progress, callbacks)
    except OSError as error:
        raise AfcurlError(_unwritable(run, error)) from error
    better, *rest = group.from_leader([run.better_step() if group.leads else None, *outcome])
    return TrainResult(run.path, run.adapter if better is None else run.checkpoints.folder(better), *rest)


def _train(
    config: Config,
    task: Task,
    rewards: Rewards,
    splits: Splits,
    run: RunFolder | None,
    group: Group,
    progress: Progress,
    callbacks: Sequence[Callback],
) -> tuple[int, Mapping[str, Any] | None, Mapping[str, Any] | None]:
    """Returns the last step, and the first and last validation."""
    resumed = run.rewind() if run else None
    step = resumed.step if resumed else 0
    # A checkpoint is saved before its step is validated, as that can take long.
    is_validated = run and any(record["step"] == step for record in run.records("validation"))
    owed = bool(splits.dev) and config.validates_at(step) and not is_validated
    stalled = run and has_stalled([*map(Mark.of, validations_of(run))], config.validation)
    step, owed, stalled = group.from_leader([step, owed, stalled])
    if (step < config.steps and not stalled) or owed:
        if run:
            _announce(config, splits)
        from afcurl.trainer.assembly import run_steps  # after the checks, as it imports torch

        if resumed:
            log.info("Resuming after step %d.", step)
        run_steps(config, task, rewards, splits, run, resumed, owed, group, progress, callbacks)
    elif run:
        run.keep_paths(config)
        log.info("%s is already finished, at step %d.", run.path, step)
    validations = list(run.records("validation")) if run else []
    before, after = (validations[0], validations[-1]) if validations else (None, None)
    return run.checkpoints.steps()[-1] if run else step, before, after


def _announce(config: Config, splits: Splits) -> None:
    """Before the seconds that importing torch and loading the model take."""
    log.info("Data: %s rows to train on, and %s to validate on.", f"{len(splits.train):,}", f"{len(splits.dev):,}")
    if splits.labels:
        counts = Counter(problem.answer for problem in splits.train).most_common(_LABELS_SHOWN)
        more = f", and {len(splits.labels) - len(counts):,} more" * (len(splits.labels) > len(counts))
        log.info("Labels: %s%s.", ", ".join(f"{label} ({count:,})" for label, count in counts), more)
    for note in [f"Question: {config.columns.prompt}"] * bool(config.columns.target) + [*splits.notes]:
        log.info("%s", note)
    log.info("Stages: %s.", stages_in_words(config, splits))
    log.info("Model: %s, on %s.", config.model, _device(config.runtime.device))


def _device(name: str) -> str:
    if name != "auto":
        return name
    if version("torch").endswith("+cpu") and sys.platform != "darwin":
        return "cpu"
    from afcurl.policy.hardware import choose_device

    return str(choose_device(name))


def _unwritable(run: RunFolder, error: OSError) -> str:
    steps = run.checkpoints.steps()
    kept = f" The checkpoint of step {steps[-1]} is whole." if steps else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full, so {run.path} cannot go on.{kept} Free some space, and the same command resumes."
    return f"The run cannot be written to {run.path}: {error}.{kept} The same command resumes it."


def _check_agreement(config: Config, splits: Splits, group: Group) -> None:
    """Each host reads its own files, which may lie in other folders."""
    settings = binding_settings(config) | {"steps": config.steps, "afcurl's version": version("afcurl")}
    settings |= {key: Path(str(settings[key])).name for key in BINDING_PATHS}
    first, *others = group.gather(settings | {"the hash of the problems": splits.fingerprint[:16]})
    for rank, other in enumerate(others, 1):
        if found := differences(first, other, f"{{}} is {{!r}} in process 0 and {{!r}} in process {rank}"):
            raise AfcurlError(f"The processes disagree: {'; '.join(found)}. Give every host the same command and data.")
    if group.leads and config.batch_size < group.size:
        log.warning("batch_size is the whole job's, so %d processes will idle.", group.size - config.batch_size)


def _check_sense(config: Config) -> None:
    for extra, is_on in config.log:
        # A folder of that name, which both write, is found as a package without a file.
        if is_on and not ((found := find_spec(extra)) and found.origin):
            raise lacking_extra(f"log.{extra}", extra)
    rewards, samples = config.taught_steps < config.steps, config.reward.samples
    if rewards and samples > 1 and not config.sampling.temperature:
        raise AfcurlError("At sampling.temperature 0 a group's completions are all alike. Set reward.samples=1.")
    if rewards and config.baseline.kind == "batch" and config.batch_size * samples == 1:
        log.warning("At batch size 1 the batch's mean is the reward itself. Using the moving average as the baseline.")
    if config.region.kind != "boxed" and "\\boxed" in config.prompt.system:
        log.warning(
            "prompt.system asks for \\boxed{}, but region.kind is '%s'. Write {marker} there.", config.region.kind
        )
