"""Starting or resuming a run. Everything that can be checked without the model is checked first."""

import errno
import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from afcurl.core.config import Config
from afcurl.core.distributed import ALONE, Group
from afcurl.core.errors import AfcurlError, lacking_extra
from afcurl.grading.rewards import Rewards
from afcurl.progress import Progress
from afcurl.results.rescoring import score_again
from afcurl.results.standing import verdicts_of
from afcurl.results.stopping import has_stalled
from afcurl.results.verdict import Verdict
from afcurl.runs.choosing import better_step
from afcurl.runs.folder import RunFolder
from afcurl.runs.settings import BINDING_PATHS, binding_settings, differences, with_absolute_paths
from afcurl.tasks.kind import MainScore
from afcurl.tasks.splits import Splits
from afcurl.tasks.task import judge_for
from afcurl.trainer.announcing import announce
from afcurl.trainer.loggers.callbacks import Callback
from afcurl.trainer.setup import Setup

log = logging.getLogger(__name__)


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

    @property
    def verdict(self) -> Verdict | None:
        """It rests on a test set once the run has been evaluated, and until then on the dev problems."""
        return next(iter(verdicts_of(RunFolder(self.out))), None)

    def __repr__(self) -> str:
        parts = [f"Run {str(self.out)!r}: {self.steps:,} steps"]
        if self.before and self.after:
            old, new = (MainScore(**line["score"]) for line in (self.before, self.after))
            change = f"{old.shown(old.value)} to {new.shown(new.value)}"
            parts.append(f"{new.name} {change} on {self.after['problems']:,} dev problems")
        if self.adapter.parent != self.out:
            parts.append(f"ships {self.adapter.name}")
        return f"<{', '.join(parts)}>"


def train_with(
    setup: Setup,
    rewards: Rewards,
    run: RunFolder,
    progress: Progress,
    group: Group = ALONE,
    callbacks: Sequence[Callback] = (),
) -> TrainResult:
    setup = replace(setup, config=with_absolute_paths(setup.config))
    _check_sense(setup.config)
    _check_agreement(setup.config, setup.splits, group)
    try:
        with run.claimed(setup.config, setup.splits) if group.leads else nullcontext():
            outcome = _train(setup, rewards, run if group.leads else None, group, progress, callbacks)
    except OSError as error:
        raise AfcurlError(_unwritable(run, error)) from error
    better, *rest = group.from_leader([better_step(run) if group.leads else None, *outcome])
    return TrainResult(run.path, run.adapter if better is None else run.checkpoints.folder(better), *rest)


def check_extras(config: Config) -> None:
    for extra, is_on in config.log:
        # A folder of that name, which both write, is found as a package without a file.
        if is_on and not ((found := find_spec(extra)) and found.origin):
            raise lacking_extra(f"log.{extra}", extra)


def _train(
    setup: Setup,
    rewards: Rewards,
    run: RunFolder | None,
    group: Group,
    progress: Progress,
    callbacks: Sequence[Callback],
) -> tuple[int, Mapping[str, Any] | None, Mapping[str, Any] | None]:
    """Return the last step, and the first and last validation."""
    config, dev = setup.config, setup.splits.dev
    judge = judge_for(setup.task.kind, config.for_judge)
    resumed = run.rewind() if run else None
    if run and resumed:
        score_again(run, dev, judge, rewards)
    step, scores = resumed.step if resumed else 0, run.scores() if run else {}
    # A checkpoint is saved before its step is validated, as that can take long.
    owes_validation = bool(dev) and config.validates_at(step) and step not in scores
    step, owes_validation, stalled = group.from_leader([step, owes_validation, has_stalled(scores, config.validation)])
    if (step < config.steps and not stalled) or owes_validation:
        if run:
            announce(setup)
        from afcurl.trainer.assembly import run_steps  # It imports torch, which a finished run does not need.

        if resumed:
            log.info("Resuming after step %d.", step)
        run_steps(setup, judge, rewards, run, resumed, owes_validation, group, progress, callbacks)
    elif run:
        run.keep_paths(config)
        log.info("%s is already finished, at step %d.", run.path, step)
    validations = run.validations() if run else []
    before, after = (validations[0], validations[-1]) if validations else (None, None)
    return run.checkpoints.steps()[-1] if run else step, before, after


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
    rewards, samples = config.taught_steps < config.steps, config.reward.samples
    if rewards and samples > 1 and not config.sampling.temperature:
        raise AfcurlError("At sampling.temperature 0 a group's completions are all alike. Set reward.samples=1.")
    if rewards and config.baseline.kind == "batch" and config.batch_size * samples == 1:
        log.warning("At batch size 1 the batch's mean is the reward itself. Using the moving average as the baseline.")
    if config.region.kind != "boxed" and "\\boxed" in config.prompt.system:
        log.warning(
            "prompt.system asks for \\boxed{}, but region.kind is '%s'. Write {marker} there.", config.region.kind
        )
