"""Answers for the rows of a file that have none."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from afcurl.api.calling import progress_of, verb
from afcurl.api.given import Data, data_name
from afcurl.core.config import override
from afcurl.core.errors import AfcurlError
from afcurl.core.files import write_whole
from afcurl.core.lent import lent
from afcurl.evals.using import open_decider
from afcurl.grading.structured import parsed
from afcurl.problems.formats.json_records import as_written
from afcurl.problems.unanswered import read_questions
from afcurl.progress import Progress
from afcurl.results.writing import for_spreadsheet
from afcurl.runs.folder import RunFolder

_ADDED = ("prediction", "confidence")
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_SEPARATORS, ".jsonl", ".json")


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

    Questions are written by the run's own template. On labels, a prediction is always one of them.
    A prediction in JSON is a dict or a list.
    """
    folder, progress = RunFolder.named(run), progress_of(progress)
    config, source = override(folder.config_for_use(), settings or {}), data_name("data", data)
    columns = config.columns
    rows, questions = read_questions(source, columns, tuple(folder.labels()), folder.tools())
    records = [*map(dict, lent()[source].records)] if source in lent() else [*map(as_written, rows)]
    if taken := [name for name in _ADDED if any(name in record for record in records)]:
        raise AfcurlError(f"{source} already has a column '{taken[0]}', which would be lost. Rename it.")
    if out is not None:
        _check_place(Path(out))
    records = [record | dict.fromkeys(_ADDED) for record in records]
    if questions:
        decider = open_decider(folder, checkpoint, settings or {}, list(questions.values()))
        indices, spelled = list(questions), {name: str(number) for number, name in enumerate(columns.names)}
        progress.begin("Predicting", len(indices))
        for place, (answer, confidence) in decider.decide(list(questions.values())):
            value = _as_value(answer) if config.region.kind == "json" else spelled.get(answer or "", answer)
            records[indices[place]] |= {"prediction": value, "confidence": confidence}
            progress.advance("Predicting")
    if out is not None:
        _write(Path(out), records)
    return records


def _as_value(answer: str | None) -> Any:
    with suppress(ValueError, RecursionError):
        return answer and parsed(answer)
    return answer


def _check_place(out: Path) -> None:
    """Earlier predictions are replaced, but no other file."""
    if out.suffix.lower() not in _SUFFIXES:
        raise AfcurlError(f"Predictions cannot be written as '{out.suffix}'. End --out in {', '.join(_SUFFIXES)}.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        first_line = b""
        if out.exists():
            with out.open("rb") as file:
                first_line = file.readline()
    except OSError as error:
        raise AfcurlError(f"{out} cannot be written: {error.strerror}.") from error
    if first_line and not all(f'"{name}"'.encode() in first_line for name in _ADDED):
        raise AfcurlError(f"{out} exists and does not hold predictions. Choose another --out.")


def _write(out: Path, records: Sequence[Mapping[str, Any]]) -> None:
    def as_json(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, default=str)

    if separator := _SEPARATORS.get(out.suffix.lower()):
        own = dict.fromkeys(name for record in records for name in record if name not in _ADDED)
        cells = ({name: record.get(name) for name in (*own, *_ADDED)} for record in records)
        flat = [{k: as_json(v) if isinstance(v, list | dict) else v for k, v in record.items()} for record in cells]
        text = for_spreadsheet(flat, separator)
    elif out.suffix.lower() == ".json":
        text = "[" + ",\n".join(map(as_json, records)) + "]\n"
    else:
        text = "".join(as_json(record) + "\n" for record in records)
    try:
        write_whole(out, text)
    except OSError as error:
        raise AfcurlError(f"{out} cannot be written: {error.strerror}.") from error
