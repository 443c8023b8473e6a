"""A run's model, opened to answer questions that have no golds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from afcurl.core.config import Config, override
from afcurl.core.config.schema import Columns
from afcurl.core.types import Problem
from afcurl.core.waits import waiting
from afcurl.problems.formats.readers import Source
from afcurl.problems.formats.rows import Row
from afcurl.problems.reader import parse_questions
from afcurl.runs.folder import RunFolder
from afcurl.tasks.familiarity import Familiarity
from afcurl.tasks.task import Task, judge_for

if TYPE_CHECKING:
    from afcurl.rollout.deciding import Decider


@waiting("Reading the data")
def read_questions(source: Source, columns: Columns, task: Task) -> tuple[list[Row], dict[int, Problem]]:
    """Return every row, and by its index the question of each that has one."""
    rows, questions = parse_questions(source, columns, task.reader)
    return rows, {index: replace(one, choices=one.choices or task.kind.choices) for index, one in questions.items()}


@waiting("Loading PyTorch and the model")
def open_decider(
    run: RunFolder, config: Config, adapter: Mapping[str, bytes], questions: Sequence[Problem] | None
) -> "Decider":
    """Open it with room for `questions`, or for one at a time of any that training would take."""
    if config.grader.function:  # Nothing is graded, so the user's grader need not exist any more.
        config = override(config, {"grader.function": "", "grader.kind": "auto"})
    kind = run.task().kind
    judge = judge_for(kind, config.for_judge)
    run.check_base(config)
    from afcurl.rollout.deciding import Decider  # These import torch, so they come after the checks.
    from afcurl.rollout.local import LocalSampler
    from afcurl.rollout.opening import open_chat, open_model

    chat = open_chat(config.for_model)
    longest = chat.longest_prompt(questions) if questions else config.prompt.max_tokens
    sequences = len(questions) if questions else 1
    model = open_model(config.for_model, chat, sequences=sequences, prompt_tokens=longest, adapter=adapter)
    sampler = LocalSampler(model, judge, config.sampling, kind=kind)
    return Decider(sampler, config.seed, kind, config.teach, Familiarity(run.rows("training"), kind))
