"""From the name of a data set to its problems."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from afcurl.core.config.schema import Columns, Grading, Reward
from afcurl.core.errors import AfcurlError, did_you_mean
from afcurl.core.lent import lent
from afcurl.problems.benchmarks import BENCHMARKS, read_hub
from afcurl.problems.builtin.tasks import SPLITS, TASKS, generate
from afcurl.problems.dataset import BUILT_IN_REWARD, Dataset, from_rows
from afcurl.problems.formats.readers import SUFFIXES, read_named
from afcurl.problems.formats.rows import Row, fold_name, warn_of_skipped
from afcurl.problems.layouts import find_layout


def load_dataset(
    name: str,
    columns: Columns,
    grading: Grading,
    task_split: str = "test",
    labels: Sequence[str] = (),
    reward: Reward = BUILT_IN_REWARD,
) -> Dataset:
    """`task_split` is what the plain name of a built-in task means. `labels` are those already met in training."""
    task, _, split = name.lower().partition(":")
    if name in lent() or Path(name).is_file():
        dataset = from_rows(name, _file_rows(name, columns, not reward.is_users), columns, grading, labels, reward)
    elif task in TASKS:
        if split not in ("", *SPLITS):
            raise AfcurlError(f"{task} has no split '{split}'. Its splits are {', '.join(SPLITS)}.")
        return Dataset(name, generate(task, split or task_split))
    elif task in BENCHMARKS:
        plain = Columns(rules=columns.rules)  # the user's columns describe the user's files
        dataset = from_rows(name, _benchmark_rows(task, split or "test", plain), plain, Grading(), (), reward)
    else:
        dataset = from_rows(name, _other_rows(name, columns), columns, grading, labels, reward)
    warn_of_skipped("Skipped", dataset.skipped)
    return dataset


def _file_rows(path: str | Path, columns: Columns, needs_answer: bool = True) -> Iterable[Row]:
    def wanted(names: Sequence[str]) -> Sequence[str]:
        if columns.target and not columns.prompt:  # any column may enter the question
            named = [name for name in names if name]
            return named if fold_name(columns.target) in named and len(named) > 1 else ()
        layout = find_layout(names, columns, needs_answer)
        return layout.columns if layout else ()

    return read_named(str(path), wanted, columns)


def _local_copy(name: str, split: str) -> Path | None:
    if root := os.environ.get("AFCURL_DATA"):
        paths = (Path(root, name, split + suffix) for suffix in SUFFIXES)
        return next((path for path in paths if path.is_file()), None)
    return None


def _benchmark_rows(name: str, split: str, columns: Columns) -> Iterable[Row]:
    if path := _local_copy(name, split):
        return _file_rows(path, columns)
    benchmark = BENCHMARKS[name]
    if split not in benchmark.splits:
        raise AfcurlError(f"{name} has no split '{split}'. It has {' and '.join(benchmark.splits)}.")
    return read_hub(benchmark.hub_id, benchmark.config, benchmark.splits[split], columns)


def _other_rows(name: str, columns: Columns) -> Iterable[Row]:
    """NAME[:SPLIT] under AFCURL_DATA, or OWNER/NAME[:CONFIG][:SPLIT] on the hub."""
    base, *options = name.split(":")
    split = options[-1] if options else "test"
    if path := _local_copy(base, split):
        return _file_rows(path, columns)
    if Path(name).is_dir():
        raise AfcurlError(f"{name} is a folder. Name a file in it.")
    if name.lower().endswith(SUFFIXES):
        raise AfcurlError(f"There is no file {name}.")
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", base) and len(options) <= 2:
        return read_hub(base, options[0] if len(options) == 2 else None, split, columns)
    if " " in name and not Path(name).suffix.lstrip(".").isalnum():
        raise AfcurlError(
            f"There is no file {name!r:.80}. In Python, a question is a dict such as {{'prompt': '...'}}."
        )
    known = [*TASKS, *BENCHMARKS]
    raise AfcurlError(
        f"'{name}' is not a file, a hub id or a known name ({', '.join(known)}).{did_you_mean(base, known)}"
    )
