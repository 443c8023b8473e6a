"""Answers for the rows of a file that have none."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from afcurl.api.calling import progress_of, verb
from afcurl.api.given import Data, as_source
from afcurl.core.config import override_for_use
from afcurl.core.errors import AfcurlError
from afcurl.core.types import digest_of
from afcurl.evals.predictions import ADDED, Journal, check_place, write_predictions
from afcurl.evals.using import open_decider, read_questions
from afcurl.problems.formats.in_memory import InMemory
from afcurl.problems.formats.json_records import as_written
from afcurl.progress import Progress
from afcurl.results.identity import adapter_digest
from afcurl.results.shipping import adapter_to_ship
from afcurl.runs.folder import RunFolder


@verb
def predict(
    run: str | PathLike[str],
    data: Data,
    *,
    out: str | PathLike[str] | None = None,
    checkpoint: str | int = "auto",
    settings: Mapping[str, Any] | None = None,
    progress: Progress | bool | None = None,
) -> list[dict[str, Any]]:
    """Each row of `data`, with its `prediction` and `confidence`. They are also written to `out`.

    The rows are read as the training file was. On labels, a prediction is always one of them.
    A prediction in JSON is a dict or a list. With `out`, the same call resumes.
    """
    folder, progress, source = RunFolder.named(run), progress_of(progress), as_source("data", data)
    config, task = override_for_use(folder.config_for_use(), settings or {}), folder.task()
    rows, questions = read_questions(source, config.columns, task)
    records = [*map(dict, source.records)] if isinstance(source, InMemory) else [*map(as_written, rows)]
    columns = {str(name) for record in records for name in record}
    if taken := [name for name in ADDED if name in columns]:
        raise AfcurlError(f"{source} already has a column '{taken[0]}', which would be lost. Rename it.")
    path = None if out is None else Path(out)
    if path:
        check_place(path, columns)
    adapter, _ = adapter_to_ship(folder, checkpoint)
    model = digest_of(adapter_digest(adapter), config.model_dump())
    keys = {index: digest_of(model, problem.question) for index, problem in questions.items()}
    journal = Journal(path)
    if left := {key: questions[index] for index, key in keys.items() if key not in journal.answers}:
        left_keys, problems = list(left), list(left.values())
        decider = open_decider(folder, config, adapter, problems)
        progress.begin("Predicting", len(problems))
        for place, decision in decider.decide(problems):
            journal.add(left_keys[place], *decision)
            progress.advance("Predicting")
    # A label that the file holds as a number goes back as that number.
    numbers = {name: str(number) for number, name in enumerate(config.columns.names)}
    for index, record in enumerate(records):
        answer, confidence = journal.answers[keys[index]] if index in keys else (None, None)
        cell = None if answer is None else task.kind.prediction(answer)
        record.update(prediction=numbers.get(cell, cell) if isinstance(cell, str) else cell, confidence=confidence)
    if path:
        write_predictions(path, records)
        journal.remove()
    return records
