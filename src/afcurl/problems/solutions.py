"""Worked solutions: the working that a text holds, and whether it comes to its problem's gold."""

import re
from collections.abc import Sequence
from dataclasses import replace

from afcurl.core.numbers import as_number
from afcurl.core.types import Completion, Problem
from afcurl.grading.boxes import Span, find_boxes
from afcurl.grading.judge import Judge
from afcurl.grading.regions import Region
from afcurl.grading.thoughts import ends_in_thought, has_thought, join_thought, split_thought
from afcurl.problems.formats.rows import warn_of_skipped

_CALCULATOR = re.compile(r"<<[^<>\n]*=[^<>\n]*>>")  # GSM8K's notes, which repeat each sum
_EMPTY_BOX = re.compile(r"(\${0,2})\\boxed ?\{\s*\}\1")  # It only echoes the prompt.
_HASHES = re.compile(r"####[ \t]*([^#\n]+)\Z")
_STOCK_WORDS = re.compile(r"(?i)\b(?:so|thus|hence|therefore|the|final|answer|result|is)\b|[\W_]")
_NUMBER = re.compile(r"(?:(?<![\w)])-)?\d+(?:[.,/]\d+)*")
_MOST_CHECKED = 50_000  # far more than a run teaches


def without_notes(solution: str) -> str:
    return _CALCULATOR.sub("", solution)


def working_in(solution: str, gold: str, region: Region | None = None) -> str:
    """Without markers, and without a last line that only states the answer. A thought serves if nothing else does."""
    thought, reply = split_thought(solution)
    text = _HASHES.sub("", _EMPTY_BOX.sub("", reply).strip()).strip()
    if region and region.opening and region.closing:
        text = text.replace(region.opening + region.closing, "")
    spans = find_boxes(text) or (region.spans(Completion(text)) if region and region.is_marked else [])
    rest, _, last = _unmarked(text, spans).rpartition("\n")
    said = _STOCK_WORDS.sub("", last).casefold()
    if said in (_STOCK_WORDS.sub("", one).casefold() for one in (gold, *(span.answer or "" for span in spans[-1:]))):
        last = ""
    working = f"{rest}\n{last}".strip()
    return working_in(thought, gold, region) if thought and not working else working


def _marked_answer(judge: Judge, problem: Problem, solution: str) -> str | None:
    """In the run's own marker, after ####, or in a box."""
    if judge.region.is_marked and (own := judge.extract(problem, Completion(solution))) is not None:
        return own
    _, reply = split_thought(solution)
    if hashes := _HASHES.search(reply):
        return hashes[1].strip()
    return next((box.answer for box in reversed(find_boxes(reply)) if box.answer), None)


def is_solved(judge: Judge, problem: Problem, solution: str) -> bool:
    if (marked := _marked_answer(judge, problem, solution)) is None:
        return judge.is_right_unmarked(problem, solution)
    return judge.is_right(problem, marked, solution)


def as_lesson(judge: Judge, problem: Problem, whole: bool = False) -> Problem:
    """Return the problem as it is taught. Its solution becomes the working alone, or else a `whole` reply."""
    answer = problem.answer if judge.compares_text(problem) else re.sub(r"^(-?\d+)\.0$", r"\1", problem.answer)
    working = working_in(problem.solution, answer, judge.region)
    if not whole or not working:
        return replace(problem, answer=answer, solution=working)
    thought, reply = split_thought(problem.solution)
    if not judge.grade(problem, Completion(reply)).valid:
        marked = judge.region.opening + answer + judge.region.closing
        reply = f"{working_in(reply, answer, judge.region)}\n{marked}".lstrip()
    return replace(problem, answer=answer, solution=join_thought(thought, reply))


def lessons_in(problems: Sequence[Problem], judge: Judge, whole: bool = False) -> tuple[Problem, ...]:
    """Those whose solution can be taught. The ones that are cut off, or disagree with their gold, are reported."""
    solved = [problem for problem in problems if problem.solution]
    lessons, skipped = [], []
    for problem in solved[:: 1 + len(solved) // _MOST_CHECKED]:
        if has_thought(problem.solution) and ends_in_thought(Completion(problem.solution)):
            skipped.append(f"{problem.origin}: its thought is cut off")
        elif (other := _other_result(judge, problem)) is not None:
            skipped.append(
                f"{problem.origin}: its solution comes to {other!r:.40}, and its gold is {problem.answer!r:.40}"
            )
        elif (lesson := as_lesson(judge, problem, whole)).solution:
            lessons.append(lesson)
    warn_of_skipped("Skipped the solution of", skipped)
    return tuple(lessons)


def _other_result(judge: Judge, problem: Problem) -> str | None:
    """Prose that marks nothing is held against a gold only by its numbers: any after the last sum's sign may be it."""
    thought, reply = split_thought(problem.solution)
    text = reply or thought
    if (marked := _marked_answer(judge, problem, text)) is not None:
        return None if judge.is_right(problem, marked, text) else marked
    if judge.is_right_unmarked(problem, text):
        return None
    lines = [line for line in text.splitlines() if _NUMBER.search(line)]
    if not lines or (judge.compares_text(problem) and as_number(problem.answer) is None):
        return None
    result = lines[-1].rpartition("=")[2].strip()
    if as_number(problem.answer) is None and problem.answer.replace(" ", "") in lines[-1].replace(" ", ""):
        return None
    return None if any(judge.is_right(problem, number, text) for number in _NUMBER.findall(result)) else result


def _unmarked(text: str, spans: Sequence[Span]) -> str:
    for span in reversed(spans):
        text = text[: span.start] + (span.answer or "") + text[span.end :]
    return text.strip()
