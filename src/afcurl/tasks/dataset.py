"""Data sets: the rows of a source, read by a task or by one that is fitted to them."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from afcurl.core.config.schema import Columns, Grading, ReadingSettings
from afcurl.core.errors import AfcurlError, BadRow, did_you_mean
from afcurl.core.types import Problem, question_key
from afcurl.core.waits import waiting
from afcurl.problems.conversations import row_of
from afcurl.problems.fields import without_gap
from afcurl.problems.formats.readers import Source
from afcurl.problems.formats.rows import fold_name, warn_of_skipped
from afcurl.problems.layouts import Example
from afcurl.problems.reader import Parsed, Reader, parse
from afcurl.problems.sources import built_in, is_public
from afcurl.tasks.kind import Golds, Kind
from afcurl.tasks.reward import NoGolds, UserReward
from afcurl.tasks.task import Task, fit_kind

log = logging.getLogger(__name__)

_LABEL_COLUMNS = ("label", "labels", "class", "category", "intent", "intents", "tags")


@dataclass(frozen=True, repr=False)
class Dataset:
    """The problems of one source, the task by which they were read, and what became of every other row."""

    name: str
    problems: Sequence[Problem]
    task: Task
    rows: int = 0  # that were read; a huge training file has more than its problems and `skipped` together
    skipped: tuple[str, ...] = ()  # each with its place and its reason
    solution_column: str = ""
    left_out: Sequence[str] = ()  # columns of a table that are not in the question, each with its reason
    leaks: Sequence[str] = ()  # columns of a table that seem to give the target away
    time_order: int = 0  # 1 if a table's rows run forward in time, and -1 if back

    def __repr__(self) -> str:
        skipped = f", {len(self.skipped):,} rows skipped" if self.skipped else ""
        return f"<Dataset {self.name!r}: {len(self.problems):,} problems, answers: {self.kind}{skipped}>"

    @property
    def kind(self) -> str:
        return self.task.kind.of_golds.name

    @cached_property
    def solutions(self) -> int:
        return sum(bool(problem.solution) for problem in self.problems)

    @property
    def duplicates(self) -> int:
        return len(self.problems) - len({question_key(problem.asked) for problem in self.problems})

    @property
    def labels(self) -> Counter[str]:
        return Counter(problem.answer for problem in self.problems if problem.choices)


@waiting("Reading the data")
def read_training(
    sources: Sequence[Source], settings: ReadingSettings, task: Task | None = None, parent: Task | None = None
) -> list[Dataset]:
    """Read by a run's stored `task`, or else fit one to all the sources. That goes on from `parent` where it can."""
    reader, files = task.reader if task else Reader(), []
    if parent and settings.columns.target:  # Its adapter has learned to read a table's row in its own words.
        reader = Reader(parent.reader.template, cells=parent.reader.cells)
    for source in sources:
        files.append(_parse(source, settings, reader, "train", thin=True))
        if not reader.answer and not is_public(source):  # The user's first file decides for the others.
            reader = files[-1].reader
    if task is None:
        golds = _golds(files, settings if not all(map(is_public, sources)) else _for_public(settings))
        kind = fit_kind(golds) if all(map(_has_golds, files)) else NoGolds()
        if parent and not isinstance(kind, NoGolds):
            kind = parent.kind.of_golds.extended(golds, kind) or kind
        reader = reader if reader.template else files[0].reader
        if any(file.reader.history == "all" for file in files) or (parent and parent.reader.history == "all"):
            reader = replace(reader, history="all")
        task = Task(reader, _under_reward(kind, files, settings))
    else:
        task = Task(reader, task.kind)
    datasets = [_dataset(str(source), file, task) for source, file in zip(sources, files, strict=True)]
    check_solutions(datasets, settings.columns)
    return datasets


def read_test(source: Source, settings: ReadingSettings, task: Task | None = None, split: str = "test") -> Dataset:
    """Read every row as `task` does. A benchmark or a built-in task is of its own kind."""
    if is_public(source):
        settings, task = _for_public(settings), None
    file = _parse(source, settings, task.reader if task else Reader(), split, thin=False)
    golds, known = _golds([file], settings), task.kind.of_golds if task else None
    if task and bool(file.reader.option_by) != bool(task.reader.option_by):
        log.warning("Only one of %s and the run has lettered options, so it is read as a task of its own.", source)
        known = None
    if not _has_golds(file):
        kind: Kind = NoGolds()
    elif known is None or isinstance(known, NoGolds):
        kind = fit_kind(replace(golds, are_measured=True))
    else:
        kind = known.extended(golds, None) or known
    return _dataset(str(source), file, Task(file.reader, _under_reward(kind, [file], settings)))


def check_solutions(datasets: Sequence[Dataset], columns: Columns) -> None:
    """Raise if `columns.solution` names a column that no training file has."""
    if columns.solution and not any(dataset.solution_column == fold_name(columns.solution) for dataset in datasets):
        others = [name for dataset in datasets for name in dataset.task.reader.unused]
        raise AfcurlError(
            f"{datasets[0].name} has no worked solutions in a column '{columns.solution}'."
            f"{did_you_mean(columns.solution, others)} Check columns.solution."
        )


def golds_in(examples: Sequence[Example], column: str, settings: ReadingSettings) -> Golds:
    counts = Counter(example.problem.answer for example in examples)
    return _golds([Parsed(Reader(answer=column), list(examples), len(examples), [], counts)], settings)


def _parse(source: Source, settings: ReadingSettings, reader: Reader, split: str, thin: bool) -> Parsed:
    if problems := built_in(source, split):
        examples = [Example(problem, problem.answer) for problem in problems]
        return Parsed(Reader(), examples, len(problems), [], Counter(problem.answer for problem in problems))
    if is_public(source):
        return parse(source, _for_public(settings), Reader(), thin)
    return parse(source, settings, reader, thin)


def _for_public(settings: ReadingSettings) -> ReadingSettings:
    """The user's columns and labels describe the user's files."""
    return settings._replace(columns=Columns(), grader=Grading())


def _has_golds(file: Parsed) -> bool:
    return bool(file.reader.answer) or any(file.gold_counts)


def _golds(files: Sequence[Parsed], settings: ReadingSettings) -> Golds:
    counts = sum((file.gold_counts for file in files), Counter[str]())
    counts = Counter({gold: n for gold, n in counts.items() if without_gap(gold) or gold in settings.grader.choices})
    columns = settings.columns
    is_declared = bool(columns.target or columns.names) or all(file.reader.answer in _LABEL_COLUMNS for file in files)
    examples = [example for file in files for example in file.examples]
    return Golds(examples, counts, files[0].reader.answer, is_declared, settings.grader, columns.names)


def _under_reward(kind: Kind, files: Sequence[Parsed], settings: ReadingSettings) -> Kind:
    if not settings.reward.is_users:
        return kind
    try:
        for file in files:
            for example in file.examples:
                kind.read(example)
    except BadRow as reason:  # An odd gold is no reason to keep a row from the user's own reward.
        log.warning("Accuracy is not measured, as %s has no gold: %s.", example.problem.origin, reason)
        kind = NoGolds()
    return UserReward(kind)


def _dataset(name: str, file: Parsed, task: Task) -> Dataset:
    problems, skipped = [], list(file.skipped)
    for example in file.examples:
        try:
            problems.append(task.kind.read(example))
        except BadRow as reason:
            skipped.append(f"{example.problem.origin}: {reason}")
    skipped.sort(key=_line_number)
    if not problems:
        raise AfcurlError(f"No row of {name} can be used. The first is {skipped[0]}.")
    warn_of_skipped("Skipped", skipped)
    unused = replace(task.reader, unused=file.reader.unused)
    facts = (file.solution_column, tuple(file.left_out), tuple(file.leaks), file.time_order)
    return Dataset(name, tuple(problems), Task(unused, task.kind), file.rows, tuple(skipped), *facts)


def _line_number(skipped: str) -> int:
    place = row_of(skipped.partition(": ")[0]).rpartition(" ")[2]
    return int(place) if place.isdecimal() else 0
