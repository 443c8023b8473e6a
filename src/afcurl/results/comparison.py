"""A trained model against its base, problem by problem."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any, Literal, TypedDict

from afcurl.results.attempts import ByProblem, guess_accuracy, only_answer, shares
from afcurl.results.reward_scores import Change, only_completion, reward_change, term_changes
from afcurl.results.stats import Estimate, balanced_rate, balancing, paired_difference, wilson_interval


class Balanced(TypedDict):
    accuracy: float
    guess: float
    control: float
    gain: float
    gain_low: float
    gain_high: float


@dataclass(frozen=True)
class Comparison:
    """Stored as JSON under these names, which docs/evaluation.md explains."""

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
    verdict: Literal["better", "worse", "not distinguishable", "one answer"]
    learned: Literal["skill", "format", "nothing shown"]
    lost_skill: bool
    format_share: float | None
    only_answer: str | None = None
    balanced: Balanced | None = None  # on labels
    reward_change: Change | None = None  # which is then what the verdict is of
    term_changes: Mapping[str, Change] = field(default_factory=dict)
    has_golds: bool = True

    def record(self) -> dict[str, Any]:
        record = asdict(self)
        known = ("problems", "verdict", "only_answer", "reward_change", "term_changes", "has_golds")
        return {name: value if self.has_golds or name in known else None for name, value in record.items()}


def compare(trained: ByProblem, base: ByProblem, on_labels: bool = False) -> Comparison:
    """On labels, skill is judged by balanced accuracy."""
    plain = _compare(trained, base)
    if on_labels:
        plain = _on_labels(plain, trained, base)
    plain = replace(plain, term_changes=term_changes(trained, base), has_golds=bool(trained[0][0].answer))
    if change := reward_change(trained, base):
        plain = replace(plain, reward_change=change, verdict=_verdict(change["low"], change["high"]))
    if (answer := only_completion(trained) if change else only_answer(trained)) is None:
        return plain
    return replace(
        plain, verdict="one answer", learned="format" if plain.learned == "skill" else plain.learned, only_answer=answer
    )


def _verdict(low: float, high: float) -> Literal["better", "worse", "not distinguishable"]:
    return "better" if low > 0 else "worse" if high < 0 else "not distinguishable"


def _on_labels(plain: Comparison, trained: ByProblem, base: ByProblem) -> Comparison:
    golds, k = [attempts[0].answer for attempts in trained], min(map(len, trained))
    weights, right = balancing(golds), shares(trained, "correct")
    control, kindly = (
        max((shares(side, measure) for measure in ("lenient", "forced")), key=lambda own: fmean(own, weights))
        for side in (base, trained)
    )
    gain, accuracy = paired_difference(right, control, k, weights), balanced_rate(right, golds)
    guess = 1 / len(set(golds))
    skill = gain.low > 0 and accuracy.low > guess
    marks_more = paired_difference(shares(trained, "boxed"), shares(base, "boxed"), k).low > 0
    return replace(
        plain,
        learned="skill" if skill else "format" if marks_more else "nothing shown",
        lost_skill=paired_difference(kindly, control, k, weights).high < 0,
        balanced=Balanced(
            accuracy=accuracy.value,
            guess=guess,
            control=fmean(control, weights),
            gain=gain.value,
            gain_low=gain.low,
            gain_high=gain.high,
        ),
    )


def _compare(trained: ByProblem, base: ByProblem) -> Comparison:
    def difference(own: str, of_base: str) -> Estimate:
        return paired_difference(shares(trained, own), shares(base, of_base), min(map(len, trained)))

    def rate(problems: ByProblem, measure: str) -> float:
        return fmean(shares(problems, measure))

    reading, own_reading = (max(("lenient", "forced"), key=lambda m: rate(side, m)) for side in (base, trained))
    change, gain = difference("correct", "correct"), difference("correct", reading)
    accuracy, before, control = rate(trained, "correct"), rate(base, "correct"), rate(base, reading)
    guess = guess_accuracy(trained)
    # A model that has only learned which answer is the commonest can beat the control too.
    skill = gain.low > 0 and wilson_interval(accuracy, len(trained))[0] > guess
    marks_more = difference("boxed", "boxed").low > 0
    return Comparison(
        problems=len(trained),
        accuracy=accuracy,
        guess_accuracy=guess,
        boxed_rate=rate(trained, "boxed"),
        base_accuracy=before,
        base_boxed_rate=rate(base, "boxed"),
        control=control,
        difference=change.value,
        difference_low=change.low,
        difference_high=change.high,
        gain=gain.value,
        gain_low=gain.low,
        gain_high=gain.high,
        verdict=_verdict(change.low, change.high),
        learned="skill" if skill else "format" if marks_more else "nothing shown",
        # Read as kindly as the base, or any model that does not mark its answers would have lost skill.
        lost_skill=difference(own_reading, reading).high < 0,
        format_share=min(1.0, (max(control, guess) - before) / change.value) if change.low > 0 else None,
    )
