"""A run's training and dev problems, and an account of every other row that was read."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Self

from afcurl.core.config.schema import Validation
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem, derive_seed, digest_of, question_key
from afcurl.tasks.dataset import Dataset
from afcurl.tasks.kind import MOST_HELD_OUT, Kind

log = logging.getLogger(__name__)

_SURPLUS = "are dev rows beyond validation.problems"


@dataclass(frozen=True)
class Splits:
    """The rows that were read are those of `train`, those of `dev`, and those that `left_out` counts by reason."""

    train: Sequence[Problem]
    dev: Sequence[Problem]  # what validation uses of the dev sets
    dev_sets: Sequence[Dataset]
    read: int
    left_out: Counter[str]
    lessons: Sequence[Problem] = ()  # the training problems whose worked solutions are taught

    def without(self, is_left_out: Callable[[Problem], object], reason: str) -> Self:
        kept = [problem for problem in self.train if not is_left_out(problem)]
        if not kept:
            raise AfcurlError(f"No row is left to train on: all {len(self.train):,} {reason}.")
        return replace(self, train=kept, left_out=self.left_out + Counter({reason: len(self.train) - len(kept)}))

    @cached_property
    def fingerprint(self) -> str:
        problems = [[(p.asked, p.answer, p.also, p.tools, p.row) for p in part] for part in (self.train, self.dev)]
        return digest_of(self.read, problems, [lesson.solution for lesson in self.lessons])

    def account(self) -> dict[str, object]:
        return {"read": self.read, "trained": len(self.train), "validated": len(self.dev), "left_out": self.left_out}

    def in_words(self) -> str:
        total = f"{self.read:,} rows read = {len(self.train):,} trained + {len(self.dev):,} validated"
        reasons = (f"\n  {count:,} {reason}." for reason, count in self.left_out.most_common())
        return f"{total} + {self.left_out.total():,} left out.{''.join(reasons)}"


def split(
    sets: Sequence[Dataset],
    dev_set: Dataset | None,
    tests: Sequence[Dataset],
    settings: Validation,
    earlier_train: Sequence[Problem] = (),
    earlier_dev: Sequence[Problem] = (),
) -> Splits:
    """The earlier rows are those of the run that this one goes on from, and are mixed in so that it does not forget."""
    read = [*sets, dev_set] if dev_set else sets
    unusable = sum(len(dataset.skipped) for dataset in read)
    unsampled = sum(dataset.rows - len(dataset.problems) for dataset in read) - unusable
    left_out = +Counter({"cannot be used, as reported above": unusable, "were not sampled from a huge file": unsampled})
    train = [problem for dataset in sets for problem in dataset.problems]
    splits = Splits(train, [], [], sum(dataset.rows for dataset in read), left_out)
    task, key = sets[0].task, _key_of_duplicates(train, sets[0].task.reader.holds_readings)
    for test in tests:
        splits = _without_shared(splits, test, key, f"are also in the test set {test.name}")
    # Without stratifying, every kind is held out at random.
    kind = task.kind if settings.stratified else Kind()
    if dev_set:
        splits = replace(splits, dev_sets=[dev_set])
        splits = _without_shared(splits, dev_set, key, f"are also in the dev set {dev_set.name}")
    elif settings.held_out or settings.every:
        splits = _hold_out(splits, sets, kind, settings)
    dev = [problem for row in zip_longest(*(own.problems for own in splits.dev_sets)) for problem in row if problem]
    used = dev[: settings.problems] if settings.every else []
    if 0 < len(used) < len(dev) and settings.stratified and task.kind.choices:  # A dev file may be sorted by label.
        used = kind.hold_out(_shuffled(dev, task.reader.holds_readings), settings.problems, most=1)
    splits = replace(splits, dev=used, left_out=splits.left_out + Counter({_SURPLUS: len(dev) - len(used)}))
    if not earlier_train:
        return splits
    # Where both runs have a row, this run's gold and its place in the split win. Each reading cancels only one.
    same = _reading if task.reader.holds_readings else _question
    known = Counter(map(same, (problem for dataset in (*read, *tests) for problem in dataset.problems)))

    def is_new(problem: Problem) -> bool:
        is_known = known[same(problem)] > 0
        if task.reader.holds_readings:
            known[same(problem)] -= 1
        return not is_known

    more_train, more_dev = [*filter(is_new, earlier_train)], [*filter(is_new, earlier_dev)]
    repeated = len(earlier_train) + len(earlier_dev) - len(more_train) - len(more_dev)
    left_out = Counter({"are rows of the earlier run that the new files have too": repeated})
    if not settings.every:
        left_out[_SURPLUS], more_dev = len(more_dev), []
    rows = splits.read + len(earlier_train) + len(earlier_dev)
    return Splits([*splits.train, *more_train], [*used, *more_dev], splits.dev_sets, rows, splits.left_out + left_out)


def _hold_out(splits: Splits, sets: Sequence[Dataset], kind: Kind, settings: Validation) -> Splits:
    by_row, direction = sets[0].task.reader.holds_readings, sets[0].time_order if len(sets) == 1 else 0
    latest: Sequence[Problem] = ()
    if settings.stratified and direction and not settings.held_out:
        in_order, count = splits.train[::direction], int(len(splits.train) * MOST_HELD_OUT)
        if count and kind.can_validate_on(in_order[-count:], in_order[:-count]):
            latest, splits = in_order[-count:], replace(splits, train=in_order)
    if settings.held_out:
        left = set(map(id, splits.train))
        pools = {f"{own.name} (held out)": [p for p in own.problems if id(p) in left] for own in sets}
    else:
        pools = {"held out": list(latest or splits.train)}
    wanted, most = settings.held_out or settings.problems, 1 if latest else MOST_HELD_OUT
    chosen = {name: kind.hold_out(_shuffled(pool, by_row), wanted, most) for name, pool in pools.items()}
    dev_sets = [Dataset(name, problems, sets[0].task) for name, problems in chosen.items() if problems]
    if not dev_sets:
        log.warning("Too few problems to hold any out, so there is no validation. Name a dev set with --dev.")
    dev = [problem for dataset in dev_sets for problem in dataset.problems]
    in_dev, is_late = set(map(id, dev)), set(map(id, latest))
    splits = replace(
        splits, train=[problem for problem in splits.train if id(problem) not in in_dev], dev_sets=dev_sets
    )
    reason = "are in the latest fifth of the log, from which the dev rows come"
    splits = splits.without(lambda problem: id(problem) in is_late, reason)
    questions = set() if by_row else set(map(_question, dev))
    return splits.without(lambda problem: _question(problem) in questions, "repeat a question of the dev set")


def _shuffled(problems: Sequence[Problem], by_row: bool) -> list[Problem]:
    """Order problems by their text, so that every seed holds out the same. Unless `by_row`, a question comes once."""
    seen: Counter[Hashable] = Counter()
    by_seed: dict[int, Problem] = {}
    for problem in reversed(problems):
        repeats = seen[key := _question(problem)]
        seen[key] += 1
        if by_row or not repeats:
            by_seed[derive_seed(key, repeats) if repeats else derive_seed(key)] = problem
    return [by_seed[seed] for seed in sorted(by_seed)]


def _key_of_duplicates(train: Sequence[Problem], holds_readings: bool) -> Callable[[Problem], Hashable]:
    """Equal readings are evidence. Only a row that is equal in every cell is a duplicate, where such rows are rare."""
    if not holds_readings:
        return _question
    is_common = 2 * len({problem.row_hash for problem in train}) <= len(train)
    return id if is_common else lambda problem: problem.row_hash or _question(problem)


def _without_shared(splits: Splits, other: Dataset, key: Callable[[Problem], Hashable], reason: str) -> Splits:
    keys = set(map(key, other.problems))
    return splits.without(lambda problem: key(problem) in keys, reason)


def _question(problem: Problem) -> Hashable:
    return question_key(problem.asked)


def _reading(problem: Problem) -> Hashable:
    return problem.cells or problem.prompt, problem.answer
