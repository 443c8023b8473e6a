"""The problems as they are understood, without a model."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from afcurl.api.calling import verb
from afcurl.api.given import Data, data_name
from afcurl.core.config import load_config, with_options
from afcurl.grading.task import Task
from afcurl.problems.dataset import Dataset, check_solutions
from afcurl.problems.solutions import lessons_in
from afcurl.problems.sources import load_dataset


@verb
def data(
    source: Data,
    *,
    target: str | None = None,
    recipe: str | PathLike[str] = "default",
    settings: Mapping[str, Any] | None = None,
) -> Dataset:
    """The problems of a file, a benchmark, a hub id, a built-in task or rows in memory, and what was skipped."""
    config = load_config(recipe, with_options(settings, target=target))
    dataset = load_dataset(data_name("data", source), config.columns, config.grader, reward=config.reward)
    check_solutions([dataset], config.columns)
    if not (config.grader.function or config.region.function):
        lessons_in(dataset.problems, Task(config))  # for its report of solutions that disagree
    return dataset
