"""Results as tables of text, for a terminal, a Markdown file or a page."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from afcurl.core.types import Table
from afcurl.results.arms import ArmResult
from afcurl.results.result import Result, with_bases
from afcurl.results.scores import Scores
from afcurl.results.validation import Validation

ACCURACIES = (
    "Accuracy needs a marked answer. Lenient also reads an unmarked one, and forced makes the model give one. "
    "The higher of a base model's two is its control: only a gain over that is skill, not format."
)
_PASS_AT_K = "{pass_at_k:.1%} ({pass_at_k_low:.1%} to {pass_at_k_high:.1%})"
_CHANGE = "{difference:+.3f} ({low:+.3f} to {high:+.3f})"
_OF_WORKING = {
    "Lenient accuracy": "{lenient_accuracy:.1%}",
    "Forced accuracy": "{forced_accuracy:.1%}",
    "Marked": "{boxed_rate:.1%}",
    "Finished": "{finished_rate:.1%}",
    "Mean tokens": "{mean_tokens:.1f}",
    "Mean characters": "{mean_chars:.1f}",
}
_BEHAVIOUR = {
    "Samples": "{samples:,}",
    "Correct": "{lenient_correct:,}",
    "Acc@1": "{lenient_accuracy:.1%}",
    "Boxed": "{boxed_rate:.1%}",
    "Boxed if correct": "{boxed_rate_correct:.1%}",
    "Boxed if incorrect": "{boxed_rate_incorrect:.1%}",
    "Chars": "{mean_chars:.0f}",
    "Chars if correct": "{mean_chars_correct:.0f}",
    "Chars if incorrect": "{mean_chars_incorrect:.0f}",
    "Think chars": "{mean_think_chars:.0f}",
}
_OF_ANY = {"Finished": "{finished_rate:.1%}", "Mean tokens": "{mean_tokens:.1f}"}


def scores(title: str, results: Sequence[Result]) -> Table:
    """One data set, with a column for each model and for its base."""
    everyone = with_bases(results)
    first, main = everyone[0].scores, [result.scores.score for result in everyone]
    rows = [
        [name, *(score.shown(score.value) if score.title == name else "-" for score in main)]
        for name in _distinct(score.title for score in main)
    ]
    rows.append(["  95% interval", *(f"{score.shown(score.low)} to {score.shown(score.high)}" for score in main)])
    controls = {r.base.completions: r.comparison.score_change.control for r in results if r.base and r.comparison}
    if any(control is not None for control in controls.values()):
        forgiven = [controls.get(result.completions) for result in everyone]
        rows.append(["  format forgiven", *("-" if control is None else f"{control:.1%}" for control in forgiven)])
    rewards = [_of_rewards(result.scores) for result in everyone]
    rows += [[name, *(own.get(name, "-") for own in rewards)] for name in rewards[-1] if name != main[0].title]
    lines = {"Plain accuracy": "{accuracy:.1%}"} if first.has_golds and first.score.name != "accuracy" else {}
    lines |= _OF_WORKING if first.kind.writes_working else _OF_ANY
    if len({result.scores.max_new_tokens for result in with_working(everyone)}) > 1:
        lines["Token limit"] = "{max_new_tokens:,}"
    if first.has_golds and first.k > 1:
        lines[f"pass@{first.k}"] = _PASS_AT_K
    rows += [[name, *(_cell(form, result.scores) for result in everyone)] for name, form in lines.items()]
    return Table("", [title, *(result.model for result in everyone)], rows)


def with_working(results: Iterable[Result]) -> list[Result]:
    """Return those to which the paper's measures apply."""
    return [result for result in results if result.scores.kind.writes_working]


def accuracies_of(results: Iterable[Result]) -> str:
    """What the words mean, unless none of them is shown."""
    return ACCURACIES if with_working(results) else ""


def _of_rewards(scores: Scores) -> dict[str, str]:
    if not (own := scores.on_rewards):
        return {}
    total = {} if own.reward is None else {"Reward": f"{own.reward:.3f}"}
    terms = {f"Term {name}": f"{value:.3f}" for name, value in own.terms.items()}
    return total | terms | {"Distinct completions": f"{own.distinct_rate:.1%}"}


def of_evaluation(results: Sequence[Result]) -> list[Table]:
    return [*(table for result in results for table in of_kind(result)), *of_scores(results)]


def of_scores(results: Sequence[Result]) -> list[Table]:
    everyone = with_bases(results)
    tables = [_main_scores(results)]
    if rewarded := [result for result in results if result.scores.on_rewards]:
        tables += _of_functions(rewarded)
    if sampled := [result for result in everyone if result.scores.k > 1 and result.scores.has_golds]:
        tables.append(across_data("pass@K, with its 95% interval", sampled, _PASS_AT_K + ", K = {k}"))
    if working := with_working(everyone):
        tables += [
            across_data("Lenient accuracy, the measure of the paper's Table 1", working, "{lenient_accuracy:.1%}"),
            across_data("Forced accuracy", working, "{forced_accuracy:.1%}"),
            behaviour(working),
        ]
    return tables


def _main_scores(results: Sequence[Result]) -> Table:
    rows = []
    for result in results:
        score, beside = result.scores.score, ["-", "-"]
        if result.verdict and result.verdict.alternatives:
            best = result.verdict.alternatives[0]
            beside = [f"{best.name}, {score.shown(best.score)}", score.shown_change(best.lead)]
        rows.append([result.model, result.data, f"{score.title} {score.with_interval}", *beside])
    return Table("Main scores", ["Model", "Data", "Score", "Best cheaper alternative", "Difference"], rows)


def _of_functions(results: Sequence[Result]) -> list[Table]:
    cells = [(result, _of_rewards(result.scores)) for result in with_bases(results)]
    names = _distinct(name for _, own in cells for name in own)
    rows = [[result.model, result.data, *(own.get(name, "-") for name in names)] for result, own in cells]
    changes = []
    for result in results:
        if not (found := result.comparison):
            continue
        if total := found.details.get("reward_change"):
            changes.append([result.model, result.data, "Reward", _CHANGE.format_map(total)])
        for term, change in found.term_changes.items():
            changes.append([result.model, result.data, f"Term {term}", _CHANGE.format_map(change)])
    against = Table("Each run's change from its base, with 95% intervals", ["Model", "Data", "Of", "By"], changes)
    means = Table("Your reward functions", ["Model", "Data", *names], rows)
    return [means, against] if changes else [means]


def of_kind(result: Result, subject: str = "") -> list[Table]:
    """Return the tables of the result's own kind, such as each label's recall."""
    scores = result.scores
    return scores.kind.of_golds.tables(scores.details, subject or f"{result.model} on {result.data}")


def of_stages(first: Validation, ends: Sequence[Validation], from_control: bool) -> Table:
    score = first.scores.score
    start = max(first.scores.lenient_accuracy, first.scores.forced_accuracy) if from_control else score.value
    rows = [["The control" if from_control else "Before", score.shown(start), ""]]
    for end, (before, after) in zip(ends, pairwise([start, *(end.scores.score.value for end in ends)]), strict=True):
        rows.append([f"After {end.stage}, step {end.step}", score.shown(after), f"{after - before:+.1%}"])
    return Table("What each stage added", [f"{first.scores.problems} dev problems", score.title, "Added"], rows)


def across_data(title: str, results: Sequence[Result], form: str) -> Table:
    cells = {(result.model, result.data): _cell(form, result.scores) for result in results}
    models, data = _distinct(r.model for r in results), _distinct(r.data for r in results)
    return Table(title, ["Model", *data], [[m, *(cells.get((m, d), "-") for d in data)] for m in models])


def behaviour(results: Sequence[Result]) -> Table:
    title = "Behaviour, as in the paper's Table A2 (correct is read leniently)"
    return Table(
        title, ["Model", "Data", *_BEHAVIOUR], [[r.model, r.data, *_cells(_BEHAVIOUR, r.scores)] for r in results]
    )


def by_budget(results: Sequence[Result]) -> list[Table]:
    """Return a table for each token limit, as the budgets are parts of that."""
    rows = defaultdict(list)
    for result in with_working(results):
        accuracies = result.scores.accuracy_by_budget
        rows[tuple(accuracies)].append([result.model, result.data, *(f"{one:.1%}" for one in accuracies.values())])
    return [Table("Accuracy within a budget of tokens", ["Model", "Data", *budgets], rows[budgets]) for budgets in rows]


def of_ablation(results: Sequence[ArmResult]) -> list[Table]:
    """The paper's Table 2, for each data set."""
    main = results[0].runs[0].scores.score
    measures = {
        main.title: (main.key, ".3f" if main.guess is None else ".1%"),
        "Accuracy": ("accuracy", ".1%"),
    }
    if with_working(results[0].runs):
        measures |= {
            "Lenient": ("lenient_accuracy", ".1%"),
            "Forced": ("forced_accuracy", ".1%"),
            "Gain over control": ("gain", ".1%"),
            "Marked": ("boxed_rate", ".1%"),
            "Chars": ("mean_chars", ".0f"),
        }

    def spread(result: ArmResult, key: str, form: str) -> str:
        mean, deviation = result.spread(key)
        return "-" if mean is None else f"{mean:{form}}" + ("" if deviation is None else f" ± {deviation:{form}}")

    tables = []
    for data in _distinct(result.data for result in results):
        arms = [result for result in results if result.data == data]
        seeds = max(len(result.seeds) for result in arms)
        over = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed, so the spread is unknown"
        rows = [[result.arm, *(spread(result, *measure) for measure in measures.values())] for result in arms]
        tables.append(Table(f"{data}, {arms[0].problems} problems: {over}", ["Arm", *measures], rows))
    return tables


def _cells(forms: Mapping[str, str], figures: Scores) -> list[str]:
    return [_cell(form, figures) for form in forms.values()]


def _cell(form: str, figures: Scores) -> str:
    first_field = form[1:].partition(":")[0]
    return "-" if getattr(figures, first_field) is None else form.format_map(vars(figures))


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
