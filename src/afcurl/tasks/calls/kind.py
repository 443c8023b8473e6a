"""Function calls. The task knows its functions, so a model can be held to the calls that exist."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Self

from afcurl.core.attempts import ByProblem
from afcurl.core.errors import BadRow
from afcurl.core.types import Problem, Table, digest_of, joined
from afcurl.grading.calls import NO_CALL, NO_CALL_IN_WORDS, CallGrader, calls_of, compact, is_calls
from afcurl.grading.grader import Grader
from afcurl.grading.structured import JsonGrader, is_structured
from afcurl.problems.calls import CALL_COLUMNS
from afcurl.problems.chats import is_chat
from afcurl.problems.conversations import CALL, ends_with_result, row_of
from afcurl.problems.layouts import Example
from afcurl.tasks.calls.copying import LEAST_COPIES, Way, in_request_order, way_of_copying
from afcurl.tasks.calls.grammar import call_grammar, takes_any_order
from afcurl.tasks.calls.schemas import NO_ARGUMENTS, Schema, call_schema, check_call, declared, in_order, inferred
from afcurl.tasks.calls.scores import field_scores, field_tables, most_missed
from afcurl.tasks.calls.swapping import Swapper
from afcurl.tasks.calls.tagger import tagged_calls
from afcurl.tasks.json_values import JsonValues
from afcurl.tasks.kind import MOST_HELD_OUT, Golds, Kind, Marks, Reply, Teaching, Variation

_INSTRUCTION = 'Call the function that fits, as {"name": ..., "arguments": {...}}.'
_MOSTLY = 0.9
_FEW_ROWS = 2000

Uses = Mapping[str, Mapping[str, Sequence[tuple[Any, str]]]]  # each value and its request, by function and argument


@dataclass(frozen=True)
class Calls(JsonValues):
    name = "calls"
    description = "function calls"
    detail_names = ("fields",)

    has_own_column: bool = False  # An empty cell there means that no call is due.
    functions: Mapping[str, Schema] = field(default_factory=dict)  # inferred, for those that no tool declares
    copied: Mapping[str, Mapping[str, Way]] = field(default_factory=dict)  # by function and argument
    declines: bool = False  # Some row's gold is `none`.
    makes_several: bool = False
    needs_tools: bool = False  # Rows differ in their tools, or offer one that no gold calls.
    has_systems: bool = False  # Rows differ in their system prompts.

    @classmethod
    def fit(cls, golds: Golds) -> Self | None:
        sample = golds.sample()
        values = [json.loads(one.problem.answer) for one in sample if is_structured(one.problem.answer)]
        calls = sum(is_calls(_with_arguments(value)) for value in values)
        if not any(map(is_calls, values)) or calls < _MOSTLY * len(values):
            return None
        has_own_column = golds.column in CALL_COLUMNS
        is_implied = golds.grading.kind == "auto" and (has_own_column or all(map(_is_reply, sample)))
        if not is_implied and JsonValues.fit(golds) is None:
            return None
        bare, problems = cls(golds.grading.json_schema, has_own_column), []
        for example in golds.examples:
            try:
                problems.append(bare.read(example))
            except BadRow:
                continue  # It is reported when the data set is made.
        return bare._learning(problems, golds.are_measured)

    def extended(self, golds: Golds, own: Kind | None) -> Self | None:
        """A test set teaches nothing, or the grammar would give its answers away."""
        if own is None:
            return replace(self, schema=golds.grading.json_schema, has_own_column=golds.column in CALL_COLUMNS)
        return None

    def knowing(self, problems: Sequence[Problem]) -> Self:
        return self._learning(problems, are_measured=False)

    def read(self, example: Example) -> Problem:
        problem = example.problem
        is_in_words = problem.answer and not problem.answer.startswith(("{", "[", "<", "`"))
        is_empty = example.cell in ([], "[]") or (self.has_own_column and not problem.answer)
        is_none = problem.answer.casefold() == "none"
        if is_empty or is_none or (is_in_words and (self.has_own_column or _is_reply(example))):
            example = Example(replace(problem, answer=NO_CALL, also=(), solution=""), NO_CALL)
        problem = super().read(example)
        if (whole := _with_arguments(gold := json.loads(problem.answer))) != gold:
            problem = replace(problem, answer=json.dumps(whole, ensure_ascii=False))
        if not is_calls(whole):
            raise BadRow(f"its gold {problem.answer!r:.60} is not a call, with just a name and an object of arguments")
        for call in calls_of(problem.answer) if problem.tools else ():
            check_call(call, problem.tools)
        return problem

    def _learning(self, problems: Sequence[Problem], are_measured: bool) -> Self:
        uses, undeclared = _uses(problems), set()
        for problem in problems:
            undeclared |= {call["name"] for call in calls_of(problem.answer)} - _described(problem.tools)
        copied = {} if are_measured else _copied(uses)
        functions = {
            name: _inferred(uses[name], copied.get(name, {}), with_enums=not are_measured)
            for name in sorted(undeclared)
        }
        tools = {problem.tools for problem in problems}
        return replace(
            self,
            functions=functions,
            copied=copied,
            declines=any(not calls_of(problem.answer) for problem in problems),
            makes_several=any(len(calls_of(problem.answer)) > 1 for problem in problems),
            needs_tools=len(tools) > 1 or any(declared(own).keys() - uses.keys() for own in tools),
            has_systems=len({problem.system for problem in problems}) > 1,
        )

    # Asking and grading.

    @property
    def identity(self) -> str:
        return digest_of(self.record())

    def grader(self) -> Grader:
        return CallGrader(self.declines)

    def in_words(self) -> str:
        return f"a function call, or '{NO_CALL_IN_WORDS}'"

    @property
    def has_own_systems(self) -> bool:
        return self.has_systems

    def files(self, tools: str) -> Mapping[str, str]:
        shared = Problem("", tools=tools)
        values = {"tools.json": json.loads(self.tools(shared)), "schema.json": call_schema(self._offered(shared))}
        texts = {name: json.dumps(value, indent=1, ensure_ascii=False) + "\n" for name, value in values.items()}
        if functions := self._offered(shared):
            marks = Marks("", json.dumps(CALL) if self.makes_several else "", "")
            grammar = call_grammar("", functions, {}, marks, several=self.makes_several, may_decline=True)
            texts["grammar.lark"] = f"%llguidance {{}}\n{grammar}\n"
        return texts

    def tools(self, problem: Problem) -> str:
        functions = [{"name": name, "description": "", "parameters": own} for name, own in self.functions.items()]
        return problem.tools or json.dumps([{"type": "function", "function": own} for own in functions])

    def told(self, problem: Problem) -> Problem:
        return replace(problem, system=joined(problem.system, _INSTRUCTION), tools=self.tools(problem))

    def grammar(self, problem: Problem, marks: Marks) -> str:
        if not (functions := self._offered(problem)):
            return ""
        may_decline = self.declines or ends_with_result(problem.prompt)
        request = joined(problem.system if self.has_systems else "", problem.prompt)
        return call_grammar(request, functions, self.copied, marks, several=self.makes_several, may_decline=may_decline)

    def declined(self, answer: str) -> bool:
        return not calls_of(answer)

    def topic(self, answer: str) -> str | None:
        return calls[0]["name"] if (calls := calls_of(answer)) else None

    def _offered(self, problem: Problem) -> Mapping[str, Schema]:
        tools = declared(problem.tools)
        return {name: own or self.functions.get(name, NO_ARGUMENTS) for name, own in tools.items()} or self.functions

    # Training.

    def teaching(self, rows: int) -> Teaching:
        examples = min(max(5600, 2 * rows), 22_000, 40 * rows)
        settings: dict[str, Any] = {
            "validation.problems": 100 if rows <= _FEW_ROWS else 300,
            "lora.rank": 16,
            "lora.alpha": 32,
            "teach.swap": True,
            "sampling.constrained": True,
            "prompt.tools": self.needs_tools,
        }
        if self.makes_several:  # Ollama reads only the first call of a reply that starts with JSON.
            settings["region.example"] = f"{CALL}{{answer}}"
        if self.has_systems:  # A server could not add to a client's own.
            settings["prompt.system"] = ""
        return Teaching(examples, 1e-3, max(400, examples // 6), settings, learns_dev=rows <= _FEW_ROWS)

    def reply(self, problem: Problem) -> Reply:
        if not (calls := calls_of(problem.answer)):
            return Reply(NO_CALL_IN_WORDS, is_marked=False)
        offered, texts = self._offered(problem), []
        for call in calls:
            schema = offered.get(call["name"], {})
            arguments = in_order(call["arguments"], schema, schema)
            if takes_any_order(schema):
                arguments = in_request_order(arguments, problem.prompt)
            texts.append(compact({"name": call["name"], "arguments": arguments}))
        return Reply(",".join(texts))

    def variation(self, problems: Sequence[Problem]) -> Variation:
        return Swapper(problems)

    def hold_out(self, shuffled: Sequence[Problem], wanted: int, most: float = MOST_HELD_OUT) -> list[Problem]:
        """A conversation is held out whole, as its later turns show the calls of its earlier ones."""
        rows = defaultdict(list)
        for problem in shuffled:
            rows[row_of(problem.origin) or problem.prompt].append(problem)
        chosen: list[Problem] = []
        for problems in rows.values():
            if len(chosen) + len(problems) <= min(wanted, len(shuffled) * most):
                chosen += problems
        return chosen

    # Scoring.

    def answer_credit(self, answer: str, gold: str) -> float:
        return float(JsonGrader().same(answer, gold))

    def baselines(self, train: Sequence[Problem], asked: Sequence[Problem]) -> Mapping[str, Sequence[str]]:
        return {"TF-IDF with a word tagger": tagged_calls(train, asked)}

    def details(self, problems: ByProblem) -> dict[str, Any]:
        return {"fields": field_scores(problems)}

    def tables(self, details: Mapping[str, Any], subject: str) -> list[Table]:
        return field_tables(details["fields"], subject)

    def improvement(self, details: Mapping[str, Any]) -> str:
        if arguments := most_missed(details["fields"]):
            return f"add rows with the arguments that it misses most: {', '.join(arguments)}"
        return super().improvement(details)

    def counted_as(self, prediction: Any) -> Sequence[str]:
        return [call["name"] for call in calls_of(compact(prediction))] or ["none"]


def _with_arguments(gold: Any) -> Any:
    """A call without arguments is often written as its name alone."""
    if isinstance(gold, list):
        return [*map(_with_arguments, gold)]
    return gold | {"arguments": {}} if isinstance(gold, dict) and gold.keys() == {"name"} else gold


def _is_reply(example: Example) -> bool:
    """Return whether the gold is what an assistant said, which may be a call or words."""
    return is_chat(example.cell) or bool(example.problem.tools)


def _described(tools: str) -> set[str]:
    return {name for name, schema in declared(tools).items() if schema}


def _uses(problems: Sequence[Problem]) -> Uses:
    uses: dict[str, dict[str, list[tuple[Any, str]]]] = {}
    for problem in problems:
        for call in calls_of(problem.answer):
            arguments = uses.setdefault(call["name"], {})
            for key, value in call["arguments"].items():
                arguments.setdefault(key, []).append((value, problem.prompt))
    return uses


def _copied(uses: Uses) -> dict[str, dict[str, Way]]:
    """A rare argument may be in its few requests by chance. It counts as copied only if every common one is."""
    ways = {(name, key): way_of_copying(cases) for name, own in uses.items() for key, cases in own.items()}
    common = [(name, key) for name, key in ways if len(uses[name][key]) >= LEAST_COPIES]
    texts = [(name, key) for name, key in common if isinstance(uses[name][key][0][0], str)]
    copies_all = bool(texts) and all(ways[argument] for argument in texts)
    copied: dict[str, dict[str, Way]] = {}
    for (name, key), way in ways.items():
        if way and (copies_all or (name, key) in common):
            copied.setdefault(name, {})[key] = way
    return copied


def _inferred(
    arguments: Mapping[str, Sequence[tuple[Any, str]]], copied: Mapping[str, Way], with_enums: bool
) -> Schema:
    """The arguments are listed as requests usually have them, for a server that allows only the listed order."""

    def usual_place(key: str) -> float:
        places = [(request.lower().rfind(str(value).lower()), len(request)) for value, request in arguments[key]]
        return fmean([place / length for place, length in places if place >= 0] or [1.0])

    properties = {
        key: inferred([value for value, _ in arguments[key]], with_enums and key not in copied)
        for key in sorted(arguments, key=usual_place)
    }
    return {"type": "object", "properties": properties, "additionalProperties": False}
