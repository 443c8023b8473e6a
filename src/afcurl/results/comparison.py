"""A trained model against its base, problem by problem, and the verdict in words."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from afcurl.results.attempts import ByProblem, guess_accuracy, shares
from afcurl.stats import Estimate, paired_difference, wilson_interval


def compare(trained: ByProblem, base: ByProblem) -> dict[str, Any]:
    def difference(own: str, of_base: str) -> Estimate:
        return paired_difference(shares(trained, own), shares(base, of_base), min(map(len, trained)))

    def rate(problems: ByProblem, measure: str) -> float:
        return fmean(shares(problems, measure))

    reading, own_reading = (max(("lenient", "forced"), key=lambda m: rate(side, m)) for side in (base, trained))
    change, gain = difference("correct", "correct"), difference("correct", reading)
    accuracy, before, control = rate(trained, "correct"), rate(base, "correct"), rate(base, reading)
    guess = guess_accuracy(trained)
    verdict = "better" if change.low > 0 else "worse" if change.high < 0 else "not distinguishable"
    # A model that has only learned which answer is the commonest can beat the control too.
    skill = gain.low > 0 and wilson_interval(accuracy, len(trained))[0] > guess
    marks_more = difference("boxed", "boxed").low > 0
    return {
        "problems": len(trained),
        "accuracy": accuracy,
        "guess_accuracy": guess,
        "boxed_rate": rate(trained, "boxed"),
        "base_accuracy": before,
        "base_boxed_rate": rate(base, "boxed"),
        "control": control,
        "difference": change.value,
        "difference_low": change.low,
        "difference_high": change.high,
        "gain": gain.value,
        "gain_low": gain.low,
        "gain_high": gain.high,
        "verdict": verdict,
        "learned": "skill" if skill else "format" if marks_more else "nothing shown",
        # Read as kindly as the base, or any model that does not mark its answers would have lost skill.
        "lost_skill": difference(own_reading, reading).high < 0,
        "format_share": min(1.0, (max(control, guess) - before) / change.value) if verdict == "better" else None,
    }


def headline(comparison: Mapping[str, Any]) -> str:
    verdict, learned = comparison["verdict"], comparison["learned"]
    if comparison["lost_skill"]:
        lesson = "it learned the format and lost skill" if learned == "format" else "it lost skill"
    elif learned == "nothing shown":
        lesson = "no gain in skill is shown" if verdict == "better" else ""
    else:
        lesson = "it gained skill" if learned == "skill" else "it learned the format, and no gain in skill is shown"
    opening = {"better": "Better than its base", "worse": "Worse than its base"}.get(
        verdict, "Not distinguishable from its base in accuracy"
    )
    return f"{opening}: {lesson}." if lesson else f"{opening}."


def reasons(comparison: Mapping[str, Any]) -> list[str]:
    change, gain = (points(comparison, name) for name in ("difference", "gain"))
    lines = [
        "Accuracy went from {base_accuracy:.1%} to {accuracy:.1%} on {problems:,} problems, a change of {change}.",
        "The base scores {control:.1%} when its format is forgiven. Against that control, the change is {gain}.",
        "Marked answers went from {base_boxed_rate:.0%} to {boxed_rate:.0%}.",
    ]
    if comparison["format_share"] is not None:
        lines[2] += " Format accounts for {format_share:.0%} of the rise in accuracy."
    if comparison["gain_low"] > 0 and comparison["learned"] != "skill":
        lines.append("It is not clearly above always giving the commonest answer, which scores {guess_accuracy:.1%}.")
    return [line.format_map({**comparison, "change": change, "gain": gain}) for line in lines]


def points(comparison: Mapping[str, Any], name: str) -> str:
    value, low, high = (100 * comparison[name + end] for end in ("", "_low", "_high"))
    return f"{value:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"
