"""Which of the training problems become dev problems. They are chosen by their text, so every seed gets the same."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from afcurl.core.types import Problem, derive_seed, question_key

log = logging.getLogger(__name__)

_MOST_HELD_OUT = 0.2


def at_random(problems: Sequence[Problem], wanted: int) -> tuple[Problem, ...]:
    shuffled = _shuffled(problems)
    count = min(wanted, int(len(shuffled) * _MOST_HELD_OUT))
    if not count:
        log.warning("Too few problems to hold any out, so there is no validation. Name a dev set with --dev.")
    return tuple(shuffled[:count])


def by_label(problems: Sequence[Problem], wanted: int, most: float = _MOST_HELD_OUT) -> tuple[Problem, ...]:
    """The labels take turns until half are chosen, so that a rare one's recall can be measured. Then any may come."""
    groups: dict[str, list[Problem]] = defaultdict(list)
    for problem in _shuffled(problems):
        groups[problem.answer].append(problem)
    even = wanted / (2 * len(groups))

    def turn(place: int, size: int) -> tuple[bool, float]:
        return (False, place) if place < even else (True, (place + 1) / size)

    offered = [
        (turn(place, len(group)), problem)
        for group in groups.values()
        for place, problem in enumerate(group[: int(len(group) * most)])
    ]
    chosen = [problem for _, problem in sorted(offered, key=lambda pair: pair[0])[:wanted]]
    return tuple(chosen) or at_random(problems, wanted)


def end_of_log(problems: Sequence[Problem], direction: int) -> int | None:
    """How many of the latest rows to keep from training. None unless both parts then have every label."""
    in_order = problems[::direction]
    count = int(len(in_order) * _MOST_HELD_OUT)
    earlier, later = ({one.answer for one in part} for part in (in_order[:-count], in_order[-count:]))
    return count if count and earlier == later else None


def _shuffled(problems: Sequence[Problem]) -> list[Problem]:
    distinct = {question_key(problem.asked): problem for problem in problems}
    return [distinct[key] for key in sorted(distinct, key=derive_seed)]
