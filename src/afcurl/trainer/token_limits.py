"""The limits on prompts and replies, counted in the model's own tokens."""

import logging
from collections.abc import Collection, Sequence

from afcurl.core.config import Config, override
from afcurl.core.shape import Shape
from afcurl.core.types import Problem
from afcurl.grading.regions import make_region
from afcurl.policy.chat import Chat
from afcurl.rollout.opening import open_chat
from afcurl.tasks.splits import Splits

log = logging.getLogger(__name__)

_LEAST_PROMPT, _MOST_TOKENS, _MOST_WORKING = 384, 4096, 1024


def with_token_limits(config: Config, splits: Splits, shape: Shape, fixed: Collection[str]) -> Config:
    chat, limits = open_chat(config.for_model, shape), {}
    if not config.prompt.max_tokens:
        limits["prompt.max_tokens"] = _prompt_limit(chat, splits.train)
    if config.teach.enabled:
        speller = open_chat(config.for_model) if shape.labels else chat  # The control has to spell each label out.
        longest, limit = _longest_reply(speller, config, splits), config.sampling.max_new_tokens
        most = _MOST_WORKING if config.teach.shows_solutions and not config.teach.thoughts else _MOST_TOKENS
        if "sampling.max_new_tokens" not in fixed:
            # A new answer may be a little longer than any that training has.
            limits["sampling.max_new_tokens"] = max(limit, min(longest * 5 // 4 + 8, most))
        elif config.teach.shows_golds and longest > limit:
            log.warning("The longest answer has %d tokens, so --max-new-tokens %d will cut it off.", longest, limit)
    return override(config, limits)


def _prompt_limit(chat: Chat, problems: Sequence[Problem]) -> int:
    # A token holds at least a byte, so most prompts need no counting.
    room = _LEAST_PROMPT - len(chat.prompt("?", "?"))
    long = [problem for problem in problems if problem.tools or len(problem.asked.encode()) > room]
    return max([_LEAST_PROMPT, *(length for length in chat.prompt_lengths(long) if length <= _MOST_TOKENS)])


def _longest_reply(chat: Chat, config: Config, splits: Splits) -> int:
    """Every gold and thought must fit. A few very long workings are not worth what they add to every step of reward."""
    region = make_region(config.region)
    taught = splits.lessons or (*splits.train, *splits.dev)
    replies = {
        (one.solution if splits.lessons else "") + region.opening + one.answer + region.closing for one in taught
    }
    lengths = sorted(len(chat.encode(reply)) + 1 for reply in replies)
    if splits.lessons and config.teach.thoughts:  # One that is over the limit will not be taught.
        return max((length for length in lengths if length <= _MOST_TOKENS), default=_MOST_TOKENS)
    return lengths[len(lengths) * 9 // 10] if splits.lessons else lengths[-1]
