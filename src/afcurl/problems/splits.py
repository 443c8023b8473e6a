"""A run's training and dev problems, which share no question."""

import hashlib
import json
import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from afcurl.core.config import Config
from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError
from afcurl.core.packing import held, only
from afcurl.core.types import Problem, labels_of, question_key
from afcurl.problems.benchmarks import BENCHMARKS
from afcurl.problems.dataset import LABEL_COLUMNS, Dataset, check_solutions
from afcurl.problems.holding_out import at_random, by_label, end_of_log
from afcurl.problems.labels import find_labels
from afcurl.problems.settling import labelled
from afcurl.problems.sources import load_dataset

log = logging.getLogger(__name__)

_LABELS_IN_FINGERPRINT = 20
_DIGESTED_AT_ONCE = 1000


@dataclass(frozen=True)
class Splits:
    train: Sequence[Problem]
    dev: Sequence[Problem]  # what validation uses of the dev sets
    dev_sets: Sequence[Dataset]
    labels: tuple[str, ...]  # of a decision task; kept with the run for later data
    fingerprint: str
    notes: Sequence[str] = ()  # what was decided, for the user
    lessons: Sequence[Problem] = ()  # the training problems whose worked solutions are taught


class Sources(NamedTuple):
    """All the training data, before any is held out."""

    sets: Sequence[Dataset]
    problems: Sequence[Problem]
    labels: tuple[str, ...]
    columns: Columns  # by which every other file is read: a table's question is written from the first alone


def read_sources(config: Config) -> Sources:
    sets, columns = [], config.columns
    for name in config.data:
        if name.lower().removesuffix(":test") in BENCHMARKS and not Path(name).is_file():
            log.warning("%s is a test split. Training on it spoils its scores; gsm8k:train is a training split.", name)
        sets.append(load_dataset(name, columns, config.grader, "train", reward=config.reward))
        if columns.target and not columns.prompt:
            columns = columns.model_copy(update={"prompt": sets[0].prompt_from})
    check_solutions(sets, columns)
    if not all(own.problems[0].answer for own in sets):  # accuracy on a part would mislead
        sets = [replace(own, problems=held(map(_without_gold, own.problems))) for own in sets]
    elif len(sets) > 1 and columns.reads_all:
        sets = _with_labels_joined(sets, config)
    problems = sets[0].problems if len(sets) == 1 else held(problem for own in sets for problem in own.problems)
    return Sources(sets, problems, labels_of(problems), columns)


def _without_gold(problem: Problem) -> Problem:
    return replace(problem, answer="", choices=(), also=())


def _with_labels_joined(sets: list[Dataset], config: Config) -> list[Dataset]:
    """Each file may hold some of a decision's labels, or only one. Options of a row's own stay its own."""
    golds = [sys.intern(problem.answer) for own in sets for problem in own.problems]
    for own in sets:
        has_own_options = own.problems[0].choices and (own.problems[0].also or not labels_of(own.problems))
        if has_own_options or not (own.kind in ("labels", "text") or len({p.answer for p in own.problems}) <= 2):
            return sets
    if labels_of([own.problems[0] for own in sets]):
        return sets
    declared = bool(config.columns.target) or all(own.answer_from in LABEL_COLUMNS for own in sets)
    labels = find_labels(golds, config.grader, (), declared or all(own.labels for own in sets))
    if not labels or not labels.of_gold.keys() >= set(golds):
        return sets
    return [replace(own, problems=held(labelled(problem, labels) for problem in own.problems)) for own in sets]


def split(data: Sources, config: Config) -> Splits:
    sources, train, labels, columns = data
    notes = [f"Left out of the question: {'; '.join(sources[0].left_out)}."] if sources[0].left_out else []
    if not (columns.target or config.reward.function) and (
        unused := dict.fromkeys(name for own in sources for name in own.unused_columns)
    ):
        notes.append(f"The model is not shown these columns: {', '.join(unused):.300}.")
    for name in config.test:
        others = load_dataset(name, columns, config.grader, reward=config.reward).problems
        _warn_of_shared(train, others, f"the test set {name}. Its scores will be too high")
    wanted, stratified = config.validation.problems, bool(labels and config.validation.stratified)
    hold_out, direction = by_label if stratified else at_random, sources[0].time_order if len(sources) == 1 else 0
    sets = []
    if config.dev:
        sets = [load_dataset(config.dev, columns, config.grader, "dev", labels, config.reward)]
        sets = [sets[0].each_once()] if columns.reads_all else sets
        _warn_of_shared(train, sets[0].problems, f"the dev set {config.dev}. They are left out of training")
    elif count := config.validation.held_out:
        sets = [Dataset(f"{source.name} (held out)", hold_out(source.problems, count)) for source in sources]
    elif config.validation.every and stratified and direction and (late := end_of_log(train, direction)):
        train, latest = train[::direction][:-late], train[::direction][-late:]
        sets = [Dataset("held out", by_label(latest, wanted, most=1))]
        notes.append(f"The rows are in order of time, so the latest {late:,} are kept for validation.")
    elif config.validation.every:
        sets = [Dataset("held out", hold_out(train, wanted))]
    dev = [problem for row in zip_longest(*(own.problems for own in sets)) for problem in row if problem]
    in_dev = {question_key(problem.asked) for problem in dev}
    train = only(train, (question_key(problem.asked) not in in_dev for problem in train))
    if not train:
        raise AfcurlError("Every training problem is also in the dev set. Name other data, or leave --dev out.")
    if stratified and len(dev) > wanted:  # a dev file may be sorted by label
        dev = list(by_label(dev, wanted, most=1))
    dev = dev[:wanted] if config.validation.every else []
    # Many labels are digested once, and not with every problem.
    once = config.grader.find_labels == "any" and len(labels) > _LABELS_IN_FINGERPRINT
    fingerprint = _fingerprint((train, dev), labels if once else ())
    return Splits(train, dev, [own for own in sets if own.problems], labels, fingerprint, notes)


def with_lessons(splits: Splits, lessons: Sequence[Problem]) -> Splits:
    """A solution that changes then makes it another run."""
    text = json.dumps([splits.fingerprint, *((one.asked, one.solution) for one in lessons)])
    return replace(splits, lessons=lessons, fingerprint=hashlib.sha256(text.encode()).hexdigest())


def _fingerprint(parts: Sequence[Sequence[Problem]], labels: Sequence[str]) -> str:
    """Of the JSON text [train, dev] or [train, dev, labels], which is never whole in memory."""
    digest = hashlib.sha256()
    for opening, part in zip((b"[[", b"], ["), parts, strict=True):
        digest.update(opening)
        for start in range(0, len(part), _DIGESTED_AT_ONCE):
            some = part[start : start + _DIGESTED_AT_ONCE]
            text = json.dumps([(p.asked, p.answer, () if labels else p.choices, *p.also, *p.extras) for p in some])
            digest.update((", " * bool(start) + text[1:-1]).encode())
    digest.update((f"], {json.dumps(labels)}]" if labels else "]]").encode())
    return digest.hexdigest()


def _warn_of_shared(train: Sequence[Problem], others: Sequence[Problem], consequence: str) -> None:
    keys = {question_key(problem.asked) for problem in others}
    if shared := only(train, (question_key(problem.asked) in keys for problem in train)):
        log.warning("%d training problems (first: %s) are shared with %s.", len(shared), shared[0].origin, consequence)
