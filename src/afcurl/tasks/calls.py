"""JSON answers, function calls among them."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from afcurl.core.errors import BadRow
from afcurl.core.types import Problem
from afcurl.grading.grader import Grader
from afcurl.grading.structured import JsonGrader, JsonSchema, is_structured, parsed
from afcurl.problems.calls import CALL_COLUMNS
from afcurl.problems.chats import is_chat
from afcurl.problems.layouts import Example
from afcurl.tasks.kind import Golds, Kind, Teaching

NO_CALL = json.dumps({"name": "none", "arguments": {}})


@dataclass(frozen=True)
class Calls(Kind):
    name = "json"
    description = "JSON, compared by value"

    are_calls: bool = False  # A reply in words then means that no call is due.
    schema: str = ""
    has_own_column: bool = False  # So does an empty cell there.

    @classmethod
    def fit(cls, golds: Golds) -> Self | None:
        sample, grading = golds.sample(), golds.grading
        structured = [example for example in sample if is_structured(example.problem.answer)]
        are_calls = bool(structured) and all(_is_call(example.problem.answer) for example in structured)
        is_named = grading.kind == "json" or grading.json_schema
        is_found = 2 * len(structured) > len(sample) or (are_calls and all(map(_is_reply, sample)))
        has_own_column = are_calls and golds.column in CALL_COLUMNS
        if is_named or ((is_found or has_own_column) and grading.kind == "auto"):
            return cls(are_calls, grading.json_schema, has_own_column)
        return None

    def extended(self, golds: Golds, own: Kind | None) -> Self | None:
        return replace(self, schema=golds.grading.json_schema) if super().extended(golds, own) else None

    def read(self, example: Example) -> Problem:
        problem = example.problem
        is_json = problem.answer.startswith(("{", "[")) and JsonGrader().fits(problem.answer, problem)
        is_in_words = problem.answer and not problem.answer.startswith(("{", "[", "<", "`"))
        is_empty = example.cell in ([], "[]") or (self.has_own_column and not problem.answer)
        if self.are_calls and (is_empty or (is_in_words and (self.has_own_column or _is_reply(example)))):
            problem = replace(problem, answer=NO_CALL, also=(), solution="")
        elif is_empty:
            problem = replace(problem, answer="[]")
        elif not is_json:
            raise BadRow(f"its gold {super().read(example).answer!r:.60} is not a JSON object or list")
        if self.schema and (fault := self._validator.fault(problem.answer)):
            raise BadRow(f"its gold breaks grader.json_schema, as {fault}")
        return problem

    def grader(self) -> Grader:
        return JsonGrader()

    def prompt_defaults(self, system: str) -> dict[str, Any]:
        if "\\boxed" in system:  # A prompt that spells out a box keeps it.
            return {}
        return {"region.kind": "json", "prompt.system": "Reply in {marker}." if system else ""}

    def prediction(self, answer: str) -> Any:
        with suppress(ValueError, RecursionError):
            return parsed(answer)
        return answer

    def teaching(self, rows: int) -> Teaching:
        # Each dev problem costs as much as teaching several.
        return Teaching(min(max(3 * rows, 400), 2400), 1.5e-3, 400, {"validation.problems": 100})

    def prefers_solutions(self, share: float) -> bool:
        return share >= 0.5

    @cached_property
    def _validator(self) -> JsonSchema:
        return JsonSchema(self.schema)


def _is_call(gold: str) -> bool:
    calls = value if isinstance(value := json.loads(gold), list) else [value]
    return all(isinstance(call, dict) and call.keys() >= {"name", "arguments"} for call in calls)


def _is_reply(example: Example) -> bool:
    """Return whether the gold is what an assistant said, which may be a call or words."""
    return is_chat(example.cell) or bool(example.problem.tools)
