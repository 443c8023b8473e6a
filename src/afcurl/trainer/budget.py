"""Fitting a run to its budget: the answers must fit in it, and so must the solutions that are taught."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from math import ceil

from afcurl.core.config import Config, override, with_defaults
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem
from afcurl.grading.judge import Judge
from afcurl.grading.regions import make_region
from afcurl.problems.replies import as_sums, up_to_result
from afcurl.problems.shorthand import in_shorthand
from afcurl.tasks.kind import Kind
from afcurl.tasks.splits import Splits
from afcurl.trainer.survey import terse_length
from afcurl.trainer.workplace import Workplace

log = logging.getLogger(__name__)

_LOOKED_AT = 2000
_ROUNDED_TO, _LEAST_WORKING = 16, 24  # tokens
_MAY_OVERRUN = 0.05  # of the model's own solutions, before they are put into shorthand
_LARGE_MODEL = 10**9  # parameters
_FOR_LARGE_MODEL = {"teacher.rows": 400, "steps": 50, "teach.lr": 4e-4}


def picked_budget(config: Config, kind: Kind, splits: Splits, fixed: Collection[str], workplace: Workplace) -> int:
    """Return a budget that holds the untrained model's short working. A token limit of the user's is the budget."""
    budget, why = config.sampling.max_new_tokens, "which is the token limit"
    if "sampling.max_new_tokens" not in fixed:
        if length := terse_length(config, kind, splits, fixed, workplace):
            budget, why = _ROUNDED_TO * ceil(length / _ROUNDED_TO), "in which most of the model's terse replies end"
        least = max(_answer_lengths(config, splits.train), default=0) + _LEAST_WORKING
        if least > budget:
            budget, why = least, "to hold the longest answer and some working"
    log.info("Budget: %d tokens, %s. --budget sets another.", budget, why)
    return budget


def with_budget(config: Config, problems: Sequence[Problem], fixed: Collection[str]) -> Config:
    """Make the budget the token limit, and refuse one that most answers exceed without any working."""
    budget, limit = config.budget.tokens, config.sampling.max_new_tokens
    if "sampling.max_new_tokens" in fixed and limit != budget:
        raise AfcurlError(f"--budget {budget} is itself the longest completion. Leave out --max-new-tokens {limit}.")
    if config.teach.thoughts:
        raise AfcurlError("teach.thoughts teaches whole thoughts, and --budget is to shorten them. Choose one.")
    lengths = _answer_lengths(config, problems)
    too_long = sum(length > budget for length in lengths)
    if 2 * too_long > len(lengths):
        raise AfcurlError(
            f"A budget of {budget} tokens is too small: a marked answer and the end of the reply take "
            f"{lengths[len(lengths) // 2]} tokens here, without any working. Give at least {lengths[-1]}."
        )
    if too_long:
        log.warning("%d of %d answers are longer than the budget of %d by themselves.", too_long, len(lengths), budget)
    # In a group, a reply that is cut off is ranked against others to the same problem.
    can_group = config.baseline.kind == "batch" and config.sampling.temperature > 0
    config = with_defaults(config, {"reward.samples": 4} if can_group else {}, fixed)
    return override(config, {"sampling.max_new_tokens": budget})


def for_size_of_model(config: Config, fixed: Collection[str]) -> Config:
    """A large model teaches itself on less, to end in a working day of two cores, and gently, to keep its skill."""
    from afcurl.policy.loading import load_outline

    is_large = load_outline(config.model, config.runtime.trust_remote_code).num_parameters() > _LARGE_MODEL
    return with_defaults(config, _FOR_LARGE_MODEL, fixed) if is_large and config.teaches_itself else config


def within_budget(lessons: Sequence[Problem], config: Config, judge: Judge) -> tuple[Problem, ...]:
    """Return the lessons that fit. One that is too long is cut down to its sums, where that is enough."""
    tokens_of, kept = _counter(config), []
    trimmed = [up_to_result(judge, lesson) for lesson in lessons]
    overruns = (tokens_of(lesson) > config.budget.tokens for lesson in trimmed)
    if config.teaches_itself and sum(overruns) > _MAY_OVERRUN * len(trimmed):
        # All are rewritten, as a model takes no style from its long lessons alone.
        trimmed = [replace(lesson, solution=in_shorthand(lesson.solution)) for lesson in trimmed]
    for lesson in trimmed:
        if tokens_of(lesson) > config.budget.tokens:
            lesson = as_sums(judge, lesson)
        if lesson.solution and tokens_of(lesson) <= config.budget.tokens:
            kept.append(lesson)
    if len(kept) < len(lessons):
        log.info("%d of %d solutions fit the budget, and only those are taught.", len(kept), len(lessons))
    return tuple(kept)


def _answer_lengths(config: Config, problems: Sequence[Problem]) -> list[int]:
    """Return the tokens of some replies without any working, in rising order."""
    sample = [problem for problem in problems[:: len(problems) // _LOOKED_AT + 1] if problem.answer]
    tokens_of = _counter(config)
    return sorted(tokens_of(replace(problem, solution="")) for problem in sample)


def _counter(config: Config) -> Callable[[Problem], int]:
    """Return a function that counts the tokens of a problem's taught reply, with its end."""
    from afcurl.rollout.opening import open_chat

    chat, region = open_chat(config.for_model), make_region(config.region)
    prompt = chat.decode(chat.prompt("?"))

    def tokens_of(problem: Problem) -> int:
        return len(chat.encode(region.opening_after(prompt, problem.solution) + problem.answer + region.closing)) + 1

    return tokens_of
