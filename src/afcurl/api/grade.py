"""Grading completions that were made elsewhere, without a model."""

import logging
from collections.abc import Mapping
from os import PathLike
from typing import Any

from afcurl.api.calling import verb
from afcurl.api.given import Data, Given, Reward, as_source
from afcurl.core.config import with_defaults, with_options
from afcurl.core.types import Completion
from afcurl.grading.rewards import Rewards
from afcurl.runs.recipes import read_recipe
from afcurl.tasks.completions import read_completions
from afcurl.tasks.task import judge_for

log = logging.getLogger(__name__)


@verb
def grade(
    file: Data,
    *,
    reward: Reward | None = None,
    recipe: str | PathLike[str] = "default",
    settings: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """One result for each row with the columns `completion`, and `answer` or `gold`. A `reward` needs no gold."""
    given = Given(reward=reward)
    told = read_recipe(recipe, with_options(settings) | given.settings)
    rewards = Rewards(told.config.reward, given.functions)
    runs_kind = told.task.kind.of_golds if told.task else None
    rows, kind = read_completions(as_source("data", file), told.config.for_reading, runs_kind)
    config = with_defaults(told.config, kind.prompt_defaults(told.config.prompt.system), told.fixed)
    judge, results = judge_for(kind, config.for_judge), list[dict[str, Any]]()
    for origin, example, text in rows:
        if example is None:  # It keeps its place, so that results and rows stay in step.
            log.warning("Not graded: %s: %s.", origin, text)
            results.append({"correct": False, "boxed": False, "extracted": None, "answer": None, "error": text})
            continue
        problem = example.problem
        own = judge.grade(problem, Completion(text))
        result = {"correct": own.correct, "boxed": own.boxed, "extracted": own.extracted, "answer": problem.answer}
        if not problem.answer:
            result |= dict.fromkeys(("correct", "boxed", "answer"))
        terms = rewards.terms(problem, text)
        results.append(result | {"reward": rewards.total(terms), "terms": terms} if rewards else result)
    return results
