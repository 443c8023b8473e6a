"""A run's model, opened to answer questions that have no golds."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from afcurl.core.config import override, override_for_use
from afcurl.core.types import Problem
from afcurl.grading.task import Task
from afcurl.runs.folder import RunFolder

if TYPE_CHECKING:
    from afcurl.rollout.deciding import Decider


def open_decider(
    run: RunFolder, checkpoint: str | int, settings: Mapping[str, Any], questions: Sequence[Problem] | None
) -> "Decider":
    """With room for `questions`, or for one at a time of any that training would take."""
    config, (adapter, _) = override_for_use(run.config_for_use(), settings), run.adapter_at(checkpoint)
    if config.grader.function:  # nothing is graded, so the user's grader need not exist any more
        config = override(config, {"grader.function": "", "grader.kind": "auto"})
    task = Task(config)
    run.check_base(config)
    from afcurl.rollout.deciding import Decider  # after the checks, as these import torch
    from afcurl.rollout.opening import open_chat, open_model

    chat = open_chat(config)
    longest = chat.longest_prompt(questions) if questions else config.prompt.max_tokens
    sampler = open_model(config, task, chat, sequences=len(questions or "?"), prompt_tokens=longest, adapter=adapter)
    taught = config.teach.shows_labels and bool(run.labels())
    return Decider(sampler, config.seed, taught, run.label_weights(), config.reward.is_users)
