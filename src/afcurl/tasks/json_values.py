"""Answers in JSON, which are compared by value."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from afcurl.core.errors import BadRow
from afcurl.core.types import Problem
from afcurl.grading.grader import Grader
from afcurl.grading.structured import JsonGrader, JsonSchema, is_structured, parsed
from afcurl.problems.layouts import Example
from afcurl.tasks.kind import Golds, Kind, Teaching


@dataclass(frozen=True)
class JsonValues(Kind):
    name = "json"
    description = "JSON, compared by value"
    writes_working = False

    schema: str = ""

    @classmethod
    def fit(cls, golds: Golds) -> Self | None:
        sample, grading = golds.sample(), golds.grading
        is_named = grading.kind == "json" or grading.json_schema
        is_found = 2 * sum(is_structured(example.problem.answer) for example in sample) > len(sample)
        return cls(grading.json_schema) if is_named or (is_found and grading.kind == "auto") else None

    def extended(self, golds: Golds, own: Kind | None) -> Self | None:
        return replace(self, schema=golds.grading.json_schema) if super().extended(golds, own) else None

    def read(self, example: Example) -> Problem:
        problem = example.problem
        if example.cell in ([], "[]"):
            problem = replace(problem, answer="[]")
        elif not (problem.answer.startswith(("{", "[")) and JsonGrader().fits(problem.answer, problem)):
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

    def canonical(self, answer: str) -> object:
        return json.dumps(self.prediction(answer), sort_keys=True, default=str)

    def teaching(self, rows: int) -> Teaching:
        # Each dev problem costs as much as teaching several.
        return Teaching(min(max(3 * rows, 400), 2400), 1.5e-3, 400, {"validation.problems": 100})

    def prefers_solutions(self, share: float) -> bool:
        return share >= 0.5

    def improvement(self, details: Mapping[str, Any]) -> str:
        return "add rows like those that it gets wrong"

    @cached_property
    def _validator(self) -> JsonSchema:
        return JsonSchema(self.schema)
