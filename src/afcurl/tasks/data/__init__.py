"""From the name of a data set to its problems."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from afcurl.config import Config
from afcurl.errors import AfcurlError, did_you_mean
from afcurl.tasks.builtin import SPLITS, TASKS, generate
from afcurl.tasks.data.benchmarks import BENCHMARKS, read_hub
from afcurl.tasks.data.layouts import BadRow, find_layout, unknown_layout
from afcurl.tasks.data.readers import SUFFIXES, read_file
from afcurl.tasks.data.rows import Row
from afcurl.tasks.graders import fold
from afcurl.types import Problem

log = logging.getLogger(__name__)

_MAX_LABELS = 20
_SKIPS_SHOWN = 10


@dataclass(frozen=True)
class Dataset:
    name: str
    problems: tuple[Problem, ...]
    prompt_from: str = "generated"
    answer_from: str = "generated"
    unused_columns: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()  # each with its place and its reason

    @property
    def duplicates(self) -> int:
        return len(self.problems) - len({question_key(problem) for problem in self.problems})

    @property
    def labels(self) -> Counter[str]:
        return Counter(problem.answer for problem in self.problems if problem.choices)


def question_key(problem: Problem) -> str:
    """Two problems are the same if their questions differ only in letter case and spacing."""
    return " ".join(problem.prompt.casefold().split())


def load_dataset(name: str, config: Config, task_split: str = "test", labels: Sequence[str] = ()) -> Dataset:
    """`task_split` is what the plain name of a built-in task means. `labels` are those already met in training."""
    task, _, split = name.lower().partition(":")
    if Path(name).is_file():
        dataset = _from_rows(name, _file_rows(Path(name), config), config, labels)
    elif task in TASKS:
        if split not in ("", *SPLITS):
            raise AfcurlError(f"{task} has no split '{split}'. Its splits are {', '.join(SPLITS)}.")
        return Dataset(name, generate(task, split or task_split))
    elif task in BENCHMARKS:
        plain = Config()  # the user's columns describe the user's files
        dataset = _from_rows(name, _benchmark_rows(task, split or "test", plain), plain, ())
    else:
        dataset = _from_rows(name, _other_rows(name, config), config, labels)
    for skip in dataset.skipped[:_SKIPS_SHOWN]:
        log.warning("Skipped %s.", skip)
    if len(dataset.skipped) > _SKIPS_SHOWN:
        log.warning("Skipped %d more rows of %s.", len(dataset.skipped) - _SKIPS_SHOWN, name)
    return dataset


def _file_rows(path: Path, config: Config) -> list[Row]:
    def wanted(names: Sequence[str]) -> Sequence[str]:
        layout = find_layout(names, config.columns)
        return layout.columns if layout else ()

    return read_file(path, wanted, config.columns)


def _local_copy(name: str, split: str) -> Path | None:
    if root := os.environ.get("AFCURL_DATA"):
        paths = (Path(root, name, split + suffix) for suffix in SUFFIXES)
        return next((path for path in paths if path.is_file()), None)
    return None


def _benchmark_rows(name: str, split: str, config: Config) -> list[Row]:
    if path := _local_copy(name, split):
        return _file_rows(path, config)
    benchmark = BENCHMARKS[name]
    if split not in benchmark.splits:
        raise AfcurlError(f"{name} has no split '{split}'. It has {' and '.join(benchmark.splits)}.")
    return read_hub(benchmark.hub_id, benchmark.config, benchmark.splits[split])


def _other_rows(name: str, config: Config) -> list[Row]:
    """NAME[:SPLIT] under AFCURL_DATA, or OWNER/NAME[:CONFIG][:SPLIT] on the hub."""
    base, *options = name.split(":")
    split = options[-1] if options else "test"
    if path := _local_copy(base, split):
        return _file_rows(path, config)
    if Path(name).is_dir():
        raise AfcurlError(f"{name} is a folder. Name a file in it.")
    if Path(name).suffix.lower() in SUFFIXES:
        raise AfcurlError(f"There is no file {name}.")
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", base) and len(options) <= 2:
        return read_hub(base, options[0] if len(options) == 2 else None, split)
    known = [*TASKS, *BENCHMARKS]
    raise AfcurlError(
        f"'{name}' is not a file, a hub id or a known name ({', '.join(known)}).{did_you_mean(base, known)}"
    )


def _from_rows(name: str, table: Sequence[Row], config: Config, known_labels: Sequence[str]) -> Dataset:
    if not table:
        raise AfcurlError(f"{name} holds no problems. It needs a header, and a row for each question with its answer.")
    names = list(dict.fromkeys(column for row in table for column in row.values))
    layout = find_layout(names, config.columns)
    if layout is None:
        if not names:
            raise AfcurlError(f"{table[0].origin} cannot be used: {table[0].fault or 'it has no fields'}.")
        raise unknown_layout(name, names, config.columns)
    problems, skipped = [], []
    for row in table:
        try:
            # Records may differ in their fields, as in a file joined from two.
            own = layout if layout.answer in row.values else find_layout(list(row.values), config.columns) or layout
            problems.append(own.problem(row))
        except BadRow as reason:
            skipped.append(f"{row.origin}: {reason}")
    if labels := _labels(problems, config, known_labels):
        skipped += [
            f"{p.origin}: {p.answer!r:.60} is not in grader.choices" for p in problems if fold(p.answer) not in labels
        ]
        choices = tuple(labels.values())
        problems = [
            replace(p, answer=labels[fold(p.answer)], choices=choices) for p in problems if fold(p.answer) in labels
        ]
    if not problems:
        raise AfcurlError(f"No row of {name} can be used. The first is {skipped[0]}.")
    unused = tuple(column for column in names if column and column not in layout.columns)
    return Dataset(name, tuple(problems), layout.template, layout.answer, unused, tuple(skipped))


def _labels(problems: Sequence[Problem], config: Config, known: Sequence[str]) -> dict[str, str]:
    """A decision task's labels by their folded text: those given, or a few words that recur as the answers."""
    settings = config.grader
    if settings.choices:
        return {fold(label): label for label in settings.choices}
    if settings.kind not in ("auto", "choice") or any(problem.choices for problem in problems):
        return {}
    spellings = Counter(problem.answer for problem in problems)
    labels = dict(sorted({fold(answer): answer for answer, _ in reversed(spellings.most_common())}.items()))
    if labels.keys() & map(fold, known):  # a small test file may lack some
        return labels | {fold(label): label for label in known}
    if settings.kind == "auto" and not all(re.fullmatch(r"[^\W\d_][\w '/-]*", answer) for answer in spellings):
        return {}
    few = 2 <= len(labels) <= min(_MAX_LABELS, len(problems) / 2)
    return labels if few or settings.kind == "choice" else {}
