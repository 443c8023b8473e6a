"""The verdict in words."""

from collections.abc import Iterator

from afcurl.core.stats import Estimate
from afcurl.results.classical import Classical
from afcurl.results.comparison import Comparison
from afcurl.results.unlimited import Unlimited

_AS_ACCURATE = 0.05  # the largest loss that the interval may leave open
_NEARLY_ALL = 0.95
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
    if comparison.unlimited and (standing := _standing(comparison.unlimited)):
        sentences.append(standing)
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


def _standing(unlimited: Unlimited) -> str:
    """Say how a run compares with the untrained model that has room, unless the problems are too few to tell."""
    if unlimited.lead_low > 0:
        how = "more accurate than"
    elif unlimited.lead_high < 0:
        how = "less accurate than"
    elif unlimited.lead_low > -_AS_ACCURATE:
        how = "as accurate as"
    else:
        return ""
    limit = "no limit" if unlimited.finished_rate >= _NEARLY_ALL else f"{unlimited.max_new_tokens:,} tokens"
    share = unlimited.run_mean_tokens / unlimited.mean_tokens
    return f"It is {how} the untrained model with {limit}, in {share:.0%} of the tokens."


def _with_room(unlimited: Unlimited) -> str:
    lead = _points(Estimate(unlimited.lead, unlimited.lead_low, unlimited.lead_high))
    return (
        f"With room for {unlimited.max_new_tokens:,} tokens and its format forgiven, the untrained model scores "
        f"{unlimited.accuracy:.1%} in {unlimited.mean_tokens:.0f} tokens, on {unlimited.problems:,} of the problems. "
        f"The run scores {unlimited.run_accuracy:.1%} on those in {unlimited.run_mean_tokens:.0f}, a change of {lead}."
    )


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
        asked = (
            f"it is asked {found.control_asked}, the best way that was surveyed, and " if found.control_asked else ""
        )
        yield (
            f"The base scores {change.control:.1%} when {asked}its format is forgiven. "
            f"Against that control, the change is {_points(change.gain)}."
        )
        if found.unlimited:
            yield _with_room(found.unlimited)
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
