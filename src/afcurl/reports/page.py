"""The report's HTML."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, FunctionLoader, StrictUndefined

from afcurl.reports import figures
from afcurl.reports.comparing import matches
from afcurl.reports.evidence import Run
from afcurl.results import tables
from afcurl.results.result import with_bases

_SIGNATURE = b'<meta name="generator" content="afcurl">'


def render(runs: Sequence[Run]) -> str:
    results = [one.result for run in runs for one in run.measurements]
    working, style, compared = tables.with_working(with_bases(results)), figures.styles(runs), matches(runs)
    return TEMPLATES.get_template("page.html").render(
        runs=runs,
        style=style,
        matches=compared,
        mistakes=[table for run in runs for one in run.evidence for table in tables.of_kind(one.result)],
        completions=figures.completions(runs, compared),
        curves=figures.learning_curves(runs, style),
        surveys=[*filter(None, map(figures.against_survey, runs))],
        working=working,
        by_data=figures.by_data(working),
        budgets=figures.budget_curves(working, style),
        tables=[
            *(tables.of_scores(results) if results else []),
            *(run.survey.table() for run in runs if run.survey),
            *filter(None, (run.stages for run in runs)),
        ],
        accuracies=tables.accuracies_of(results),
        bars=figures.bars,
        phases=figures.phases,
        window=figures.window,
        css=_asset("page.css"),
        script=_asset("page.js"),
    )


def _asset(name: str) -> str:
    return files("afcurl.reports").joinpath(name).read_text(encoding="utf-8")


TEMPLATES = Environment(
    loader=FunctionLoader(_asset), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)


def is_replaceable(path: Path) -> bool:
    with path.open("rb") as file:
        return not (start := file.read(1000)) or _SIGNATURE in start
