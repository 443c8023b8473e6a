"""Which stages a run has. No torch."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from afcurl.core.config import Config, override
from afcurl.core.config.loading import suggest
from afcurl.core.config.suiting import asked_for_json, asked_freely
from afcurl.core.errors import AfcurlError
from afcurl.core.numbers import as_number
from afcurl.core.types import Problem
from afcurl.grading.kinds import are_structured
from afcurl.grading.task import Task
from afcurl.problems.solutions import lessons_in
from afcurl.problems.splits import Sources, Splits, read_sources, split, with_lessons
from afcurl.trainer.sizes import for_json, for_labels, for_solutions, room_for_tools

log = logging.getLogger(__name__)

_ONLY_FOR_REWARDS = ("focus.", "baseline.", "curriculum.", "guide.", "reward.")

# From the settings and the training problems to those problems with the solutions that a teacher wrote.
Writer = Callable[[Config, Sequence[Problem]], Sequence[Problem]]


def suited(config: Config, chosen: Collection[str], writer: Writer | None = None) -> tuple[Config, Splits]:
    """The settings as they are run and stored, and the problems. No key in `chosen` is changed."""
    sources = read_sources(config)
    config = _with_stages(config.model_copy(update={"columns": sources.columns}), sources, chosen)
    splits = split(sources, config)
    if not config.teach.shows_solutions:
        return config, splits
    if config.teacher.model:
        if writer is None:
            raise AfcurlError("Only `train` takes a teacher. Give the solutions.jsonl of such a run as --data.")
        splits = replace(splits, train=writer(config, splits.train))
    if not (lessons := lessons_in(splits.train, Task(config), config.teach.thoughts)):
        why = "No worked solution is left to teach: each disagrees with its gold, or is of a dev problem."
        if "teach.what" in chosen or "teach.enabled" in chosen:
            raise AfcurlError(f"{why} Mend them, or set teach.enabled=false.")
        log.warning("%s", why)
        if splits.labels:
            return suited(override(config, {"teach.what": "labels"}), chosen)
        return override(config, {"teach.enabled": False, "teach.what": "auto"}), splits
    return suggest(config, for_solutions(config, lessons), chosen), with_lessons(splits, lessons)


def stages_in_words(config: Config, splits: Splits) -> str:
    taught, rewarded = config.taught_steps, config.steps - config.taught_steps
    samples = f" with {config.reward.samples} completions each" * (config.reward.samples > 1)
    if not taught:
        is_teachable = (
            splits.labels or are_structured(splits.train) or any(problem.solution for problem in splits.train)
        )
        why = (
            "teaching is off" if is_teachable else "the data has no labels or worked solutions (--teacher writes some)"
        )
        why = "your own function grades" if splits.labels and config.grader.function else why
        if config.reward.is_users:
            golds = " (reward.with_gold=true adds the golds)" if splits.train[0].answer else ""
            why = f"your functions are the reward{golds}"
        return f"reward for {rewarded:,} steps of {config.batch_size}{samples}, as {why}"
    most = "at most " * bool(config.validation.patience and splits.dev and not rewarded)
    why = f"{len(splits.lessons):,} rows have a worked solution" if splits.lessons else "the answers are labels"
    why = why if splits.lessons or splits.labels else "the answers are JSON"
    then = f", then reward for {rewarded:,}{samples}" if rewarded else " (teach.enabled=false rewards instead)"
    return f"teach for {most}{taught:,} steps of {config.batch_size}, as {why}{then}"


def _with_stages(config: Config, sources: Sources, chosen: Collection[str]) -> Config:
    if config.reward.is_users:
        return _for_users_reward(config, chosen)
    if is_json := config.columns.reads_all and not sources.labels and are_structured(sources.problems):
        config = asked_for_json(config, chosen)
        config = suggest(config, {"prompt.max_tokens": max(config.prompt.max_tokens, room_for_tools(sources))}, chosen)
    if config.teacher.model:
        if ("teach.enabled" in chosen and not config.teach.enabled) or config.teach.what == "labels":
            raise AfcurlError("The teacher's solutions would not be taught. Leave teach.enabled and teach.what unset.")
        return override(config, {"teach.enabled": True, "teach.what": "solutions"})
    if not config.teach.enabled:
        return config
    if config.teach.what == "solutions" or (config.teach.what == "auto" and _has_solutions_to_teach(sources)):
        if not any(own.solutions for own in sources.sets):
            raise AfcurlError(
                "The data has no worked solutions. Name their column in columns.solution, or a --teacher."
            )
        return override(config, {"teach.what": "solutions"})
    is_asked = "teach.enabled" in chosen or config.teach.what == "labels"
    if not (sources.labels or is_json) or (config.grader.function and not is_asked):
        if is_asked:
            raise AfcurlError(
                "teach.enabled is set, but the data has no labels or worked solutions. Name them in grader.choices or "
                "columns.solution."
            )
        return override(config, {"teach.enabled": False})
    idle = sorted(key for key in chosen if key.startswith(_ONLY_FOR_REWARDS))
    if idle and not config.teach.steps and "teach.enabled" not in chosen:
        log.warning("%s has no effect, as every step teaches. To reward instead, set teach.enabled=false.", idle[0])
    return suggest(config, (for_json if is_json else for_labels)(config, sources, chosen), chosen)


def _for_users_reward(config: Config, chosen: Collection[str]) -> Config:
    if config.teacher.model or (config.teach.enabled and any(key.startswith("teach.") for key in chosen)):
        raise AfcurlError("Your functions are the whole reward, so nothing is taught. Set reward.with_gold=true.")
    has_groups = config.baseline.kind == "batch" and config.sampling.temperature
    values = {"reward.samples": 4} if has_groups else {}
    values |= dict.fromkeys(("teach.enabled", "focus.enabled", "curriculum.enabled", "baseline.by_label"), False)
    return suggest(asked_freely(config, chosen), values | {"guide.steps": 0}, chosen)


def _has_solutions_to_teach(sources: Sources) -> bool:
    """A few explained rows do not outweigh a file of labels. Answers to sums may recur, and so look like labels."""
    solved = sum(own.solutions for own in sources.sets)
    are_words = any(as_number(label) is None for label in sources.labels) or bool(sources.columns.target)
    are_words = are_words or are_structured(sources.problems)
    return solved > 0 and (not are_words or 2 * solved >= len(sources.problems))
