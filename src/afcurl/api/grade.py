"""Grading completions that were made elsewhere, without a model."""

import logging
from collections.abc import Mapping
from os import PathLike
from typing import Any

from afcurl.api.calling import verb
from afcurl.api.given import Data, Reward, as_settings, data_name
from afcurl.core.config import chosen_keys, load_config, with_options
from afcurl.core.config.suiting import asked_for_json
from afcurl.core.types import Completion
from afcurl.grading.kinds import are_structured
from afcurl.grading.rewards import Rewards
from afcurl.grading.task import Task
from afcurl.problems.completions import read_completions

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
    given = with_options(settings) | as_settings(reward=reward)
    config = load_config(recipe, given)
    rewards = Rewards(config.reward)
    rows = read_completions(data_name("data", file), config.columns, config.grader, bool(rewards))
    if are_structured([made.problem for made in rows if made.problem]):
        config = asked_for_json(config, chosen_keys(recipe, given))
    task, results = Task(config), list[dict[str, Any]]()
    for made in rows:
        if made.problem is None:  # it keeps its place, so that results and rows stay in step
            log.warning("Not graded: %s: %s.", made.origin, made.text)
            results.append({"correct": False, "boxed": False, "extracted": None, "answer": None, "error": made.text})
            continue
        own = task.grade(made.problem, Completion(made.text))
        results.append(
            {"correct": own.correct, "boxed": own.boxed, "extracted": own.extracted, "answer": made.problem.answer}
        )
        if rewards:
            terms = rewards.terms(made.problem, made.text)
            results[-1] |= {"reward": rewards.total(terms), "terms": terms}
            results[-1] |= {} if made.problem.answer else dict.fromkeys(("correct", "boxed", "answer"))
    return results
