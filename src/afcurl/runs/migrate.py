"""Runs of earlier formats, brought up to date as they are opened. No other code knows an old format.

Their files are translated in memory, so that a run on a read-only disk opens too. Resuming stores the new format.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, deserialize

from afcurl.core.types import ADAPTER_FILES, OPTIMIZER_FILE
from afcurl.grading.forms import form_of
from afcurl.runs.checkpoints import STATE, Checkpoints
from afcurl.runs.logs import Logs
from afcurl.tasks.splits import Splits

Record = dict[str, Any]

_REMOVED_SETTINGS = ("columns.rules", "grader.find_labels", "teach.decay_steps")
# Format 1 had no such settings, and ran like this.
_FORMAT_1 = {"runtime.kernels": False, "runtime.slots": 32, "runtime.micro_batch_tokens": 1024}
_LABELS_DIGESTED_WITH_EACH_PROBLEM = 20


def current_settings(settings: Mapping[str, Any]) -> Record:
    """Translate the dotted keys of a run's config.toml."""
    if "replay" in settings:
        return dict(settings)
    implied = {} if "columns.rules" in settings else _FORMAT_1
    kept = {key: value for key, value in settings.items() if key not in _REMOVED_SETTINGS}
    return {**implied, **kept, "replay": False}


def current_header(run: Path, header: Mapping[str, Any], settings: Mapping[str, Any]) -> Record:
    """Translate run.json. Its `task` stands in for task.json."""
    checkpoints = Checkpoints(run / "checkpoints")
    unsigned = [step for step in checkpoints.steps() if not checkpoints.is_signed(step)]
    for step in unsigned:
        with suppress(OSError):
            _sign(checkpoints, step)
    return {
        **{key: header[key] for key in ("format", "data", "plan", "weights", "paths") if key in header},
        "decay_steps": settings.get("teach.decay_steps", 0),
        # Format 1 kept every checkpoint for good.
        "kept_steps": checkpoints.steps() if header.get("first_format", 1) == 1 else [],
        "task": _task(run, header, settings),
    }


def is_same_data(stored: str, splits: Splits, labels: tuple[str, ...]) -> bool:
    """Return whether an old run's fingerprint is that of these problems."""
    has_many_labels = len(labels) > _LABELS_DIGESTED_WITH_EACH_PROBLEM
    parts: list[Any] = [
        [
            (p.asked, p.answer, () if has_many_labels else p.choices, *p.also, *filter(None, (p.tools, p.row)))
            for p in part
        ]
        for part in (splits.train, splits.dev)
    ]
    plain = _sha256([*parts, labels] if has_many_labels else parts)
    return stored in (plain, _sha256([plain, *((lesson.asked, lesson.solution) for lesson in splits.lessons)]))


def current_result(record: Record) -> Record:
    """Give a line of validation.jsonl, or an entry of history.json, its kind and its main score."""
    if "score" in record:
        return record
    accuracy = _score(record, "accuracy", "guess_accuracy")
    kind: Record = {"name": "none" if record["accuracy"] is None else "maths"}
    score = accuracy
    if "confusion" in record:
        kind = {"name": "labels", "labels": list(record["labels"])}
        score = _score(record, "balanced_accuracy", "balanced_guess")
    if (reward := record.get("reward")) is not None:
        kind = {"name": "reward", "golds": kind}
        score = {"name": "reward", "value": reward, "low": reward, "high": reward, "guess": None}
    record = record | {"kind": kind, "score": score}
    if "base" not in record:
        return record
    if change := record.get("reward_change"):
        main = {
            "trained": score,
            "base": change["base"],
            "difference": [change[x] for x in ("difference", "low", "high")],
        }
    else:  # The verdict was by plain accuracy, on labels too.
        main = {"trained": accuracy, "base": record["base_accuracy"], "control": record["control"]}
        main |= {key: [record[key], record[f"{key}_low"], record[f"{key}_high"]] for key in ("difference", "gain")}
    return record | {"base": current_result(record["base"]), "score_change": main}


def _score(record: Record, key: str, guess: str) -> Record:
    ends = {"low": record[f"{key}_low"], "high": record[f"{key}_high"]}
    return {"name": key.replace("_", " "), "value": record[key], **ends, "guess": record[guess]}


def _task(run: Path, header: Mapping[str, Any], settings: Mapping[str, Any]) -> Record:
    """An old run did not store how its file was read, so its reader finds the columns by their names."""
    golds = [str(line.get("answer") or "") for line in islice(Logs(run).records("rollouts"), 200)]
    are_letters = bool(golds) and all(len(gold) == 1 and gold.isupper() for gold in golds)
    kind: Record = {"name": "maths"}
    if labels := header.get("labels"):
        kind = {"name": "labels", "labels": labels, "counts": header.get("label_counts", {})}
    elif settings.get("region.kind") == "json" or (golds and all(gold.startswith(('{"', '[{"')) for gold in golds)):
        kind = {"name": "json", "schema": settings.get("grader.json_schema", "")}
    elif golds and not any(golds):
        kind = {"name": "none"}
    elif are_letters:
        kind = {"name": "options"}
    elif golds and sum(form_of(gold) == "text" for gold in golds) >= 0.8 * len(golds):
        kind = {"name": "text"}
    if settings.get("reward.function") and not settings.get("reward.with_gold"):
        kind = {"name": "reward", "golds": kind}
    # Options stand in the question as "A) ...", and labels that are letters do not.
    first = next(Logs(run).records("rollouts"), {})
    option_by = "letter" if are_letters and "A)" in first.get("prompt", "") else ""
    reader = {"template": settings.get("columns.prompt", ""), "tools": header.get("tools", ""), "option_by": option_by}
    return {"reader": reader, "kind": kind}


def _sign(checkpoints: Checkpoints, step: int) -> None:
    """Give digests to the files that are whole. The others then count as damaged."""
    whole = {}
    for name in (STATE, *ADAPTER_FILES, OPTIMIZER_FILE):
        with suppress(FileNotFoundError, ValueError, SafetensorError):
            content = (checkpoints.folder(step) / name).read_bytes()
            json.loads(content) if name.endswith(".json") else deserialize(content)
            whole[name] = content
    checkpoints.sign(checkpoints.folder(step), whole)


def _sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
