"""Answers for the rows of a file that have none."""

from collections.abc import Mapping, Sequence
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from afcurl.api.calling import progress_of, verb
from afcurl.api.given import Data, as_source
from afcurl.core.config import Config, override_for_use
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem, digest_of
from afcurl.evals.accepting import check_share, threshold_for
from afcurl.evals.predictions import ACCEPTED, ADDED, Journal, check_place, write_predictions
from afcurl.evals.recalling import parse_recall, threshold_for_recall
from afcurl.evals.using import as_in_the_data, dev_with_golds, open_decider, read_questions
from afcurl.problems.formats.in_memory import InMemory
from afcurl.problems.formats.json_records import as_written
from afcurl.progress import Progress
from afcurl.results.identity import adapter_digest
from afcurl.results.shipping import adapter_to_ship
from afcurl.runs.choosing import adapter_at, has_learned_dev
from afcurl.runs.folder import RunFolder
from afcurl.tasks.task import Task, judge_for


@verb
def predict(
    run: str | PathLike[str],
    data: Data,
    *,
    out: str | PathLike[str] | None = None,
    accept: float | None = None,
    recall: str | None = None,
    checkpoint: str | int = "auto",
    settings: Mapping[str, Any] | None = None,
    progress: Progress | bool | None = None,
) -> list[dict[str, Any]]:
    """Each row of `data`, with its `prediction` and `confidence`. They are also written to `out`.

    The rows are read as the training file was. On labels, a prediction is always one of them.
    A prediction in JSON is a dict or a list. With `out`, the same call resumes.
    `accept` adds `accepted`, from the lowest confidence at which that share of the accepted dev answers are right.
    `recall`, such as "failure=0.9", lowers that label's threshold until it finds that share of its dev rows.
    """
    folder, progress, source = RunFolder.named(run), progress_of(progress), as_source("data", data)
    config, task = override_for_use(folder.config_for_use(), settings or {}), folder.task()
    if accept is not None:
        check_share(accept)
        if recall is not None:
            raise AfcurlError("--recall gives a label on little evidence, and --accept would decline it. Choose one.")
    wanted = None if recall is None else parse_recall(recall, task.kind.choices, config.columns.names)
    dev = [] if accept is None and recall is None else _dev_for(folder)
    added = ADDED if accept is None else (*ADDED, ACCEPTED)
    rows, questions = read_questions(source, config.columns, task)
    records = [*map(dict, source.records)] if isinstance(source, InMemory) else [*map(as_written, rows)]
    columns = {str(name) for record in records for name in record}
    if taken := [name for name in added if name in columns]:
        raise AfcurlError(f"{source} already has a column '{taken[0]}', which would be lost. Rename it.")
    path = None if out is None else Path(out)
    if path:
        check_place(path, columns)
    adapter, step = adapter_to_ship(folder, checkpoint)
    asking = _Asking(folder, config, Journal(path), progress)
    if wanted:
        probabilities = open_decider(folder, config, adapter, dev).probabilities(dev)
        golds, weights = [problem.answer for problem in dev], as_in_the_data(folder, dev)
        asking = asking._replace(lowered=(wanted[0], threshold_for_recall(*wanted, probabilities, golds, weights)))
    threshold = inf
    if accept is not None:
        # A step that was taught the dev rows would be sure of them all.
        unspoiled = adapter_at(folder, "best")[0] if has_learned_dev(folder, step) else adapter
        threshold = threshold_for(accept, _graded(asking.answers("Measuring dev", unspoiled, dev), dev, config, task))
    answers = dict(zip(questions, asking.answers("Predicting", adapter, [*questions.values()]), strict=True))
    # A label that the file holds as a number goes back as that number.
    numbers = {name: str(number) for number, name in enumerate(config.columns.names)}
    for index, record in enumerate(records):
        answer, confidence = answers.get(index, (None, None))
        cell = None if answer is None else task.kind.prediction(answer)
        record.update(prediction=numbers.get(cell, cell) if isinstance(cell, str) else cell, confidence=confidence)
        if accept is not None:
            record[ACCEPTED] = answer is not None and not task.kind.declined(answer) and confidence >= threshold
    if path:
        write_predictions(path, records, added)
        asking.journal.remove()
    return records


class _Asking(NamedTuple):
    run: RunFolder
    config: Config
    journal: Journal
    progress: Progress
    lowered: tuple[str, float] | None = None  # a label, and the probability from which it is given

    def answers(self, label: str, adapter: Mapping[str, bytes], problems: Sequence[Problem]) -> list[Sequence[Any]]:
        """Return each answer with its confidence. Only the questions that the journal lacks are asked."""
        model = digest_of(adapter_digest(adapter), self.config.model_dump(), self.lowered)
        keys = [digest_of(model, problem.question) for problem in problems]
        if left := {key: one for key, one in zip(keys, problems, strict=True) if key not in self.journal.answers}:
            left_keys, asked = list(left), list(left.values())
            decider = open_decider(self.run, self.config, adapter, asked)
            decider.threshold = self.lowered
            self.progress.begin(label, len(asked))
            for place, decision in decider.decide(asked):
                self.journal.add(left_keys[place], *decision)
                self.progress.advance(label)
        return [self.journal.answers[key] for key in keys]


def _dev_for(run: RunFolder) -> list[Problem]:
    if not (dev := dev_with_golds(run)):
        raise AfcurlError(
            f"A threshold is fitted on dev rows with golds, and {run.path} has none. Train it with --dev."
        )
    return dev


def _graded(
    answers: Sequence[Sequence[Any]], dev: Sequence[Problem], config: Config, task: Task
) -> list[tuple[float, bool]]:
    """Return the confidence in each answer that could be accepted, and whether it is right."""
    judge = judge_for(task.kind, config.for_judge)
    return [
        (confidence, judge.is_right(problem, answer, answer))
        for (answer, confidence), problem in zip(answers, dev, strict=True)
        if answer is not None and not task.kind.declined(answer)
    ]
