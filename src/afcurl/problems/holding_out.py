"""Which of the training problems become dev problems. They are chosen by their text, so every seed gets the same."""

import logging
import sys
from array import array
from collections import defaultdict
from collections.abc import Sequence

from afcurl.core.packing import at
from afcurl.core.types import Problem, derive_seed, question_key

log = logging.getLogger(__name__)

_MOST_HELD_OUT = 0.2


def at_random(problems: Sequence[Problem], wanted: int) -> tuple[Problem, ...]:
    shuffled = _shuffled(problems)
    count = min(wanted, int(len(shuffled) * _MOST_HELD_OUT))
    if not count:
        log.warning("Too few problems to hold any out, so there is no validation. Name a dev set with --dev.")
    return tuple(at(problems, shuffled[:count]))


def by_label(problems: Sequence[Problem], wanted: int, most: float = _MOST_HELD_OUT) -> tuple[Problem, ...]:
    """The labels take turns until half are chosen, so that a rare one's recall can be measured. Then any may come."""
    groups: dict[str, array[int]] = defaultdict(lambda: array("I"))
    answers = [sys.intern(problem.answer) for problem in problems]
    for index in _shuffled(problems):
        groups[answers[index]].append(index)
    even = wanted / (2 * len(groups))

    def turn(place: int, size: int) -> tuple[bool, float]:
        return (False, place) if place < even else (True, (place + 1) / size)

    offered = [
        (turn(place, len(group)), index)
        for group in groups.values()
        for place, index in enumerate(group[: min(wanted, int(len(group) * most))])
    ]
    chosen = [problems[index] for _, index in sorted(offered, key=lambda pair: pair[0])[:wanted]]
    return tuple(chosen) or at_random(problems, wanted)


def end_of_log(problems: Sequence[Problem], direction: int) -> int | None:
    """How many of the latest rows to keep from training. None unless both parts then have every label."""
    in_order = problems[::direction]
    count = int(len(in_order) * _MOST_HELD_OUT)
    earlier, later = ({one.answer for one in part} for part in (in_order[:-count], in_order[-count:]))
    return count if count and earlier == later else None


def _shuffled(problems: Sequence[Problem]) -> Sequence[int]:
    """The index of each question's last problem."""
    import numpy

    keys = numpy.fromiter((derive_seed(question_key(problem.asked)) for problem in problems), numpy.int64)
    return array("I", len(keys) - 1 - numpy.unique(keys[::-1], return_index=True)[1])
