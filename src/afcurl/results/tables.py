"""Results as tables of text, for a terminal, a Markdown file or a page."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from afcurl.results.arms import ArmResult
from afcurl.results.comparison import Comparison
from afcurl.results.label_scores import NO_LABEL, LabelScores
from afcurl.results.result import Result, with_bases
from afcurl.results.scores import Scores
from afcurl.results.validation import Validation
from afcurl.results.verdict import headline

ACCURACIES = (
    "Accuracy needs a marked answer. Lenient also reads an unmarked one, and forced makes the model give one. "
    "The higher of a base model's two is its control: only a gain over that is skill, not format."
)
_ACCURACY = "{accuracy:.1%} ({accuracy_low:.1%} to {accuracy_high:.1%})"
_PASS_AT_K = "{pass_at_k:.1%} ({pass_at_k_low:.1%} to {pass_at_k_high:.1%})"
_CHANGE = "{difference:+.3f} ({low:+.3f} to {high:+.3f})"
_BALANCED = {
    "Balanced accuracy": "{balanced_accuracy:.1%}",
    "  95% interval": "{balanced_accuracy_low:.1%} to {balanced_accuracy_high:.1%}",
    "  guessing": "{balanced_guess:.1%}",
}
_WHOLE_CONFUSION, _CONFUSIONS_SHOWN = 8, 10
_SCORES = {
    "Accuracy": "{accuracy:.1%}",
    "  95% interval": "{accuracy_low:.1%} to {accuracy_high:.1%}",
    "Lenient accuracy": "{lenient_accuracy:.1%}",
    "Forced accuracy": "{forced_accuracy:.1%}",
    "Boxed": "{boxed_rate:.1%}",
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
_AGAINST_BASE = {
    "Accuracy": "{accuracy:.1%}",
    "Base": "{base_accuracy:.1%}",
    "Difference": "{difference:+.1%} ({difference_low:+.1%} to {difference_high:+.1%})",
    "Control": "{control:.1%}",
    "Gain over control": "{gain:+.1%} ({gain_low:+.1%} to {gain_high:+.1%})",
}


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def scores(title: str, columns: Sequence[tuple[str, Scores]]) -> Table:
    """One data set, with a column for each model."""
    lines = dict(_SCORES)
    if not columns[0][1].has_golds:
        lines = {name: _SCORES[name] for name in ("Finished", "Mean tokens", "Mean characters")}
    elif (k := columns[0][1].k) > 1:
        lines[f"pass@{k}"] = _PASS_AT_K
    rows = [[name, *(_cell(form, own) for _, own in columns)] for name, form in lines.items()]
    if all(on_labels := [own.on_labels for _, own in columns]):
        rows[:0] = [[name, *(_cell(form, own) for own in on_labels if own)] for name, form in _BALANCED.items()]
    rewards = [_of_rewards(own) for _, own in columns]
    rows[:0] = [[name, *(own.get(name, "-") for own in rewards)] for name in rewards[-1]]
    return Table("", [title, *(name for name, _ in columns)], rows)


def accuracies_of(results: Iterable[Result]) -> str:
    """What the words mean, unless none of them is shown."""
    return ACCURACIES if any(result.scores.has_golds for result in results) else ""


def _of_rewards(scores: Scores) -> dict[str, str]:
    if not (own := scores.on_rewards):
        return {}
    total = {} if own.reward is None else {"Reward": f"{own.reward:.3f}"}
    terms = {f"Term {name}": f"{value:.3f}" for name, value in own.terms.items()}
    return total | terms | {"Distinct completions": f"{own.distinct_rate:.1%}"}


def of_evaluation(results: Sequence[Result]) -> list[Table]:
    rewarded, graded = [r for r in results if r.scores.on_rewards], [r for r in results if r.scores.has_golds]
    return [*(_of_functions(rewarded) if rewarded else ()), *(_of_golds(graded) if graded else ())]


def _of_functions(results: Sequence[Result]) -> list[Table]:
    cells = [(result, _of_rewards(result.scores)) for result in with_bases(results)]
    names = _distinct(name for _, own in cells for name in own)
    rows = [[result.model, result.data, *(own.get(name, "-") for name in names)] for result, own in cells]
    changes = [
        [result.model, result.data, name, _CHANGE.format_map(change), verdict]
        for result in results
        if (found := result.comparison)
        for name, change, verdict in [
            *([("Reward", found.reward_change, headline(found))] if found.reward_change else []),
            *((f"Term {term}", own, "") for term, own in found.term_changes.items()),
        ]
    ]
    against = Table("Each run's change from its base, with 95% intervals", ["Model", "Data", "Of", "By", ""], changes)
    return [Table("Your reward functions", ["Model", "Data", *names], rows), *[against] * bool(changes)]


def _of_golds(results: Sequence[Result]) -> list[Table]:
    everyone = with_bases(results)
    tables = [
        across_data("Lenient accuracy, the measure of the paper's Table 1", everyone, "{lenient_accuracy:.1%}"),
        across_data("Accuracy, with its 95% interval", everyone, _ACCURACY),
        across_data("Forced accuracy", everyone, "{forced_accuracy:.1%}"),
    ]
    if any(result.scores.k > 1 for result in results):
        tables.append(across_data("pass@K, with its 95% interval", everyone, _PASS_AT_K + ", K = {k}"))
    compared = [
        [r.model, r.data, *_cells(_AGAINST_BASE, r.comparison), headline(r.comparison, r.classical)]
        for r in results
        if r.comparison
    ]
    if compared:
        title = "Each run against its own base, with 95% intervals"
        tables.append(Table(title, ["Model", "Data", *_AGAINST_BASE, "Verdict"], compared))
    return [*tables, behaviour(everyone), *(table for result in results for table in of_labels(result))]


def of_labels(result: Result, subject: str = "") -> list[Table]:
    """Each label's recall and precision, and the confusion matrix or, with many labels, its largest mistakes."""
    if not (own := result.scores.on_labels):
        return []

    def share(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}"

    rows = [
        [label, f"{of['count']:,}", share(of["recall"]), share(of["precision"])] for label, of in own.labels.items()
    ]
    subject = subject or f"{result.model} on {result.data}"
    labels = Table(
        f"Labels, {subject}: {own.balanced_accuracy:.1%} balanced", ["Label", "Problems", "Recall", "Precision"], rows
    )
    if len(own.labels) <= _WHOLE_CONFUSION:
        answers = [*own.labels, *{NO_LABEL for row in own.confusion.values() if NO_LABEL in row}]
        rows = [[gold, *(f"{row.get(answer, 0):,}" for answer in answers)] for gold, row in own.confusion.items()]
        return [labels, Table(f"Confusion matrix, {subject}", ["Gold", *(f"Said {a}" for a in answers)], rows)]
    mistakes = [
        (count, gold, said) for gold, row in own.confusion.items() for said, count in row.items() if said != gold
    ]
    rows = [[gold, said, f"{count:,}"] for count, gold, said in sorted(mistakes, reverse=True)[:_CONFUSIONS_SHOWN]]
    return [labels, Table(f"The commonest confusions, {subject}", ["Gold", "Said", "Times"], rows)]


def of_stages(first: Validation, ends: Sequence[Validation]) -> Table:
    rows = [
        [
            f"After {end.stage}, step {end.step}",
            f"{end.scores.accuracy:.1%}",
            f"{end.scores.accuracy - start.scores.accuracy:+.1%}",
        ]
        for start, end in pairwise([first, *ends])
    ]
    header = [f"{first.scores.problems} dev problems", "Accuracy", "Added"]
    return Table("What each stage added", header, [["Before", f"{first.scores.accuracy:.1%}", ""], *rows])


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
    if not (results := [result for result in results if result.scores.has_golds]):
        return []
    budgets = list(results[0].scores.accuracy_by_budget)
    rows = [[r.model, r.data, *(f"{r.scores.accuracy_by_budget[b]:.1%}" for b in budgets)] for r in results]
    return [Table("Accuracy within a budget of tokens", ["Model", "Data", *budgets], rows)]


def of_ablation(results: Sequence[ArmResult]) -> list[Table]:
    """The paper's Table 2, for each data set."""
    measures = {"Reward": ("reward", ".3f")} if results[0].spread("reward")[0] is not None else {}
    measures |= {
        "Accuracy": ("accuracy", ".1%"),
        "Lenient": ("lenient_accuracy", ".1%"),
        "Forced": ("forced_accuracy", ".1%"),
        "Gain over control": ("gain", ".1%"),
        "Boxed": ("boxed_rate", ".1%"),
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


def _cells(forms: Mapping[str, str], figures: Scores | Comparison) -> list[str]:
    return [_cell(form, figures) for form in forms.values()]


def _cell(form: str, figures: Scores | LabelScores | Comparison) -> str:
    first_field = form[1:].partition(":")[0]
    return "-" if getattr(figures, first_field) is None else form.format_map(vars(figures))


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
