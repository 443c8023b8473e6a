"""Which step of a run is used: the last, the one that validated best, or one that the user names."""

import logging
from collections.abc import Sequence
from pathlib import Path

from afcurl.core.errors import AfcurlError
from afcurl.core.types import ADAPTER_FILES
from afcurl.runs.folder import RunFolder

log = logging.getLogger(__name__)


def best_step(run: RunFolder, among: Sequence[int] | None = None) -> int | None:
    """Return the kept step, or the step of `among`, with the highest main score. Of equals, it is the last."""
    steps = run.checkpoints.steps() if among is None else among
    values = {step: score.value for step, score in run.scores().items()}
    if 0 in values and run.is_surveyed:  # A step must beat the control, whose format is forgiven.
        first = run.validations()[0]
        values[0] = max(first["lenient_accuracy"], first["forced_accuracy"])
    ranked = [(value, step) for step, value in values.items() if step in steps]
    return max(ranked)[1] if ranked else None


def better_step(run: RunFolder) -> int | None:
    """Return the earlier step that is shipped in place of the last, if there is one."""
    if not run.config().validation.ship_best or has_learned_dev(run):
        return None
    best = best_step(run)
    return best if best in run.checkpoints.steps()[:-1] else None


def shipped_step(run: RunFolder) -> int | None:
    better = better_step(run)
    return max(run.checkpoints.steps(), default=None) if better is None else better


def prefers_lenient(run: RunFolder) -> bool:
    """Tell whether reading the shipped step's unmarked replies got more dev answers right than forcing them did."""
    step = shipped_step(run)
    validations = (record for record in run.validations() if record["step"] == step)
    return any((one.get("lenient_accuracy") or 0) > (one.get("forced_accuracy") or 0) for one in validations)


def has_learned_dev(run: RunFolder, step: int | None = None) -> bool:
    """Tell whether a step, by default the last, was taught the dev rows. No validation can then judge it."""
    if step is None:
        step = max(run.checkpoints.steps(), default=0)
    return 0 < run.config().teach.dev_after < step and bool(run.scores())


def adapter_at(run: RunFolder, which: str | int) -> tuple[dict[str, bytes], int]:
    """Return the files and the step of `chosen`. They are read at once, as a live run prunes its checkpoints."""
    folder, step = chosen(run, which)
    return {name: (folder / name).read_bytes() for name in ADAPTER_FILES}, step


def chosen(run: RunFolder, which: str | int) -> tuple[Path, int]:
    """Return the adapter's folder and the step that "auto", "last", "best" or a step's number stands for."""
    which = str(which).strip().lower()
    if which == "auto":
        announce_choice(run, advice=" --checkpoint last takes the last.")
        which = automatic_choice(run)
    if which not in ("last", "best") and not which.isdecimal():
        raise AfcurlError(f"--checkpoint takes auto, last, best or a step's number, but was given '{which}'.")
    steps = run.checkpoints.steps()
    if not steps and not run.adapter.is_dir():
        raise AfcurlError(f"The run {run.path} has no adapter yet. Resume it with the command that started it.")
    last = steps[-1] if steps else sum(1 for _ in run.records("metrics"))
    step = last if which == "last" else best_step(run) if which == "best" else int(which)
    if step is None:
        raise AfcurlError(f"The run {run.path} was not validated, so it has no best checkpoint. Use the last.")
    if step != last and step not in steps:
        kept = ", ".join(map(str, steps)) or "none"
        raise AfcurlError(f"The run {run.path} has no checkpoint of step {step}. The steps kept are: {kept}.")
    fallbacks = steps[:-1][::-1] if which == "last" else []
    for number in (step, *fallbacks):
        if folder := _whole_adapter(run, number, is_last=number == last):
            if number != step:
                log.warning("The adapter of step %d is damaged. Using that of step %d.", step, number)
            return folder, number
    raise AfcurlError(f"The adapter of step {step} in {run.path} is damaged. Choose another --checkpoint.")


def automatic_choice(run: RunFolder) -> str:
    """Return what "auto" stands for."""
    step = better_step(run)
    return "last" if step is None else str(step)


def announce_choice(run: RunFolder, advice: str = "") -> None:
    """Say so if "auto" is not the last step."""
    step = better_step(run)
    if step is not None:
        log.info("Using step %d of %s, which validated best.%s", step, run.path, advice)
    if step == 0:
        log.warning("Step 0 is the model before training, as no later step did as well.")


def _whole_adapter(run: RunFolder, step: int, is_last: bool) -> Path | None:
    # The checkpoint comes first, as `adapter/` changes while a run trains.
    folders = [run.checkpoints.folder(step), run.adapter] if is_last else [run.checkpoints.folder(step)]
    return next((folder for folder in folders if run.checkpoints.read(step, ADAPTER_FILES, folder)), None)
