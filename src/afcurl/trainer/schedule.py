"""Which stages a run has, and the settings of teaching that suit its data. No torch."""

import logging
from collections.abc import Collection
from math import ceil
from typing import Any

from afcurl.core.config import Config, override
from afcurl.core.errors import AfcurlError
from afcurl.grading.regions import marker_of
from afcurl.problems.splits import Sources, Splits, read_sources, split

log = logging.getLogger(__name__)

_ONLY_FOR_REWARDS = ("focus.", "baseline.", "curriculum.", "guide.", "reward.")
_MANY_LABELS = 16


def suited(config: Config, chosen: Collection[str]) -> tuple[Config, Splits]:
    """The settings as they are run and stored, and the problems. No key in `chosen` is changed."""
    sources = read_sources(config)
    config = _with_stages(config.model_copy(update={"columns": sources.columns}), sources, chosen)
    return config, split(sources, config)


def stages_in_words(config: Config, splits: Splits) -> str:
    taught, rewarded = config.taught_steps, config.steps - config.taught_steps
    if not taught:
        why = "teaching is off" if splits.labels else "the data has no labels to teach"
        why = "your own function grades" if splits.labels and config.grader.function else why
        return f"reward for {rewarded:,} steps of {config.batch_size}, as {why}"
    most = "at most " * bool(config.validation.patience and splits.dev and not rewarded)
    then = f", then reward for {rewarded:,}" if rewarded else " (teach.enabled=false rewards instead)"
    return f"teach for {most}{taught:,} steps of {config.batch_size}, as the answers are labels{then}"


def _with_stages(config: Config, sources: Sources, chosen: Collection[str]) -> Config:
    if not config.teach.enabled:
        return config
    if not sources.labels or (config.grader.function and "teach.enabled" not in chosen):
        if "teach.enabled" in chosen:
            raise AfcurlError("teach.enabled is set, but the data has no labels. Name them in grader.choices.")
        return override(config, {"teach.enabled": False})
    values = {key: value for key, value in _for_labels(config, sources, chosen).items() if key not in chosen}
    idle = sorted(key for key in chosen if key.startswith(_ONLY_FOR_REWARDS))
    if idle and not config.teach.steps and "teach.enabled" not in chosen:
        log.warning("%s has no effect, as every step teaches. To reward instead, set teach.enabled=false.", idle[0])
    return override(config, values)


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
        "validation.ship_best": True,
        "sampling.max_new_tokens": max(16, longest),
        "prompt.system": "Give your decision in the format {marker}.",
    }
    rate = 1e-3 if is_many else 1.5e-3
    if config.teach.steps:  # optimizer.lr is then the reward's
        return values | {"teach.lr": rate}
    return values | {"optimizer.lr": rate} | ({} if "steps" in chosen else {"validation.patience": 3})
