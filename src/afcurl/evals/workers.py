"""An evaluation's work, sent to a job's other processes. Only the leader needs the run and the data."""

from collections.abc import Mapping, Sequence
from typing import Any

from afcurl.core.config import Config
from afcurl.core.distributed import Group
from afcurl.core.shape import shape_of
from afcurl.core.types import Problem
from afcurl.progress import Progress
from afcurl.rollout.attempts import Assignment, attempts_in_order
from afcurl.rollout.local import LocalSampler
from afcurl.rollout.opening import open_chat, open_model
from afcurl.tasks.kind import Kind
from afcurl.tasks.task import judge_for, kind_from_record

Work = Sequence[tuple[Assignment, Kind]]


def lead(config: Config, adapter: Mapping[str, bytes], work: Work, group: Group) -> list[LocalSampler]:
    """Open the model in every process, with a sampler for each assignment. The others then join the leader's work."""
    if group.size > 1:
        sent = [(one._replace(problems=[*map(Problem.record, one.problems)]), kind.record()) for one, kind in work]  # type: ignore[list-item]
        group.from_leader([config.model_dump(), sent])
    return _samplers(config, group.files_from_leader(adapter), work)


def follow(group: Group) -> None:
    """Work until the leader sends None."""
    while message := group.from_leader(None):
        _join(message, group)


def _join(message: Sequence[Any], group: Group) -> None:
    settings, sent = message
    work = [
        (Assignment(label, [*map(Problem.from_record, problems)], *rest), kind_from_record(kind))
        for (label, problems, *rest), kind in sent
    ]
    samplers = _samplers(Config.model_validate(settings), group.files_from_leader({}), work)
    for sampler, (assignment, _) in zip(samplers, work, strict=True):
        attempts_in_order(sampler, assignment, Progress(), group)


def _samplers(config: Config, adapter: Mapping[str, bytes], work: Work) -> list[LocalSampler]:
    judges = [judge_for(kind, config.for_judge) for _, kind in work]
    chat, sequences = open_chat(config.for_model, shape_of(adapter)), sum(one.k * len(one.problems) for one, _ in work)
    is_untrained = not adapter and not chat.has_taught_template
    if is_untrained:
        longest = chat.with_tools().longest_prompt(kind.told(problem) for one, kind in work for problem in one.problems)
    else:
        longest = chat.longest_prompt(problem for one, _ in work for problem in one.problems)
    model = open_model(config.for_model, chat, sequences=sequences, prompt_tokens=longest, adapter=adapter)
    kinds = (kind for _, kind in work)
    samplers = [
        LocalSampler(model, judge, config.sampling, kind=kind) for judge, kind in zip(judges, kinds, strict=True)
    ]
    return [sampler.untrained() for sampler in samplers] if is_untrained else samplers
