"""The verdict in words."""

from afcurl.results.classical import Classical
from afcurl.results.comparison import Comparison
from afcurl.results.reward_scores import Change

_OPENINGS = {"better": "Better than its base", "worse": "Worse than its base"}


def headline(comparison: Comparison, classical: Classical | None = None) -> str:
    verdict, learned = comparison.verdict, comparison.learned
    if comparison.only_answer is not None:
        return one_answer(comparison.only_answer)
    if comparison.reward_change:
        loss = ", and it lost skill on the golds" * bool(comparison.has_golds and comparison.lost_skill)
        # A sum can rise because one of its terms was given up.
        fallen = [name for name, change in comparison.term_changes.items() if change["high"] < 0]
        given_up = f" Its {' and '.join(fallen)} fell." * bool(fallen and verdict == "better")
        return f"{_OPENINGS.get(verdict, 'Not distinguishable from its base')} by your reward{loss}.{given_up}"
    if comparison.lost_skill:
        lesson = "it learned the format and lost skill" if learned == "format" else "it lost skill"
    elif learned == "nothing shown":
        lesson = "no gain in skill is shown" if verdict == "better" else ""
    else:
        lesson = "it gained skill" if learned == "skill" else "it learned the format, and no gain in skill is shown"
    opening = _OPENINGS.get(verdict, "Not distinguishable from its base in accuracy")
    cheaper = ""
    if classical and classical.as_good:
        cheaper = (
            f" A classical model is {'better' if classical.lead_high < 0 else 'as good'}, and far cheaper to ship."
        )
    return (f"{opening}: {lesson}." if lesson else f"{opening}.") + cheaper


def one_answer(answer: str) -> str:
    return f"It gives one answer to everything, {answer[:60]!r}, so it has learned no decision."


def reasons(found: Comparison, classical: Classical | None = None) -> list[str]:
    terms = [f"The term {name} {_went(change)}." for name, change in found.term_changes.items()]
    accuracy = _of_accuracy(found, classical) if found.has_golds else []
    if not found.reward_change:
        return [*accuracy, *terms]
    return [
        f"On {found.problems:,} problems, the reward {_went(found.reward_change)}.",
        *terms * (len(terms) > 1),
        "A reward can rise while the text gets worse, so read the completions.",
        *accuracy,
    ]


def _went(change: Change) -> str:
    return (
        "went from {base:.3f} to {trained:.3f}, a change of {difference:+.3f} (95% interval {low:+.3f} to {high:+.3f})"
    ).format_map(change)


def _of_accuracy(found: Comparison, classical: Classical | None) -> list[str]:
    change = _points(found.difference, found.difference_low, found.difference_high)
    accuracy = (
        f"Accuracy went from {found.base_accuracy:.1%} to {found.accuracy:.1%} on {found.problems:,} problems, "
        f"a change of {change}."
    )
    marked = f"Marked answers went from {found.base_boxed_rate:.0%} to {found.boxed_rate:.0%}."
    if balanced := found.balanced:
        gain = _points(balanced["gain"], balanced["gain_low"], balanced["gain_high"])
        return [
            f"Balanced accuracy, in which every label counts alike, is {balanced['accuracy']:.1%}. "
            f"Guessing scores {balanced['guess']:.1%}, and the base's control {balanced['control']:.1%}.",
            f"Against that control, the change is {gain}.",
            *([beside(classical)] if classical else []),
            f"{accuracy} Always giving the commonest answer scores {found.guess_accuracy:.1%}.",
            marked,
        ]
    gain = _points(found.gain, found.gain_low, found.gain_high)
    lines = [
        accuracy,
        f"The base scores {found.control:.1%} when its format is forgiven. Against that control, the change is {gain}.",
        marked,
    ]
    if found.format_share is not None:
        lines[2] += f" Format accounts for {found.format_share:.0%} of the rise in accuracy."
    if found.gain_low > 0 and found.learned != "skill":
        lines.append(
            f"It is not clearly above always giving the commonest answer, which scores {found.guess_accuracy:.1%}."
        )
    return lines


def beside(classical: Classical) -> str:
    scores = " and ".join(f"{name} {own['balanced_accuracy']:.1%}" for name, own in classical.models.items())
    lead = _points(classical.lead, classical.lead_low, classical.lead_high)
    return f"Fitted on the same rows, balanced: {scores}. Against the best of those, the run is at {lead}."


def _points(value: float, low: float, high: float) -> str:
    return f"{100 * value:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f})"
