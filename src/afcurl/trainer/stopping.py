"""When validation no longer improves. It follows from the logged validations alone, so a resumed run stops alike."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from afcurl.core.config import schema
from afcurl.results.validation import Validation

_NOTHING_LEFT = 0.99  # a few hundred problems cannot show a gain on this


class Mark(NamedTuple):
    step: int
    score: float
    beats_guessing: bool
    is_rate: bool = True  # a reward has no known top

    @classmethod
    def of(cls, validation: Validation) -> Self:
        scores = validation.scores
        if scores.reward is not None:
            return cls(validation.step, scores.reward, True, False)
        if on_labels := scores.on_labels:
            return cls(
                validation.step, on_labels.balanced_accuracy, on_labels.balanced_accuracy_low > on_labels.balanced_guess
            )
        return cls(validation.step, scores.accuracy, scores.accuracy_low > scores.guess_accuracy)


def has_stalled(marks: Sequence[Mark], settings: schema.Validation) -> bool:
    """A model still at chance has not stalled: a hard rule is often learned suddenly, after many flat steps."""
    scheduled = [mark for mark in marks if mark.step and settings.every and mark.step % settings.every == 0]
    if not settings.patience or not scheduled or scheduled[-1] != marks[-1] or not marks[-1].beats_guessing:
        return False
    scores = [mark.score for mark in scheduled]
    since_best = len(scores) - 1 - scores.index(max(scores))
    is_solved = marks[-1].is_rate and len(scores) > 1 and min(scores[-2:]) >= _NOTHING_LEFT
    return since_best >= settings.patience or is_solved
