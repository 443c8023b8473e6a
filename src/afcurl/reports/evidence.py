"""What the runs' folders hold, gathered under names that tell it apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from afcurl.core.config import Config
from afcurl.core.errors import AfcurlError
from afcurl.results.attempts import Attempt, by_problem
from afcurl.results.classical import Classical
from afcurl.results.comparison import Comparison, compare
from afcurl.results.history import Problems, filed, foremost, problem_of
from afcurl.results.result import Measurement, Result
from afcurl.results.store import Store
from afcurl.results.tables import Table, of_stages
from afcurl.results.validation import Validation, ends_of_stages, shipped_since_start, validations_of
from afcurl.runs.folder import RunFolder


@dataclass(frozen=True)
class Run:
    name: str
    config: Config
    metrics: Sequence[dict[str, Any]]
    validations: Sequence[Validation]
    measurements: Sequence[Measurement]

    @property
    def grounds(self) -> list[Measurement]:
        """Those that the verdict rests on."""
        compared = {id(one.result): one for one in self.measurements if one.before}
        results = foremost([one.result for one in compared.values()])
        # Problems with golds and without are not taken together.
        return [compared[id(one)] for one in results if one.scores.has_golds == results[0].scores.has_golds]

    def comparison(self) -> Comparison | None:
        """Over the problems of all its grounds together. One that several of them hold counts once."""
        after, before, counted = [], [], Problems()
        for one in self.grounds:
            met, k = Problems(), one.result.scores.k
            for own, of_base in zip(by_problem(one.after, k), by_problem(one.before, k), strict=True):
                met[problem := problem_of(own)] += 1
                # An evaluation of format 1 may hold a repeated row.
                if met[problem] > counted[problem] and (met[problem] == 1 or one.result.identity or one.is_validation):
                    after.append(own)
                    before.append(of_base)
            counted |= met
        on_labels = all(one.result.scores.on_labels for one in self.grounds)
        return compare(after, before, on_labels) if after else None

    @property
    def classical(self) -> Classical | None:
        """Where the verdict rests on one data set. The tables have it for each."""
        return self.grounds[0].result.classical if len(self.grounds) == 1 else None

    @property
    def stages(self) -> Table | None:
        return of_stages(self.validations[0], ends) if (ends := ends_of_stages(self.validations)) else None


def read_runs(names: Sequence[str]) -> list[Run]:
    runs = [_read(name) for name in dict.fromkeys(names)]
    named = iter(_named_apart([(run, one.result) for run in runs for one in run.measurements]))
    return [replace(run, measurements=[replace(one, result=next(named)) for one in run.measurements]) for run in runs]


def _read(name: str) -> Run:
    folder = RunFolder.named(name)
    config, validations = folder.config(), validations_of(folder)
    measurements = [_evaluated(folder, result) for result in filed(folder)]
    if len(validations) > 1 and not any(one.before for one in measurements):
        measurements.append(shipped_since_start(folder, validations))
    return Run(name, config, list(folder.records("metrics")), validations, measurements)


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
