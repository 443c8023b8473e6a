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
        holders = (run.comparison if measure == "gain" else run.scores for run in self.runs)
        values = [getattr(holder, measure) for holder in holders if holder and self._has(measure)]
        return fmean(values) if values else None, stdev(values) if len(values) > 1 else None

    def brief(self) -> str:
        measure, form = ("reward", ".3g") if self._has("reward") else ("accuracy", ".1%")
        mean, deviation = self.spread(measure)
        return f"{self.arm} on {self.data}: {measure} {mean:{form}}" + (f" ± {deviation:{form}}" if deviation else "")

    def _has(self, measure: str) -> bool:
        scores = self.runs[0].scores
        return scores.reward is not None if measure == "reward" else scores.has_golds or measure.startswith("mean_")

    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"arm": self.arm, "data": self.data, "problems": self.problems}
        record["seeds"] = list(self.seeds)
        for measure in (*_MEASURES, *["reward"] * self._has("reward")):
            record[measure], record[f"{measure}_sd"] = self.spread(measure)
        runs = [run.record() for run in self.runs]
        for run, seed in zip(runs, self.seeds, strict=False):
            run["seed"] = seed
        return record | {"runs": runs}
