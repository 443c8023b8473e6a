"""Whether the step that a run would ship is fit to be used."""

import logging

from afcurl.core.attempts import by_problem
from afcurl.core.errors import AfcurlError
from afcurl.results.comparison import compare
from afcurl.results.stopping import unfinished_at
from afcurl.results.validation import validations_of
from afcurl.runs.choosing import adapter_at
from afcurl.runs.folder import RunFolder

log = logging.getLogger(__name__)


def adapter_to_ship(run: RunFolder, checkpoint: str | int) -> tuple[dict[str, bytes], int]:
    """Return the adapter and its step. One that validates clearly below its control must be asked for by name."""
    adapter, step = adapter_at(run, checkpoint)
    if (last := unfinished_at(run)) is not None:
        steps = run.config().steps
        log.warning("%s is unfinished, at step %d of %d. Its `train` command resumes it.", run.path, last, steps)
    if str(checkpoint).strip().lower() != "auto":
        return adapter, step
    if step == 0 and run.is_surveyed:
        log.warning(
            "No step of %s beat its control, so this is the untrained model with the control's prompt.", run.path
        )
        return adapter, step
    validations = {validation.step: validation for validation in validations_of(run)}
    if 0 in validations and step in validations:
        trained, base = (by_problem(validations[own].attempts, 1) for own in (step, 0))
        change = compare(trained, base, validations[step].scores.kind).score_change
        if (change.gain or change.difference).high < 0:
            score, control = change.trained, change.base if change.control is None else change.control
            raise AfcurlError(
                f"Step {step} of {run.path} is clearly below its control: its {score.name} on the dev problems is "
                f"{score.shown(score.value)}, and the control's is {score.shown(control)}. Train it further, or use it "
                f"regardless with --checkpoint {step}."
            )
    return adapter, step
