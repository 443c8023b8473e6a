"""One HTML page that says what training did, and needs no network."""

from importlib.resources import files
from os import PathLike
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from afcurl.errors import AfcurlError
from afcurl.files import Names, as_names, write_whole
from afcurl.reporting import figures
from afcurl.reporting.evidence import read_runs
from afcurl.results import comparison, tables

_SIGNATURE = b'<meta name="generator" content="afcurl">'


def report(runs: Names, *, out: str | PathLike[str] = "report.html") -> Path:
    """Write the page for one run or several, from their logs and their saved evaluations. Returns its path."""
    path = Path(out)
    if not (read := read_runs(as_names(runs))):
        raise AfcurlError("Name at least one run.")
    results = [one.result for run in read for one in run.measurements]
    everyone, style = tables.with_bases(results), figures.styles(read)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(_asset("page.html")).render(
        runs=read,
        style=style,
        curves=figures.learning_curves(read, style),
        results=everyone,
        by_data=figures.by_data(everyone),
        budgets=figures.budget_curves(everyone, style),
        tables=tables.of_evaluation(results) if results else [],
        completions=figures.completions(read),
        accuracies=tables.ACCURACIES,
        headline=comparison.headline,
        reasons=comparison.reasons,
        phases=figures.phases,
        window=figures.window,
        css=_asset("page.css"),
        script=_asset("page.js"),
    )
    try:
        if path.exists() and (not path.is_file() or not _is_replaceable(path)):
            raise AfcurlError(f"{path} exists and is not a report. Choose another --out.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, page)
    except OSError as error:
        raise AfcurlError(f"The report cannot be written to {path}: {error.strerror}.") from error
    return path


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _is_replaceable(path: Path) -> bool:
    with path.open("rb") as file:
        return not (start := file.read(1000)) or _SIGNATURE in start
