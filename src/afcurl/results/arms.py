"""An arm of an ablation: the results of its runs on one data set, over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from afcurl.results.result import Result

_MEASURES = ("accuracy", "lenient_accuracy", "forced_accuracy", "gain", "boxed_rate", "mean_chars", "mean_tokens")


@dataclass(frozen=True)
class ArmResult:
    arm: str
    runs: Sequence[Result]
    seeds: Sequence[int]  # of the runs; none for the base

    @property
    def data(self) -> str:
        return self.runs[0].data

    @property
    def problems(self) -> int:
        return self.runs[0].scores.problems

    def spread(self, measure: str) -> tuple[float | None, float | None]:
        """The mean and the standard deviation. The base has no gain, and one run no deviation."""
        values = [value for run in self.runs if (value := run.record().get(measure)) is not None]
        return fmean(values) if values else None, stdev(values) if len(values) > 1 else None

    def brief(self) -> str:
        score, values = self.runs[0].scores.score, [run.scores.score.value for run in self.runs]
        spread = f" ± {score.shown(stdev(values))}" if len(values) > 1 else ""
        return f"{self.arm} on {self.data}: {score.name} {score.shown(fmean(values))}{spread}"

    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"arm": self.arm, "data": self.data, "problems": self.problems}
        record["seeds"] = list(self.seeds)
        for measure in dict.fromkeys((*_MEASURES, self.runs[0].scores.score.key)):
            record[measure], record[f"{measure}_sd"] = self.spread(measure)
        runs = [run.record() for run in self.runs]
        for run, seed in zip(runs, self.seeds, strict=False):
            run["seed"] = seed
        return record | {"runs": runs}
