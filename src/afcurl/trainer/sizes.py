"""The settings of teaching that suit the data: how long, how fast, and how often it is validated."""

from collections.abc import Collection, Sequence
from math import ceil
from typing import Any

from afcurl.core.config import Config
from afcurl.core.types import Problem
from afcurl.grading.regions import marker_of
from afcurl.problems.splits import Sources

_MANY_LABELS = 16
_ENOUGH_FOR_FORMAT = 20  # solutions


def for_solutions(config: Config, lessons: Sequence[Problem]) -> dict[str, Any]:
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


def for_labels(config: Config, sources: Sources, chosen: Collection[str]) -> dict[str, Any]:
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
    return values | _teaching_at(1e-3 if is_many else 1.5e-3, config, chosen)


def for_json(config: Config, sources: Sources, chosen: Collection[str]) -> dict[str, Any]:
    rows = len(sources.problems)
    teaching = config.teach.steps or ceil(min(max(3 * rows, 400), 2400) / config.batch_size)
    # JSON has more than a byte and a half to a token.
    longest = max(len(problem.answer.encode()) for problem in sources.problems) * 2 // 3 + 16
    return _teaching_at(1.5e-3, config, chosen) | {
        "steps": teaching + config.steps * bool(config.teach.steps),
        "save_every": 100,
        "teach.decay_steps": teaching,
        "teach.balanced": False,
        "optimizer.betas": (0.9, 0.99),
        "validation.every": ceil(400 / config.batch_size),
        "validation.problems": 100,  # each costs as much as teaching several
        "sampling.max_new_tokens": min(longest, 2048),
    }


def room_for_tools(sources: Sources) -> int:
    most = max(len(problem.tools) for problem in sources.problems)
    return most and min(384 + most // 2, 4096)


def _teaching_at(rate: float, config: Config, chosen: Collection[str]) -> dict[str, Any]:
    if config.teach.steps:  # optimizer.lr is then the reward's
        return {"teach.lr": rate}
    return {"optimizer.lr": rate} | ({} if "steps" in chosen else {"validation.patience": 3})
