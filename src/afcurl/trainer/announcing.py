"""What a run says of its data and its plan before it begins."""

import logging
import sys
from collections import Counter
from importlib.metadata import version

from afcurl.trainer.setup import Setup

log = logging.getLogger(__name__)

_ANSWERS_SHOWN = 8


def announce(setup: Setup) -> None:
    config, dataset = setup.config, setup.sets[0]
    log.info("Answers: %s.", setup.task.kind.description)
    if setup.task.kind.choices:
        counts = Counter(problem.answer for problem in setup.splits.train)
        more = f", and {len(counts) - _ANSWERS_SHOWN:,} more" if len(counts) > _ANSWERS_SHOWN else ""
        log.info("Labels: %s%s.", ", ".join(f"{x} ({n:,})" for x, n in counts.most_common(_ANSWERS_SHOWN)), more)
    if config.columns.target:
        log.info("Question: %s", setup.task.reader.template)
    unused = dict.fromkeys(name for own in setup.sets for name in own.task.reader.unused)
    if dataset.left_out:
        log.info("Left out of the question: %s.", "; ".join(dataset.left_out))
    elif unused and not config.reward.function:
        log.info("The model is not shown these columns: %.300s.", ", ".join(unused))
    log.info("Stages: %s.", stages_in_words(setup))
    log.info("Model: %s, on %s.", config.model, _device(config.runtime.device))


def stages_in_words(setup: Setup) -> str:
    config, splits = setup.config, setup.splits
    taught, rewarded = config.taught_steps, config.steps - config.taught_steps
    samples = f" with {config.reward.samples} completions each" if config.reward.samples > 1 else ""
    if not taught:
        return f"reward for {rewarded:,} steps of {config.batch_size}{samples}, as {_why_untaught(setup)}"
    most = "at most " if config.validation.patience and splits.dev and not rewarded else ""
    why = f"the answers are {setup.task.kind.description.partition(',')[0]}"
    if splits.lessons:
        why = f"{len(splits.lessons):,} {'rows have' if len(splits.lessons) > 1 else 'row has'} a worked solution"
    then = f", then reward for {rewarded:,}{samples}" if rewarded else " (teach.enabled=false rewards instead)"
    return f"teach for {most}{taught:,} steps of {config.batch_size}, as {why}{then}"


def _why_untaught(setup: Setup) -> str:
    config, train = setup.config, setup.splits.train
    if config.reward.is_users:
        return "your functions are the reward" + (" (reward.with_gold=true adds the golds)" if train[0].answer else "")
    has_teachable_golds = setup.task.kind.teaching(len(train))
    if has_teachable_golds and config.grader.function:
        return "your own function grades"
    if config.budget.tokens and not config.teach.enabled:
        return "nothing is taught"
    if has_teachable_golds or any(problem.solution for problem in train):
        return "teaching is off"
    return "the data has no labels or worked solutions (--teacher writes some)"


def _device(name: str) -> str:
    if name != "auto":
        return name
    if version("torch").endswith("+cpu") and sys.platform != "darwin":
        return "cpu"
    from afcurl.policy.hardware import choose_device

    return str(choose_device(name))
