"""Telling problems what kind their answers are, and finding those that are not of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from afcurl.core.config.schema import Grading
from afcurl.core.packing import held, only
from afcurl.core.types import Problem
from afcurl.grading.kinds import are_structured, kind_of_all
from afcurl.grading.structured import JsonGrader, JsonSchema
from afcurl.problems.labels import Labels, find_labels


def settle_kind(
    problems: Sequence[Problem], grading: Grading, known: Sequence[str], declared: bool
) -> tuple[Sequence[Problem], dict[int, str]]:
    """The problems, told what kind their answers are, and why the others, by index, are not of that kind."""
    if not grading.choices and any(problem.choices for problem in problems):
        return problems, {}
    if grading.kind == "json" or grading.json_schema or (grading.kind == "auto" and are_structured(problems)):
        return _only_json(problems, grading.json_schema)
    strays: dict[int, str] = {}
    why = "is not in grader.choices" if grading.choices else "is not like the other labels"

    def those_of(labels: Labels) -> Iterator[Problem]:
        for index, problem in enumerate(problems):
            if problem.answer in labels.of_gold:
                yield labelled(problem, labels)
            else:
                strays[index] = f"{problem.origin}: {problem.answer!r:.60} {why}"

    if labels := find_labels((problem.answer for problem in problems), grading, known, declared):
        return held(those_of(labels)), strays
    if problems and kind_of_all(problems) == "text":
        return held(replace(problem, is_text=True) for problem in problems), {}
    return problems, {}


def _only_json(problems: Sequence[Problem], schema_text: str) -> tuple[Sequence[Problem], dict[int, str]]:
    schema, strays = JsonSchema(schema_text) if schema_text else None, {}
    for index, problem in enumerate(problems):
        if not (problem.answer.startswith(("{", "[")) and JsonGrader().fits(problem.answer, problem)):
            strays[index] = f"{problem.origin}: its gold {problem.answer!r:.60} is not a JSON object or list"
        elif schema and (fault := schema.fault(problem.answer)):
            strays[index] = f"{problem.origin}: its gold breaks grader.json_schema, as {fault}"
    return only(problems, (index not in strays for index in range(len(problems)))), strays


def labelled(problem: Problem, labels: Labels) -> Problem:
    return replace(problem, answer=labels.of_gold[problem.answer], choices=labels.choices, is_text=False)
