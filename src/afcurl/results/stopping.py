"""When validation no longer improves. It follows from the logged validations alone, so a resumed run stops alike."""

from collections.abc import Mapping

from afcurl.core.config import schema
from afcurl.runs.folder import RunFolder
from afcurl.tasks.kind import MainScore

_NOTHING_LEFT = 0.99  # A few hundred problems cannot show a gain on this.


def has_stalled(scores: Mapping[int, MainScore], settings: schema.Validation) -> bool:
    """`scores` are those of the validations so far, by step."""
    scheduled = [step for step in scores if step and settings.every and step % settings.every == 0]
    if not settings.patience or not scheduled or scheduled[-1] != max(scores):
        return False
    last, values = scores[scheduled[-1]], [scores[step].value for step in scheduled]
    # A model still at chance has not stalled: a hard rule is often learned suddenly, after many flat steps.
    if last.guess is not None and last.low <= last.guess:
        return False
    since_best = len(values) - 1 - values.index(max(values))
    is_solved = last.guess is not None and len(values) > 1 and min(values[-2:]) >= _NOTHING_LEFT
    return since_best >= settings.patience or is_solved


def unfinished_at(run: RunFolder) -> int | None:
    """Return the last saved step of a run that has more to take."""
    config, steps = run.config(), run.checkpoints.steps()
    if steps and steps[-1] < config.steps and not has_stalled(run.scores(), config.validation):
        return steps[-1]
    return None
