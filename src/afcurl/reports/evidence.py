"""What the runs' folders hold, gathered under names that tell it apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from afcurl.core.attempts import Attempt, by_problem
from afcurl.core.config import Config
from afcurl.core.errors import AfcurlError
from afcurl.core.files import without_folder
from afcurl.core.types import Table
from afcurl.results.classical import Classical
from afcurl.results.comparison import Comparison, compare
from afcurl.results.history import Problems, filed, foremost, problem_of
from afcurl.results.result import Measurement, Result
from afcurl.results.store import Store
from afcurl.results.survey import Survey, survey_of
from afcurl.results.tables import of_stages
from afcurl.results.validation import Validation, ends_of_stages, shipped_since_start, validations_of
from afcurl.runs.folder import RunFolder
from afcurl.runs.settings import without_folders
from afcurl.tasks.kind import Kind


@dataclass(frozen=True)
class Run:
    name: str
    config: Config
    metrics: Sequence[dict[str, Any]]
    validations: Sequence[Validation]
    measurements: Sequence[Measurement]
    survey: Survey | None = None

    @property
    def evidence(self) -> list[Measurement]:
        """The measurements that the verdict rests on."""
        compared = {id(one.result): one for one in self.measurements if one.before}
        results = foremost([one.result for one in compared.values()])
        # Problems with golds and without are not taken together.
        return [compared[id(one)] for one in results if one.scores.has_golds == results[0].scores.has_golds]

    def comparison(self) -> Comparison | None:
        """Over the problems of all its evidence together. One that several of them hold counts once."""
        after, before, counted = [], [], Problems()
        for one in self.evidence:
            met, k = Problems(), one.result.scores.k
            for own, of_base in zip(by_problem(one.after, k), by_problem(one.before, k), strict=True):
                met[problem := problem_of(own)] += 1
                if met[problem] > counted[problem]:
                    after.append(own)
                    before.append(of_base)
            counted |= met
        kinds = [one.result.scores.kind for one in self.evidence]
        # Data sets of different kinds share only accuracy.
        are_alike = len({kind.name for kind in kinds}) == 1
        if not after:
            return None
        together = compare(after, before, kinds[0] if are_alike else Kind())
        if len(self.evidence) == 1 and (only := self.evidence[0].result.comparison):
            return replace(together, control_asked=only.control_asked, unlimited=only.unlimited)
        return together

    @property
    def classical(self) -> Classical | None:
        """Where the verdict rests on one data set. The tables have it for each."""
        return self.evidence[0].result.classical if len(self.evidence) == 1 else None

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
    config, validations = folder.config(), validations_of(folder)
    measurements = [_evaluated(folder, result) for result in filed(folder)]
    if len(validations) > 1 and not any(one.before for one in measurements):
        measured = shipped_since_start(folder, validations)
        if folder.has_learned_dev:
            measured = replace(measured, result=replace(measured.result, data="validation, before dev was taught"))
        measurements.append(measured)
    measurements = [
        replace(one, result=replace(one.result, data=without_folder(one.result.data))) for one in measurements
    ]
    metrics = list(folder.records("metrics"))
    return Run(name, without_folders(config), metrics, validations, measurements, survey_of(folder))


def _evaluated(folder: RunFolder, result: Result) -> Measurement:
    def attempts(of: Result) -> list[Attempt]:
        saved = Store(folder.evaluations, of.completions).in_order()
        if len(saved) != of.scores.samples:
            raise AfcurlError(f"Completions are missing from {folder.evaluations}. Evaluate on {of.data} again.")
        return saved

    return Measurement(result, attempts(result), attempts(result.base) if result.base else [])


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

    def short(base: Result, of: Result) -> Result:
        return replace(base, model=f"{Path(base.model).name} (base)", data=data(of))

    bases = [short(result.base, result) for _, result in owned if result.base]

    def base_of(run: Run, result: Result) -> Result | None:
        if not result.base:
            return None
        base = short(result.base, result)
        namesakes = {other.completions for other in bases if (other.model, other.data) == (base.model, base.data)}
        return replace(base, model=f"base of {run.name}") if len(namesakes) > 1 else base

    return [replace(one, model=model(run, one), data=data(one), base=base_of(run, one)) for run, one in owned]


def _size(result: Result) -> str:
    return f"{result.scores.problems} problems, K = {result.scores.k}, {result.scores.max_new_tokens} tokens"
