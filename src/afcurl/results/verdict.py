"""The verdict in words."""

from collections.abc import Iterator

from afcurl.core.stats import Estimate
from afcurl.results.classical import Classical
from afcurl.results.comparison import Comparison

_OPENINGS = {"better": "Better than its base", "worse": "Worse than its base"}


def headline(comparison: Comparison, classical: Classical | None = None) -> str:
    if comparison.only_answer is not None:
        return one_answer(comparison.only_answer)
    change, opening = comparison.score_change, _OPENINGS.get(comparison.verdict)
    if change.control is None:  # A score that forgives no format cannot tell it from skill.
        loss = ", and it lost skill on the golds" if comparison.has_golds and comparison.lost_skill else ""
        sentences = [f"{opening or 'Not distinguishable from its base'} by your {change.trained.name}{loss}."]
        # A sum can rise because one of its terms was given up.
        fallen = [name for name, term in comparison.term_changes.items() if term["high"] < 0]
        if fallen and comparison.verdict == "better":
            sentences.append(f"Its {' and '.join(fallen)} fell.")
        return " ".join(sentences)
    opening = opening or f"Not distinguishable from its base in {change.trained.name}"
    sentences = [f"{opening}: {lesson}." if (lesson := _lesson(comparison)) else f"{opening}."]
    if classical and classical.as_good:
        how_good = "better" if classical.lead_high < 0 else "as good"
        sentences.append(f"A classical model is {how_good}, and far cheaper to ship.")
    return " ".join(sentences)


def one_answer(answer: str) -> str:
    return f"It gives one answer to everything, {answer[:60]!r}, so it has learned no decision."


def reasons(comparison: Comparison, classical: Classical | None = None) -> list[str]:
    change = comparison.score_change
    went = (
        "went from {base:.3f} to {trained:.3f}, a change of {difference:+.3f} (95% interval {low:+.3f} to {high:+.3f})"
    )
    terms = [f"The term {name} {went.format_map(term)}." for name, term in comparison.term_changes.items()]
    on_golds = list(_on_golds(comparison, classical)) if comparison.has_golds else []
    if change.control is not None:
        return [*on_golds, *terms]
    difference, low, high = change.difference
    figures = went.format(base=change.base, trained=change.trained.value, difference=difference, low=low, high=high)
    return [
        f"On {comparison.problems:,} problems, the {change.trained.name} {figures}.",
        *(terms if len(terms) > 1 else ()),
        "A reward can rise while the text gets worse, so read the completions.",
        *on_golds,
    ]


def beside(classical: Classical, score_name: str) -> str:
    scores = " and ".join(f"{name} {score:.1%}" for name, score in classical.main_scores().items())
    lead = _points(Estimate(classical.lead, classical.lead_low, classical.lead_high))
    return f"Fitted on the same rows, in {score_name}: {scores}. Against the best of those, the run is at {lead}."


def _lesson(comparison: Comparison) -> str:
    if comparison.lost_skill:
        return "it learned the format and lost skill" if comparison.learned == "format" else "it lost skill"
    if comparison.learned == "skill":
        return "it gained skill"
    if comparison.learned == "format":
        return "it learned the format, and no gain in skill is shown"
    return "no gain in skill is shown" if comparison.verdict == "better" else ""


def _on_golds(found: Comparison, classical: Classical | None) -> Iterator[str]:
    change, score = found.score_change, found.score_change.trained
    if change.gain:
        yield (
            f"{score.title} went from {change.base:.1%} to {score.value:.1%} on "
            f"{found.problems:,} problems, a change of {_points(change.difference)}."
        )
        yield (
            f"The base scores {change.control:.1%} when its format is forgiven. "
            f"Against that control, the change is {_points(change.gain)}."
        )
        if change.gain.low > 0 and found.learned != "skill":
            yield f"It is not clearly above always giving the commonest answer, which scores {score.guess:.1%}."
        elif score.name != "accuracy":
            yield f"Guessing scores {score.guess:.1%}."
        if classical:
            yield beside(classical, score.name)
    marked = f"Marked answers went from {found.base_boxed_rate:.0%} to {found.boxed_rate:.0%}."
    if score.name != "accuracy":
        yield (
            f"Plain accuracy went from {found.base_accuracy:.1%} to {found.accuracy:.1%}. "
            f"Always giving the commonest answer scores {found.guess_accuracy:.1%} of that."
        )
    elif found.format_share is not None:
        marked += f" Format accounts for {found.format_share:.0%} of the rise in accuracy."
    yield marked


def _points(change: Estimate) -> str:
    return f"{100 * change.value:+.1f} points (95% interval {100 * change.low:+.1f} to {100 * change.high:+.1f})"
