"""The data sets that a measurement names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from afcurl.core.config import Config
from afcurl.core.errors import AfcurlError
from afcurl.core.files import Names, as_names
from afcurl.problems.benchmarks import PAPER
from afcurl.problems.dataset import Dataset
from afcurl.problems.sources import load_dataset

_MAX_COMPLETIONS = 10_000_000  # for one data set


def load_datasets(data: Names, config: Config, labels: Sequence[str]) -> list[Dataset]:
    """`paper` stands for the paper's ten benchmarks."""
    groups = (PAPER if name.lower() == "paper" and not Path(name).is_file() else [name] for name in as_names(data))
    names = dict.fromkeys(name for group in groups for name in group)
    return [
        load_dataset(name, config.columns, config.grader, labels=labels, reward=config.reward).each_once()
        for name in names
    ]


def limited(datasets: Sequence[Dataset], k: int, limit: int | None) -> list[Dataset]:
    if k < 1 or (limit is not None and limit < 1):
        raise AfcurlError("--k and --limit must be 1 or more.")
    if (total := k * max(len(dataset.problems[:limit]) for dataset in datasets)) > _MAX_COMPLETIONS:
        raise AfcurlError(f"--k {k} asks for {total:,} completions, over the limit of {_MAX_COMPLETIONS:,}. Lower it.")
    return [replace(dataset, problems=dataset.problems[:limit]) for dataset in datasets]
