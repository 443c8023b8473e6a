"""More examples from few rows. A value that is copied is swapped for another, in the request and the call alike."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple

from afcurl.core.types import Problem, joined
from afcurl.grading.calls import NO_CALL, Call, as_answer, calls_of, compact
from afcurl.problems.conversations import CALL, RESULT, call_paragraph, ends_with_result
from afcurl.tasks.calls.copying import places_of

_SWAPPED = 0.85  # of the examples
_RECOMBINED = 0.5  # of the values that are seldom the same twice, and then of their words
_OPEN = 0.7  # of an argument's values are seen once, if it takes names, titles and the like
_FINISHED, _FINISHED_AMONG_CHAINS = 0.03, 0.2
_RESULTS = ("ok", "Done.", '{"status": "ok"}', '{"success": true}', '{"error": "not found"}', "Error", "42", "[]")


class Copy(NamedTuple):
    """One value of a call, and the one place where the request has it."""

    argument: tuple[str, str]  # with its function
    holder: Any  # the object or the list that has the value under `key`
    key: str | int
    start: int
    text: str  # as the request writes it

    @property
    def value(self) -> Any:
        return self.holder[self.key]


class Swapper:
    """All that it puts in comes from the problems that it is given."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._values: dict[tuple[str, str], list[tuple[str, Any]]] = defaultdict(list)
        for problem in problems:
            for copy in _copies(problem.prompt, calls_of(problem.answer)):
                self._values[copy.argument].append((copy.text, copy.value))
        self._open = {argument for argument, values in self._values.items() if _is_open(values)}
        self._words = [word for own in sorted(self._open) for text, _ in self._values[own] for word in text.split()]
        chained = [problem.prompt for problem in problems if ends_with_result(problem.prompt)]
        self._going_on = {prompt.rpartition(f"\n\n{CALL}")[0] for prompt in chained}
        results = (part for problem in problems for part in problem.prompt.split("\n\n") if part.startswith(RESULT))
        self._results = [*results, *(RESULT + result for result in _RESULTS)]

    def __call__(self, problem: Problem, random: Random) -> Problem:
        may_finish = problem.prompt not in self._going_on and problem.answer != NO_CALL
        if random.random() < _SWAPPED:
            problem = self._swapped(problem, random)
        if may_finish and random.random() < (_FINISHED_AMONG_CHAINS if self._going_on else _FINISHED):
            return self._finished(problem, random)
        return problem

    def _swapped(self, problem: Problem, random: Random) -> Problem:
        calls, request = calls_of(problem.answer), problem.prompt
        copies = sorted(_copies(request, calls), key=lambda copy: -copy.start)
        taken, earlier = {copy.text for copy in copies}, {}
        for copy in copies:
            text, value = self._another(copy, random)
            if text in taken:  # "From Oslo to Oslo" would teach nothing of which is which.
                continue
            taken.add(text)
            earlier[compact(copy.value)] = compact(value)
            request = request[: copy.start] + text + request[copy.start + len(copy.text) :]
            copy.holder[copy.key] = value
        return replace(problem, prompt=_in_earlier_calls(request, earlier), answer=as_answer(calls), also=())

    def _another(self, copy: Copy, random: Random) -> tuple[str, Any]:
        """New names are also made up of known words, or the model would learn the names and not to copy."""
        text, value = random.choice(self._values.get(copy.argument) or [(copy.text, copy.value)])
        if copy.argument not in self._open or not isinstance(value, str) or random.random() >= _RECOMBINED:
            return text, value
        made = " ".join(random.choice(self._words) if random.random() < _RECOMBINED else word for word in text.split())
        return made, made if text == value else made.lower()

    def _finished(self, problem: Problem, random: Random) -> Problem:
        """An app sends a call's result back. A model that has never seen one would make the call again."""
        calls = calls_of(problem.answer)
        results = [random.choice(self._results) for _ in calls]
        return replace(problem, prompt=joined(problem.prompt, call_paragraph(calls), *results), answer=NO_CALL)


def _is_open(values: Sequence[tuple[str, Any]]) -> bool:
    counts = Counter(text for text, value in values if isinstance(value, str) and not re.search(r"[\d@/_]", text))
    return len(values) >= 5 and sum(count == 1 for count in counts.values()) > _OPEN * len(values)


def _copies(request: str, calls: Sequence[Call]) -> list[Copy]:
    """Return the values that can be swapped: each stands once in what was said, and overlaps no other."""
    said = re.sub(rf"(?m)^{CALL}.*", lambda line: " " * len(line[0]), request)
    found = []
    for call in calls:
        for name, holder, key in _leaves(call["arguments"], ""):
            value = holder[key]
            if isinstance(value, bool) or not isinstance(value, str | int | float):
                continue
            text = value if isinstance(value, str) else str(value)
            places = places_of(text, said, "lowercase words" if text == text.lower() else "words")
            if not places and not text.isascii():  # Some scripts have no spaces.
                places = places_of(text, said, "characters")
            for start in places:
                found.append(Copy((call["name"], name), holder, key, start, request[start : start + len(text)]))

    def clashes(one: Copy, other: Copy) -> bool:
        is_same_value = one.holder is other.holder and one.key == other.key
        overlaps = one.start < other.start + len(other.text) and other.start < one.start + len(one.text)
        return other is not one and (is_same_value or overlaps)

    return [one for one in found if not any(clashes(one, other) for other in found)]


def _leaves(holder: Any, name: str) -> Iterator[tuple[str, Any, str | int]]:
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        own = f"{name}.{key}" if isinstance(key, str) else name
        if isinstance(holder[key], dict | list):
            yield from _leaves(holder[key], own)
        else:
            yield own, holder, key


def _in_earlier_calls(request: str, swaps: dict[str, str]) -> str:
    if not swaps or CALL not in request:
        return request
    values = re.compile(rf"(?<!\{{\"name\":)(?<=[:,\[])(?:{'|'.join(map(re.escape, swaps))})(?=[,\]}}])")
    return re.sub(rf"(?m)^{CALL}.*", lambda line: values.sub(lambda value: swaps[value[0]], line[0]), request)
