"""Grading completions that were made elsewhere, without a model."""

import logging
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from afcurl.core.config import load_config
from afcurl.core.errors import plain_errors
from afcurl.core.types import Completion
from afcurl.grading.task import Task
from afcurl.problems.completions import read_completions

log = logging.getLogger(__name__)


@plain_errors()
def grade(
    file: str | PathLike[str], *, recipe: str | PathLike[str] = "default", settings: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """One result for each row of a file with the columns `completion`, and `answer` or `gold`."""
    config = load_config(recipe, settings)
    task, results = Task(config), []
    for made in read_completions(Path(file), config.columns, config.grader):
        if made.problem is None:  # it keeps its place, so that results and rows stay in step
            log.warning("Not graded: %s: %s.", made.origin, made.text)
            results.append({"correct": False, "boxed": False, "extracted": None, "answer": None, "error": made.text})
            continue
        own = task.grade(made.problem, Completion(made.text))
        results.append(
            {"correct": own.correct, "boxed": own.boxed, "extracted": own.extracted, "answer": made.problem.answer}
        )
    return results
