"""The settings that follow from the task. They are merged once, over the recipe and under what the user typed."""

import logging
from collections.abc import Collection, Sequence
from math import ceil
from typing import Any

from afcurl.core.config import Config, override, with_defaults
from afcurl.core.errors import AfcurlError
from afcurl.tasks.dataset import Dataset
from afcurl.tasks.kind import Teaching

log = logging.getLogger(__name__)

_ONLY_FOR_REWARDS = ("focus.", "baseline.", "curriculum.", "guide.", "reward.")
_ENOUGH_FOR_FORMAT = 20  # solutions
_BEFORE_DEV = 2 / 3  # of the steps


def with_stages(config: Config, sets: Sequence[Dataset], fixed: Collection[str], rows: int) -> tuple[Config, int]:
    """Decide what is taught. Return the settings, and the step by which the rate of teaching has fallen."""
    if config.reward.is_users:
        return _for_users_reward(config, fixed), 0
    kind, teach = sets[0].task.kind, config.teach
    if config.teacher.model:
        if ("teach.enabled" in fixed and not teach.enabled) or teach.what == "labels":
            raise AfcurlError("The teacher's solutions would not be taught. Leave teach.enabled and teach.what unset.")
        return override(config, {"teach.enabled": True, "teach.what": "solutions"}), 0
    if not teach.enabled:
        return config, 0
    solved = sum(dataset.solutions for dataset in sets) / sum(len(dataset.problems) for dataset in sets)
    if config.teaches_itself and (solved or kind.teaching(rows) or teach.what == "labels"):
        config = with_defaults(config, {"budget.tries": 0}, fixed)
    if config.teaches_itself:
        return override(config, {"teach.what": "solutions"}), 0
    if teach.what == "solutions" and not solved:
        raise AfcurlError("The data has no worked solutions. Name their column in columns.solution, or a --teacher.")
    if teach.what == "solutions" or (teach.what == "auto" and kind.prefers_solutions(solved)):
        return override(config, {"teach.what": "solutions"}), 0
    teaching, is_asked_for = kind.teaching(rows), "teach.enabled" in fixed or teach.what == "labels"
    if teaching and (is_asked_for or not config.grader.function):
        return _for_golds(config, teaching, fixed)
    if is_asked_for:
        raise AfcurlError(
            "teach.enabled is set, but the data has no labels or worked solutions. Name them in grader.choices or "
            "columns.solution."
        )
    return override(config, {"teach.enabled": False}), 0


def for_solutions(config: Config, count: int, fixed: Collection[str]) -> tuple[Config, int]:
    """The solutions get one pass, or up to four if they are few. The recipe's steps of reward follow."""
    steps = config.teach.steps or ceil(min(4 * count, max(count, 400), 2400) / config.batch_size)
    defaults = {
        "steps": steps + config.steps,
        "teach.steps": steps,
        "teach.warmup_steps": min(10, steps // 4),
        "teach.lr": config.teach.lr or 1e-3,
        "optimizer.lr": 1e-4,
        "optimizer.betas": (0.9, 0.99),
        "reward.samples": 4 if config.sampling.temperature else 1,
        "focus.enabled": False,
        "guide.steps": config.guide.steps if count < _ENOUGH_FOR_FORMAT else 0,
        "validation.every": max(100, steps),
    }
    return with_defaults(config, defaults, fixed), steps


def _for_golds(config: Config, teaching: Teaching, fixed: Collection[str]) -> tuple[Config, int]:
    batch_size = with_defaults(config, teaching.settings, fixed).batch_size
    steps = config.teach.steps or ceil(teaching.examples / batch_size)
    defaults: dict[str, Any] = {
        **teaching.settings,
        "save_every": 100,
        "optimizer.betas": (0.9, 0.99),
        "validation.every": ceil(teaching.validate_every / batch_size),
        "sampling.max_new_tokens": 16,  # It is raised once the golds' tokens are counted.
    }
    if config.teach.steps:  # A reward stage follows, and optimizer.lr is its rate.
        return with_defaults(
            config, defaults | {"steps": steps + config.steps, "teach.lr": teaching.rate}, fixed
        ), steps
    defaults |= {"steps": steps, "optimizer.lr": teaching.rate}
    if "steps" not in fixed:
        defaults["validation.patience"] = 3
    if teaching.learns_dev and "steps" not in fixed and not config.dev and config.validation.every:
        defaults["teach.dev_after"] = ceil(_BEFORE_DEV * steps)
    if (idle := sorted(key for key in fixed if key.startswith(_ONLY_FOR_REWARDS))) and "teach.enabled" not in fixed:
        log.warning("%s has no effect, as every step teaches. To reward instead, set teach.enabled=false.", idle[0])
    return with_defaults(config, defaults, fixed), steps


def _for_users_reward(config: Config, fixed: Collection[str]) -> Config:
    if config.teacher.model or (config.teach.enabled and any(key.startswith("teach.") for key in fixed)):
        raise AfcurlError("Your functions are the whole reward, so nothing is taught. Set reward.with_gold=true.")
    turned_off = ("teach.enabled", "focus.enabled", "curriculum.enabled", "baseline.by_label")
    defaults: dict[str, Any] = {**dict.fromkeys(turned_off, False), "guide.steps": 0}
    if config.baseline.kind == "batch" and config.sampling.temperature:
        defaults["reward.samples"] = 4
    return with_defaults(config, defaults, fixed)
