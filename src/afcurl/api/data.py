"""The problems as they are understood, without a model."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

from afcurl.core.config import load_config, with_options
from afcurl.core.errors import plain_errors
from afcurl.grading.task import Task
from afcurl.problems.dataset import Dataset, check_solutions
from afcurl.problems.solutions import lessons_in
from afcurl.problems.sources import load_dataset


@plain_errors()
def data(
    source: str | PathLike[str],
    *,
    target: str | None = None,
    recipe: str | PathLike[str] = "default",
    settings: Mapping[str, Any] | None = None,
) -> Dataset:
    """The problems of a file, a benchmark, a hub id or a built-in task, and the rows that were skipped."""
    config = load_config(recipe, with_options(settings, target=target))
    dataset = load_dataset(fspath(source), config.columns, config.grader)
    check_solutions([dataset], config.columns)
    if not (config.grader.function or config.region.function):
        lessons_in(dataset.problems, Task(config))  # for its report of solutions that disagree
    return dataset
