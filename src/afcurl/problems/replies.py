"""From a teacher's replies to the solutions that are taught."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from afcurl.core.types import Problem
from afcurl.grading.judge import Judge
from afcurl.problems.solutions import as_lesson, is_solved
from afcurl.problems.sums import sums_in

_FEW_SUMS = 3  # longer working may need its words
_MOST = 0.75  # of the rows that were solved
_CLOSING_WORDS = re.compile(r"(?:(?<=\.) |\n)[^\W\d_][^=\n]*+\Z")


def solutions_from(
    replies: Mapping[Problem, Sequence[str]], judge: Judge, keep: str, whole: bool
) -> dict[Problem, str]:
    """Return a solution, with its marked answer, for each problem that has a right reply."""
    if whole:
        right = {one: [text for text in texts if is_solved(judge, one, text)] for one, texts in replies.items()}
        return {problem: min(texts, key=len) for problem, texts in right.items() if texts}
    region, lessons = judge.region, lessons_from(replies, judge, keep)
    return {one: f"{own.solution}\n{region.opening}{own.answer}{region.closing}" for one, own in lessons.items()}


def lessons_from(replies: Mapping[Problem, Sequence[str]], judge: Judge, keep: str) -> dict[Problem, Problem]:
    """For each problem, the shortest right working. All are prose or all are sums, as a mix is harder to learn."""
    right = {
        problem: [
            as_lesson(judge, replace(problem, solution=text)) for text in texts if is_solved(judge, problem, text)
        ]
        for problem, texts in replies.items()
    }
    prose = _shortest(right)
    if keep == "prose":
        return prose
    sums = _shortest({problem: (as_sums(judge, one) for one in lessons) for problem, lessons in right.items()})
    few = sum(len(lesson.solution.splitlines()) <= _FEW_SUMS for lesson in sums.values())
    return sums if keep == "sums" or few >= _MOST * len(prose) else prose


def as_sums(judge: Judge, lesson: Problem) -> Problem:
    """Return the lesson with its sums as the whole solution, or with none if they are false or miss the gold."""
    sums = sums_in(lesson.solution)
    is_right = sums and judge.is_right(lesson, sums[-1].rpartition("= ")[2], lesson.solution)
    return replace(lesson, solution="\n".join(sums) if is_right else "")


def up_to_result(judge: Judge, lesson: Problem) -> Problem:
    """Return the lesson without closing words that only repeat its last result, as the marked answer does that."""
    working = _CLOSING_WORDS.sub("", lesson.solution).rstrip()
    has_result = "=" in working.rpartition("\n")[2] and judge.is_right_unmarked(lesson, working)
    return replace(lesson, solution=working) if has_result else lesson


def _shortest(lessons: Mapping[Problem, Iterable[Problem]]) -> dict[Problem, Problem]:
    worked = {problem: [one for one in own if one.solution] for problem, own in lessons.items()}
    return {problem: min(own, key=lambda one: len(one.solution)) for problem, own in worked.items() if own}
