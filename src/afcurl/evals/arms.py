"""The arms of an ablation: the paper's four, GRPO, and the user's own."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from afcurl.core.config import Config, override
from afcurl.core.errors import AfcurlError, did_you_mean
from afcurl.tasks.task import judge_for

PAPERS_ARMS = {
    "plain": {"focus.enabled": False, "curriculum.enabled": False},
    "answer-only": {"focus.enabled": True, "curriculum.enabled": False},
    "curriculum-only": {"focus.enabled": False, "curriculum.enabled": True},
    "full": {"focus.enabled": True, "curriculum.enabled": True},
}
_GROUP = 4
_SHARED = ("model", "init", "data", "dev", "columns", "grader", "seed", "validation")


def arms_of(config: Config, own: Mapping[str, Mapping[str, Any]], only: Sequence[str] | None) -> dict[str, Config]:
    taken = {"base", "completions", *PAPERS_ARMS}
    for name in own:
        if not re.fullmatch(r"\w[\w-]{0,60}", name) or name.lower() in taken:
            raise AfcurlError(f"An arm cannot be called '{name}'. Use a new name of letters, digits, - and _.")
        taken.add(name.lower())
    offered = {"grpo": _grpo(config)} if only else {}
    arms = {name: override(config, changes) for name, changes in {**PAPERS_ARMS, **offered, **own}.items()}
    for name in only or ():
        if name not in arms:
            raise AfcurlError(f"There is no arm '{name}'. There are {', '.join(arms)}.{did_you_mean(name, arms)}")
    for name, arm in arms.items():
        if changed := [key for key in _SHARED if getattr(arm, key) != getattr(config, key)]:
            raise AfcurlError(f"The arm '{name}' changes {changed[0]}, which all arms share. Set that with --set.")
        if (arm.reward.function, arm.reward.with_gold) != (config.reward.function, config.reward.with_gold):
            raise AfcurlError(f"The arm '{name}' changes the reward functions, which all arms share.")
        judge_for(None, arm.for_judge)  # A mistake in its region shows now, and not after hours.
    return {name: arm for name, arm in arms.items() if not only or name in only}


def _grpo(config: Config) -> dict[str, Any]:
    """With as many completions as the other arms, in fewer steps if theirs hold less than a group."""
    in_step, taught = config.batch_size * config.reward.samples, config.taught_steps
    problems = config.batch_size if taught else max(1, in_step // _GROUP)
    steps = taught + max(1, round((config.steps - taught) * in_step / (problems * _GROUP)))
    sizes = {"batch_size": problems, "steps": steps, "reward.samples": _GROUP, "reward.standardise": True}
    return PAPERS_ARMS["plain"] | sizes
