"""A trained model against its base, problem by problem."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import TypeAdapter

from afcurl.core.attempts import ByProblem, golds_of, shares
from afcurl.core.stats import paired_difference
from afcurl.results.records import part_of
from afcurl.results.reward_scores import Change, term_changes
from afcurl.results.unlimited import Unlimited
from afcurl.tasks.kind import COMPARISON_DETAILS, Kind, MainChange, Reading

AgainstBase = Literal["better", "worse", "not distinguishable", "one answer"]

_WITHOUT_GOLDS = ("problems", "verdict", "only_answer", "score_change", "term_changes", "has_golds")


@dataclass(frozen=True)
class Comparison:
    """Stored as JSON under these names, which docs/reference.md explains."""

    problems: int
    accuracy: float
    guess_accuracy: float
    boxed_rate: float
    base_accuracy: float
    base_boxed_rate: float
    control: float
    difference: float
    difference_low: float
    difference_high: float
    gain: float
    gain_low: float
    gain_high: float
    score_change: MainChange  # which the verdict is of
    verdict: AgainstBase
    learned: Literal["skill", "format", "nothing shown"]
    lost_skill: bool
    format_share: float | None
    only_answer: str | None = None
    term_changes: Mapping[str, Change] = field(default_factory=dict)
    has_golds: bool = True
    control_asked: str | None = None  # the way of asking that a survey found best
    unlimited: Unlimited | None = None
    details: Mapping[str, Any] = field(default_factory=dict)  # of its kind, stored beside the other fields

    def record(self) -> dict[str, Any]:
        record = {name: x if self.has_golds or name in _WITHOUT_GOLDS else None for name, x in asdict(self).items()}
        del record["details"]
        record["score_change"] = self.score_change.record()
        return record | dict.fromkeys(COMPARISON_DETAILS) | dict(self.details)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        change = TypeAdapter(MainChange).validate_python(record["score_change"])
        details = {name: record.get(name) for name in COMPARISON_DETAILS}
        unlimited = part_of(record["unlimited"], Unlimited) if record.get("unlimited") else None
        return replace(part_of(record, cls), score_change=change, unlimited=unlimited, details=details)


def compare(trained: ByProblem, base: ByProblem, kind: Kind) -> Comparison:
    accuracy, on_golds, main = (_change(trained, base, own) for own in (Kind(), kind.of_golds, kind))
    assert accuracy.gain and accuracy.control is not None and on_golds.gain
    guess, rise = accuracy.trained.guess or 0.0, accuracy.difference
    k = min(map(len, trained))
    marks_more = paired_difference(shares(trained, "boxed"), shares(base, "boxed"), k).low > 0
    only_answer = kind.only_answer(trained)
    # A model that has only learned which answer is the commonest can beat the control too.
    has_skill = on_golds.gain.low > 0 and on_golds.trained.low > (on_golds.trained.guess or 0.0)
    learned: Literal["skill", "format", "nothing shown"] = "format" if marks_more or has_skill else "nothing shown"
    # The run is read as kindly as the base, or any model that does not mark its answers would have lost skill.
    forgiven = (_forgiven(side, kind.of_golds) for side in (trained, base))
    return Comparison(
        problems=len(trained),
        accuracy=accuracy.trained.value,
        guess_accuracy=guess,
        boxed_rate=fmean(shares(trained, "boxed")),
        base_accuracy=accuracy.base,
        base_boxed_rate=fmean(shares(base, "boxed")),
        control=accuracy.control,
        difference=rise.value,
        difference_low=rise.low,
        difference_high=rise.high,
        gain=accuracy.gain.value,
        gain_low=accuracy.gain.low,
        gain_high=accuracy.gain.high,
        score_change=main,
        verdict="one answer" if only_answer is not None else _verdict(main),
        learned="skill" if has_skill and only_answer is None else learned,
        lost_skill=kind.of_golds.change(next(forgiven), next(forgiven), trained).high < 0,
        format_share=min(1.0, (max(accuracy.control, guess) - accuracy.base) / rise.value) if rise.low > 0 else None,
        only_answer=only_answer,
        term_changes=term_changes(trained, base),
        has_golds=bool(trained[0][0].answer),
        details=kind.of_golds.comparison_details(on_golds) | kind.comparison_details(main),
    )


def _change(trained: ByProblem, base: ByProblem, kind: Kind) -> MainChange:
    after = kind.credits(trained)
    difference = kind.change(after, kind.credits(base), trained)
    change = MainChange(kind.main_score(trained), kind.main_score(base).value, difference)
    if not kind.needs_marker:
        return change
    control = _forgiven(base, kind)
    mean = fmean(control, kind.weights(golds_of(base)))
    return replace(change, control=mean, gain=kind.change(after, control, trained))


def _forgiven(problems: ByProblem, kind: Kind) -> list[float]:
    """Return the credits under whichever reading of unmarked answers scores more."""
    weights = kind.weights(golds_of(problems))
    readings: tuple[Reading, ...] = ("lenient", "forced")
    return max((kind.credits(problems, reading) for reading in readings), key=lambda own: fmean(own, weights))


def _verdict(change: MainChange) -> AgainstBase:
    if change.difference.low > 0:
        return "better"
    return "worse" if change.difference.high < 0 else "not distinguishable"
