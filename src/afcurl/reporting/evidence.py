"""What the runs' folders hold, gathered under names that tell it apart."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from afcurl.config import Config
from afcurl.errors import AfcurlError
from afcurl.results.attempts import Attempt, by_problem
from afcurl.results.comparison import compare
from afcurl.results.store import Store, filed
from afcurl.runs import RunFolder


@dataclass(frozen=True)
class Measurement:
    result: dict[str, Any]
    after: Sequence[Attempt]
    before: Sequence[Attempt]  # empty if the base was left out
    is_validation: bool = False


@dataclass(frozen=True)
class Run:
    name: str
    config: Config
    metrics: Sequence[dict[str, Any]]
    validations: Sequence[dict[str, Any]]
    measurements: Sequence[Measurement]

    @property
    def grounds(self) -> list[Measurement]:
        """Those of the step that was last compared with the base."""
        compared = [one for one in self.measurements if one.before]
        return [one for one in compared if one.result["step"] == compared[-1].result["step"]]

    def comparison(self) -> dict[str, Any] | None:
        """Over the problems of all its grounds together."""
        after = [problem for one in self.grounds for problem in by_problem(one.after, one.result["k"])]
        before = [problem for one in self.grounds for problem in by_problem(one.before, one.result["k"])]
        return compare(after, before) if after else None


def read_runs(names: Sequence[str]) -> list[Run]:
    runs = [_read(name) for name in dict.fromkeys(names)]
    _name_apart(runs)
    return runs


def _read(name: str) -> Run:
    folder = RunFolder.named(name)
    config, validations = folder.config(), list(folder.records("validation"))
    measurements = [_evaluated(folder, result) for result in filed(folder)]
    if len(validations) > 1 and not any(one.before for one in measurements):
        measurements.append(_validated(config, validations[0], validations[-1]))
    return Run(name, config, list(folder.records("metrics")), validations, measurements)


def _evaluated(folder: RunFolder, result: dict[str, Any]) -> Measurement:
    def attempts(name: str | None) -> list[Attempt]:
        saved = Store(folder.evaluations, name).in_order() if name else []
        if name and len(saved) != result["samples"]:
            raise AfcurlError(f"Completions are missing from {folder.evaluations}. Evaluate on {result['data']} again.")
        return saved

    return Measurement(result, attempts(result["completions"]), attempts(result["base_completions"]))


def _validated(config: Config, first: dict[str, Any], last: dict[str, Any]) -> Measurement:
    before, after = ([Attempt(**one) for one in record["completions"]] for record in (first, last))
    base = first | {"model": config.model, "data": "validation", "completions": hash((config.model, repr(before)))}
    result = last | {"data": "validation", "completions": id(last), "base": base}
    return Measurement(result | compare(by_problem(after, 1), by_problem(before, 1)), after, before, True)


def _name_apart(runs: Sequence[Run]) -> None:
    """Evaluations that were made at different times can share a name and differ in their settings."""
    owned = [(run, one.result) for run in runs for one in run.measurements]
    for run, result in owned:
        several = len({one.result["step"] for one in run.measurements}) > 1
        result["model"] = f"{run.name}, step {result['step']}" if several else run.name
    size = "{problems} problems, K = {k}, {max_new_tokens} tokens"
    for result in _clashing([result for _, result in owned], lambda r: r["data"], size.format_map):
        result["data"] += f" ({size.format_map(result)})"
    bases = [result["base"] for _, result in owned if "base" in result]
    for run, result in owned:
        if base := result.get("base"):
            base |= {"model": f"{Path(base['model']).name} (base)", "data": result["data"], "run": run.name}
    for base in _clashing(bases, lambda r: (r["model"], r["data"]), lambda r: r["completions"]):
        base["model"] = f"base of {base['run']}"


def _clashing(results: Sequence[Any], name: Callable[[Any], Hashable], content: Callable[[Any], Hashable]) -> list[Any]:
    return [one for one in results if any(name(one) == name(r) and content(one) != content(r) for r in results)]
