"""An evaluation's work, sent to a job's other processes. Only the leader needs the run and the data."""

from collections.abc import Mapping, Sequence
from typing import Any

from afcurl.core.config import Config
from afcurl.core.distributed import Group
from afcurl.core.types import Problem
from afcurl.grading.task import Task
from afcurl.progress import Progress
from afcurl.rollout.attempts import Assignment, attempts_in_order
from afcurl.rollout.opening import open_chat, open_model
from afcurl.rollout.sampler import Sampler


def lead(config: Config, task: Task, adapter: Mapping[str, bytes], work: Sequence[Assignment], group: Group) -> Sampler:
    """Opens the model in every process. The others then join the leader's attempts at `work`, in order."""
    sent = [one._asdict() | {"problems": [vars(problem) for problem in one.problems]} for one in work]
    group.from_leader([config.model_dump(), sent])
    return _opened(config, task, group.files_from_leader(adapter), work)


def follow(group: Group) -> None:
    """Until the leader sends None."""
    while message := group.from_leader(None):
        _join(message, group)


def _join(message: Sequence[Any], group: Group) -> None:
    settings, sent = message
    config = Config.model_validate(settings)
    work = [Assignment(**one | {"problems": [*map(_problem, one["problems"])]}) for one in sent]
    sampler = _opened(config, Task(config), group.files_from_leader({}), work)
    for assignment in work:
        attempts_in_order(sampler, assignment, Progress(), group)


def _problem(fields: Any) -> Problem:
    return Problem(**fields | {name: tuple(fields[name]) for name in ("choices", "cells", "also")})


def _opened(config: Config, task: Task, adapter: Mapping[str, bytes], work: Sequence[Assignment]) -> Sampler:
    chat, sequences = open_chat(config), sum(one.k * len(one.problems) for one in work)
    longest = chat.longest_prompt(problem for one in work for problem in one.problems)
    return open_model(config, task, chat, sequences=sequences, prompt_tokens=longest, adapter=adapter)
