"""The problems as they are understood, without a model."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from afcurl.api.calling import verb
from afcurl.api.given import Data, as_source
from afcurl.core.config import with_options
from afcurl.problems.solutions import lessons_in
from afcurl.runs.recipes import read_recipe
from afcurl.tasks.dataset import Dataset, check_solutions, read_test
from afcurl.tasks.task import judge_for


@verb
def data(
    source: Data,
    *,
    target: str | None = None,
    recipe: str | PathLike[str] = "default",
    settings: Mapping[str, Any] | None = None,
) -> Dataset:
    """The problems of a file, a benchmark, a hub id, a built-in task or rows in memory, and what was skipped."""
    told = read_recipe(recipe, with_options(settings, target=target))
    config = told.config
    dataset = read_test(as_source("data", source), config.for_reading, None if target else told.task)
    check_solutions([dataset], config.columns)
    if not (config.grader.function or config.region.function):
        # This reports the solutions that disagree with their golds.
        lessons_in(dataset.problems, judge_for(dataset.task.kind, config.for_judge))
    return dataset
