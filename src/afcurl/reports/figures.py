"""What the page shows of the runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from afcurl.core.attempts import Attempt
from afcurl.core.config.values import term_name
from afcurl.reports.charts import LineChart, Phase, Series, smoothed
from afcurl.reports.comparing import Match
from afcurl.reports.evidence import Run
from afcurl.results.result import Result
from afcurl.results.scores import Scores
from afcurl.results.verdict import Verdict
from afcurl.tasks.kind import MainScore

_COLOURS = 6


def styles(runs: Sequence[Run]) -> dict[str, str]:
    """A CSS class for each name. A base is grey, unless there are several."""
    classes: dict[str, str] = {}
    bases: dict[str, str] = {}
    for run in runs:
        steps = list(dict.fromkeys(one.result.model for one in run.measurements))
        for name in dict.fromkeys([run.name, *steps[1:]]):
            classes[name] = f"c{len(set(classes.values())) % _COLOURS}"
        classes |= dict.fromkeys(steps[:1], classes[run.name])
        for one in run.measurements:
            if one.result.base:
                bases.setdefault(one.result.base.model, f"{classes[run.name]} base")
    return classes | (bases if len(bases) > 1 else dict.fromkeys(bases, "grey base"))


def phases(run: Run) -> Iterator[Phase]:
    curriculum, taught = run.config.curriculum, run.config.taught_steps
    spans = [Phase("teach", 0, taught), Phase("reward", taught, len(run.metrics))]
    if not taught:
        spans = [Phase("guided finish", 0, run.config.guide.steps)]
    if curriculum.enabled:
        first = taught + curriculum.phase1_steps
        ramped = first + curriculum.ramp_steps
        spans[1:] = [
            Phase("phase 1", taught, first),
            Phase("ramp", first, ramped),
            Phase("phase 2", ramped, len(run.metrics)),
        ]
    for name, start, end in spans:
        if start < min(end, len(run.metrics)):
            yield Phase(name, start, min(end, len(run.metrics)))


def window(run: Run) -> int:
    """Steps in a moving mean: about 64 completions, or a fifth of a short run."""
    return max(1, min(len(run.metrics) // 5, max(64 // run.config.batch_size, len(run.metrics) // 60))) | 1


def learning_curves(runs: Sequence[Run], style: Mapping[str, str]) -> list[LineChart]:
    # Runs with different schedules would draw over each other. The caption lists those.
    schedules = {tuple(phases(run)) for run in runs}
    shared = schedules.pop() if len(schedules) == 1 else ()

    def curve(
        title: str,
        value: Callable[[Run, Mapping[str, Any]], float | None],
        is_rate: bool = False,
        stage: str = "reward",
    ) -> LineChart:
        lines = ((run, [m for m in run.metrics if m.get("stage", "reward") == stage]) for run in runs)
        points = ((run, [(m["step"], y) for m in own if (y := value(run, m)) is not None]) for run, own in lines)
        series = [Series(run.name, style[run.name], smoothed(own, window(run))) for run, own in points if own]
        return LineChart(title, "step", series, is_rate, shared)

    def validated(title: str, value: Callable[[Scores], float | None], is_rate: bool = False) -> LineChart:
        points = ((run, [(v.step, y) for v in run.validations if (y := value(v.scores)) is not None]) for run in runs)
        series = [Series(run.name, style[run.name], own, dotted=True) for run, own in points if own]
        return LineChart(title, "step", series, is_rate, shared)

    def of_main_score(main: MainScore) -> LineChart:
        def value(scores: Scores) -> float | None:
            return scores.score.value if scores.score.name == main.name else None

        return validated(f"{main.title} in validation", value, is_rate=main.guess is not None)

    def of_term(name: str) -> list[LineChart]:
        return [
            curve(f"Term {name} in training", lambda _, m: m.get("terms", {}).get(name)),
            validated(f"Term {name} in validation", lambda s: s.on_rewards.terms.get(name) if s.on_rewards else None),
        ]

    terms = dict.fromkeys(term_name(name) for run in runs for name in run.config.reward.function)
    mains = {run.validations[0].scores.score.title: run.validations[0].scores.score for run in runs if run.validations}
    charts = [
        *map(of_main_score, mains.values()),
        curve("Loss in teaching", lambda _, m: m["loss"] or 0.0, stage="teach"),
        curve("Reward", lambda _, m: m["reward"]),
        *(chart for name in terms for chart in of_term(name)),
        curve("Accuracy in training", lambda _, m: m["accuracy"], is_rate=True),
        curve("Marked answers", lambda _, m: m["boxed_rate"], is_rate=True),
        curve("Tokens in a completion", lambda run, m: m["tokens"] / run.config.batch_size / run.config.reward.samples),
        curve("Entropy, in nats", lambda _, m: m["entropy"]),
    ]
    return [chart for chart in charts if chart.series]


def by_data(results: Sequence[Result]) -> dict[str, list[Result]]:
    return {result.data: [other for other in results if other.data == result.data] for result in results}


def budget_curves(results: Sequence[Result], style: Mapping[str, str]) -> list[LineChart]:
    def series(result: Result) -> Series:
        points = [(int(budget), accuracy) for budget, accuracy in result.scores.accuracy_by_budget.items()]
        return Series(result.model, style[result.model], points, dotted=True)

    return [LineChart(data, "budget, in tokens", [*map(series, own)], True) for data, own in by_data(results).items()]


def against_survey(run: Run) -> LineChart | None:
    """Each way of asking the untrained model is a point, and so is the run's best validation."""
    if not run.survey:
        return None
    styled = [(finding, f"c{number}") for number, finding in enumerate(run.survey.within_budget, 1)]
    series = [
        Series(f"Untrained, {finding.way.name}", style, [(finding.mean_tokens, finding.forgiven_accuracy)])
        for finding, style in [*styled, (run.survey.unlimited, "grey")]
    ]
    if trained := [validation for validation in run.validations if validation.step]:
        best = max(reversed(trained), key=lambda validation: validation.scores.accuracy)
        series.insert(0, Series(f"Step {best.step}", "c0", [(best.scores.mean_tokens, best.scores.accuracy)]))
    return LineChart(f"Accuracy of {run.name} on dev problems", "mean tokens", series, is_rate=True)


def bars(verdict: Verdict) -> list[tuple[str, float, str]]:
    """Return the name, the length from 0 to 1 and the figure of each bar, with the run's first."""
    score = verdict.score
    values = {"this run": score.value, **{other.name: other.score for other in verdict.alternatives}}
    ends = [0, *values.values()] if score.guess is None else [0, 1]
    span = (max(ends) - min(ends)) or 1
    return [(name, (value - min(ends)) / span, score.shown(value)) for name, value in values.items()]


def completions(runs: Sequence[Run], matches: Sequence[Match]) -> list[dict[str, Any]]:
    """For page.js: each row is a question, its gold, and the attempts of the two sides."""
    of_matches = [
        _browsed(
            overlap.name,
            (match.first, match.second),
            [attempts[0] for attempts in overlap.first],
            [attempts[0] for attempts in overlap.second],
        )
        for match in matches
        for overlap in match.overlaps
    ]
    of_runs = [
        _browsed(f"{one.result.model} on {one.result.data}", ("Before", "After"), one.before, one.after)
        for run in runs
        for one in run.measurements
    ]
    return [*of_matches, *of_runs]


def _browsed(name: str, sides: tuple[str, str], before: Sequence[Attempt], after: Sequence[Attempt]) -> dict[str, Any]:
    rows = [
        [new.prompt, new.answer, _shown(before[number]) if before else None, _shown(new)]
        for number, new in enumerate(after)
    ]
    return {"name": name, "sides": sides, "rows": rows}


def _shown(one: Attempt) -> dict[str, Any]:
    """Every second piece is an answer region. It is cut here, as JavaScript counts characters differently."""
    cuts = [0]
    for start, end in one.regions:
        cuts += [max(start, cuts[-1]), max(end, cuts[-1])]
    pieces = [one.completion[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)]
    flags = {name: getattr(one, name) for name in ("correct", "boxed", "lenient", "forced", "finished", "tokens")}
    return {"pieces": pieces, **flags, "graded": bool(one.answer), "reward": one.reward, "terms": [*one.terms.items()]}
