"""The data sets that a measurement names."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from afcurl.core.config.schema import ReadingSettings
from afcurl.core.errors import AfcurlError
from afcurl.core.waits import waiting
from afcurl.problems.benchmarks import PAPER
from afcurl.problems.formats.readers import Source
from afcurl.tasks.dataset import Dataset, read_test
from afcurl.tasks.task import Task

log = logging.getLogger(__name__)

_MAX_COMPLETIONS = 10_000_000  # for one data set


@waiting("Reading the data")
def read_datasets(sources: Sequence[Source], settings: ReadingSettings, task: Task | None) -> list[Dataset]:
    """`paper` stands for the paper's ten benchmarks."""
    groups = (PAPER if str(one).lower() == "paper" and not Path(str(one)).is_file() else [one] for one in sources)
    datasets = [read_test(source, settings, task) for source in dict.fromkeys(one for own in groups for one in own)]
    for dataset in datasets:
        if dataset.skipped:
            counts = (dataset.rows, len(dataset.problems), len(dataset.skipped))
            log.warning("%s: %d rows read = %d measured + %d left out.", dataset.name, *counts)
    return datasets


def limited(datasets: Sequence[Dataset], k: int, limit: int | None) -> list[Dataset]:
    if k < 1 or (limit is not None and limit < 1):
        raise AfcurlError("--k and --limit must be 1 or more.")
    if (total := k * max(len(dataset.problems[:limit]) for dataset in datasets)) > _MAX_COMPLETIONS:
        raise AfcurlError(f"--k {k} asks for {total:,} completions, over the limit of {_MAX_COMPLETIONS:,}. Lower it.")
    return [replace(dataset, problems=dataset.problems[:limit]) for dataset in datasets]
