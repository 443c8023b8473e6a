"""Which stages a run has, and the settings of teaching that suit its data. No torch."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from math import ceil
from typing import Any

from afcurl.core.config import Config, override
from afcurl.core.errors import AfcurlError
from afcurl.core.numbers import as_number
from afcurl.core.types import Problem
from afcurl.grading.regions import marker_of
from afcurl.grading.task import Task
from afcurl.problems.solutions import lessons_in
from afcurl.problems.splits import Sources, Splits, read_sources, split, with_lessons

log = logging.getLogger(__name__)

_ONLY_FOR_REWARDS = ("focus.", "baseline.", "curriculum.", "guide.", "reward.")
_MANY_LABELS = 16
_ENOUGH_FOR_FORMAT = 20  # solutions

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
    if not (lessons := lessons_in(splits.train, Task(config))):
        why = "No worked solution is left to teach: each disagrees with its gold, or is of a dev problem."
        if "teach.what" in chosen or "teach.enabled" in chosen:
            raise AfcurlError(f"{why} Mend them, or set teach.enabled=false.")
        log.warning("%s", why)
        if splits.labels:
            return suited(override(config, {"teach.what": "labels"}), chosen)
        return override(config, {"teach.enabled": False, "teach.what": "auto"}), splits
    return _suited(config, _for_solutions(config, lessons), chosen), with_lessons(splits, lessons)


def stages_in_words(config: Config, splits: Splits) -> str:
    taught, rewarded = config.taught_steps, config.steps - config.taught_steps
    samples = f" with {config.reward.samples} completions each" * (config.reward.samples > 1)
    if not taught:
        is_teachable = splits.labels or any(problem.solution for problem in splits.train)
        why = (
            "teaching is off" if is_teachable else "the data has no labels or worked solutions (--teacher writes some)"
        )
        why = "your own function grades" if splits.labels and config.grader.function else why
        return f"reward for {rewarded:,} steps of {config.batch_size}{samples}, as {why}"
    most = "at most " * bool(config.validation.patience and splits.dev and not rewarded)
    why = f"{len(splits.lessons):,} rows have a worked solution" if splits.lessons else "the answers are labels"
    then = f", then reward for {rewarded:,}{samples}" if rewarded else " (teach.enabled=false rewards instead)"
    return f"teach for {most}{taught:,} steps of {config.batch_size}, as {why}{then}"


def _with_stages(config: Config, sources: Sources, chosen: Collection[str]) -> Config:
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
    if not sources.labels or (config.grader.function and not is_asked):
        if is_asked:
            raise AfcurlError(
                "teach.enabled is set, but the data has no labels or worked solutions. Name them in grader.choices or "
                "columns.solution."
            )
        return override(config, {"teach.enabled": False})
    idle = sorted(key for key in chosen if key.startswith(_ONLY_FOR_REWARDS))
    if idle and not config.teach.steps and "teach.enabled" not in chosen:
        log.warning("%s has no effect, as every step teaches. To reward instead, set teach.enabled=false.", idle[0])
    return _suited(config, _for_labels(config, sources, chosen), chosen)


def _suited(config: Config, values: Mapping[str, Any], chosen: Collection[str]) -> Config:
    return override(config, {key: value for key, value in values.items() if key not in chosen})


def _has_solutions_to_teach(sources: Sources) -> bool:
    """A few explained rows do not outweigh a file of labels. Answers to sums may recur, and so look like labels."""
    solved = sum(own.solutions for own in sources.sets)
    are_words = any(as_number(label) is None for label in sources.labels) or bool(sources.columns.target)
    return solved > 0 and (not are_words or 2 * solved >= len(sources.problems))


def _for_solutions(config: Config, lessons: Sequence[Problem]) -> dict[str, Any]:
    count = len(lessons)
    teaching = config.teach.steps or ceil(min(4 * count, max(count, 400), 2400) / config.batch_size)
    # Working has two characters or more to a token.
    longest = sorted(len(lesson.solution) for lesson in lessons)[count * 9 // 10] // 2 + 32
    return {
        "steps": teaching + config.steps,
        "teach.steps": teaching,
        "teach.decay_steps": teaching,
        "teach.warmup_steps": min(10, teaching // 4),
        "teach.lr": 1e-3,
        "optimizer.lr": 1e-4,
        "optimizer.betas": (0.9, 0.99),
        "reward.samples": 4 if config.sampling.temperature else 1,
        "focus.enabled": False,
        "guide.steps": config.guide.steps * (count < _ENOUGH_FOR_FORMAT),
        "validation.every": max(100, teaching),
        "sampling.max_new_tokens": max(config.sampling.max_new_tokens, min(longest, 1024)),
    }


def _for_labels(config: Config, sources: Sources, chosen: Collection[str]) -> dict[str, Any]:
    labels, is_many = len(sources.labels), len(sources.labels) > _MANY_LABELS
    size = config.batch_size if "batch_size" in chosen else 16 if is_many else 8
    rows = len(sources.problems)
    # A small file is read three times, and a large one twice at most.
    examples = min(max(3 * rows, 1200), max(2 * rows, 12_000), 6400 + 300 * labels)
    teaching = config.teach.steps or ceil(examples / size)
    # A token holds at least a byte, and a thinking model must first close its thought.
    longest = len((marker_of(config.region) + max(sources.labels, key=lambda label: len(label.encode()))).encode()) + 4
    values: dict[str, Any] = {
        "batch_size": size,
        "steps": teaching + config.steps * bool(config.teach.steps),
        "save_every": 100,
        "teach.decay_steps": teaching,
        "optimizer.betas": (0.9, 0.99),
        "optimizer.average": 0.98 if is_many else 0.9,
        "validation.every": ceil(max(400, 40 * labels) / size),
        "validation.problems": min(1000, max(200, 4 * labels)),
        "sampling.max_new_tokens": max(16, longest),
        "prompt.system": "Give your decision in the format {marker}.",
    }
    rate = 1e-3 if is_many else 1.5e-3
    if config.teach.steps:  # optimizer.lr is then the reward's
        return values | {"teach.lr": rate}
    return values | {"optimizer.lr": rate} | ({} if "steps" in chosen else {"validation.patience": 3})
