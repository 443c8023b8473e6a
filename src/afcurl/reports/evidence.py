"""What the runs' folders hold, gathered under names that tell it apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from afcurl.core.attempts import Attempt
from afcurl.core.config import Config
from afcurl.core.errors import AfcurlError
from afcurl.core.files import without_folder
from afcurl.core.types import Table
from afcurl.results.result import Measurement, Result
from afcurl.results.standing import leading, on_dev, on_tests
from afcurl.results.store import Store
from afcurl.results.survey import Survey, survey_of
from afcurl.results.tables import of_stages
from afcurl.results.validation import Validation, ends_of_stages, validations_of
from afcurl.runs.choosing import shipped_step
from afcurl.runs.folder import RunFolder
from afcurl.runs.settings import without_folders


@dataclass(frozen=True)
class Run:
    name: str
    folder: RunFolder
    config: Config
    metrics: Sequence[dict[str, Any]]
    validations: Sequence[Validation]
    measurements: Sequence[Measurement]  # with those of the verdicts first
    verdicts: int  # how many those are
    dev: Measurement | None
    survey: Survey | None

    @property
    def evidence(self) -> Sequence[Measurement]:
        return self.measurements[: self.verdicts]

    @property
    def stages(self) -> Table | None:
        ends = ends_of_stages(self.validations)
        return of_stages(self.validations[0], ends, self.survey is not None) if ends else None


def read_runs(names: Sequence[str]) -> list[Run]:
    """A page may be shared, so it names runs, models and files without their folders."""
    runs = [_read(name) for name in dict.fromkeys(names)]
    runs = [replace(run, name=_short_name(run.name, names)) for run in runs]
    named = iter(_named_apart([(run, one.result) for run in runs for one in run.measurements]))
    return [replace(run, measurements=[replace(one, result=next(named)) for one in run.measurements]) for run in runs]


def _short_name(name: str, others: Sequence[str]) -> str:
    """Keep as few parts of an absolute path as tell it from the others."""
    if not (path := Path(name)).is_absolute():
        return name
    for length in range(1, len(path.parts)):
        if sum(Path(other).parts[-length:] == path.parts[-length:] for other in set(others)) == 1:
            return "/".join(path.parts[-length:])
    return path.name


def _read(name: str) -> Run:
    folder = RunFolder.named(name)
    tests, dev = on_tests(folder), on_dev(folder)
    first = leading(tests, dev, shipped_step(folder))
    ordered = [*first, *(result for result in reversed(tests) if result not in first)]
    return Run(
        name=name,
        folder=folder,
        config=without_folders(folder.config()),
        metrics=list(folder.records("metrics")),
        validations=validations_of(folder),
        measurements=[dev if dev and result is dev.result else _evaluated(folder, result) for result in ordered],
        verdicts=len(first),
        dev=dev,
        survey=survey_of(folder),
    )


def _evaluated(folder: RunFolder, result: Result) -> Measurement:
    def attempts(of: Result) -> list[Attempt]:
        saved = Store(folder.evaluations, of.completions).in_order()
        if len(saved) != of.scores.samples:
            raise AfcurlError(f"Completions are missing from {folder.evaluations}. Evaluate on {of.data} again.")
        return saved

    shown = replace(result, data=without_folder(result.data))
    return Measurement(shown, attempts(result), attempts(result.base) if result.base else [])


def _named_apart(owned: Sequence[tuple[Run, Result]]) -> list[Result]:
    """Evaluations that were made at different times can share a name and differ in their settings."""

    def model(run: Run, result: Result) -> str:
        several = len({one.result.step for one in run.measurements}) > 1
        return f"{run.name}, step {result.step}" if several else run.name

    def data(result: Result) -> str:
        namesakes = [other for _, other in owned if (other.data, other.departures) == (result.data, result.departures)]
        notes = [result.departures]
        if any(_size(other) != _size(result) for other in namesakes):
            notes.append(_size(result))
        elif result.identity and any(o.identity and o.identity.problems != result.identity.problems for o in namesakes):
            notes.append(f"version {result.identity.problems[:6]}")
        return f"{result.data} ({'; '.join(filter(None, notes))})" if any(notes) else result.data

    def short(run: Run, base: Result, of: Result) -> Result:
        name = f"{run.config.init} (the start)" if run.config.init else f"{Path(base.model).name} (untrained)"
        return replace(base, model=name, data=data(of))

    bases = [short(run, result.base, result) for run, result in owned if result.base]

    def base_of(run: Run, result: Result) -> Result | None:
        if not result.base:
            return None
        base = short(run, result.base, result)
        namesakes = {other.completions for other in bases if (other.model, other.data) == (base.model, base.data)}
        return replace(base, model=f"before {run.name}") if len(namesakes) > 1 else base

    return [replace(one, model=model(run, one), data=data(one), base=base_of(run, one)) for run, one in owned]


def _size(result: Result) -> str:
    return f"{result.scores.problems} problems, --k {result.scores.k}, {result.scores.max_new_tokens} tokens"
