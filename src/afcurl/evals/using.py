"""A run's model, opened to answer questions that have no golds."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from afcurl.core.config import Config, override
from afcurl.core.config.schema import Columns
from afcurl.core.files import write_whole
from afcurl.core.shape import shape_of
from afcurl.core.types import Problem, digest_of
from afcurl.core.waits import waiting
from afcurl.problems.formats.readers import Source
from afcurl.problems.formats.rows import Row
from afcurl.problems.reader import parse_questions
from afcurl.results.identity import adapter_digest
from afcurl.runs.choosing import prefers_lenient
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
    from afcurl.rollout.calibration import Calibration  # These import torch, so they come after the checks.
    from afcurl.rollout.deciding import Decider
    from afcurl.rollout.local import LocalSampler
    from afcurl.rollout.opening import open_chat, open_model

    chat = open_chat(config.for_model, shape_of(adapter))
    stored = Calibrations(run, config, adapter)
    dev = dev_with_golds(run) if chat.shape.labels and config.teach.shows_golds and not stored.known else []
    dev = [problem for problem in dev if problem.answer in kind.choices and problem.choices == kind.choices]
    longest = chat.longest_prompt([*questions, *dev]) if questions else config.prompt.max_tokens
    sequences = max(len(questions or ()), len(dev), 1)
    model = open_model(config.for_model, chat, sequences=sequences, prompt_tokens=longest, adapter=adapter)
    sampler = LocalSampler(model, judge, config.sampling, kind=kind)
    decider = Decider(sampler, config.seed, kind, config.teach, Familiarity(run.rows("training"), kind))
    decider.is_lenient = prefers_lenient(run)
    if dev:
        with waiting("Calibrating on the dev rows, once"):
            decider.calibrate(dev, as_in_the_data(run, dev))
        stored.keep(decider.calibration)
    elif stored.known:
        decider.calibration = Calibration(*stored.known)
    return decider


def dev_with_golds(run: RunFolder) -> list[Problem]:
    labels = run.task().kind.choices
    return [replace(problem, choices=problem.choices or labels) for problem in run.rows("dev") if problem.answer]


def as_in_the_data(run: RunFolder, dev: Sequence[Problem]) -> list[float]:
    """Return a weight for each row, as rare labels are held out more often than they occur."""
    in_dev = Counter(problem.answer for problem in dev)
    if run.config().dev or not run.task().kind.choices:
        return [1.0] * len(dev)
    in_all = in_dev + Counter(problem.answer for problem in run.rows("training"))
    return [in_all[problem.answer] / in_dev[problem.answer] for problem in dev]


class Calibrations:
    """A run keeps the calibration of each adapter that has been asked, if its folder can be written."""

    def __init__(self, run: RunFolder, config: Config, adapter: Mapping[str, bytes]) -> None:
        self._path = run.path / "calibration.json"
        self._key = digest_of(adapter_digest(adapter), config.prompt.model_dump())
        self._all: dict[str, Sequence[float]] = {}
        with suppress(OSError, ValueError, TypeError):
            self._all = {key: (float(a), float(b)) for key, (a, b) in dict(json.loads(self._path.read_bytes())).items()}
        self.known = self._all.get(self._key)

    def keep(self, calibration: Sequence[float]) -> None:
        with suppress(OSError):
            write_whole(self._path, json.dumps(self._all | {self._key: calibration}) + "\n")
