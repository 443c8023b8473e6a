"""Which columns hold the question and the answer, and how a row becomes a problem."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError, BadRow, did_you_mean
from afcurl.core.numbers import as_number
from afcurl.core.types import Problem
from afcurl.grading.thoughts import has_thought, join_thought
from afcurl.problems.calls import structured_gold, tools_in
from afcurl.problems.chats import ASSISTANT, is_chat, role_of, unrendered
from afcurl.problems.fields import (
    as_list,
    as_text,
    golds_in,
    question_in,
    solution_in,
    system_in,
    without_error,
    without_gap,
)
from afcurl.problems.formats.in_memory import ALLOWED
from afcurl.problems.formats.rows import Row, fold_name
from afcurl.problems.options import Options, index_named, option_columns, options_in, way_of_naming
from afcurl.problems.solutions import working_in

# In order of preference. A question that needs its context comes before the question alone.
_PROMPTS = [
    *("{body} {question}", "{context}\n\n{question}", "{passage}\n\n{question}", "{question}", "{problem}"),
    *("{prompt}", "{instruction}\n\n{input}", "{context}\n\n{instruction}", "{input}", "{instruction}"),
    *("{query}", "{questions}", "{problems}"),
    *("{messages}", "{conversations}", "{question_stem}", "{text}", "{sentence}"),
]
_NAMING_AN_OPTION = ("correct", "correct_option", "correct_index", "answer_index", "answer_idx")
_ANSWERS = [
    *("reward_model", "ground_truth", "final_answer", "answer", "gold", "correct_answer", "expected_answer", "target"),
    *("label", "labels", "answers", "tool_calls", "function_call", "solution", "output", "response", "completion"),
    *("messages", "conversations", "answerkey", "answer_key", *_NAMING_AN_OPTION),
]
_SOLUTIONS = ("solution", "worked_solution", "working", "rationale", "reasoning")
# These may hold anything, such as a reply to a customer. They are working only beside a number, or with a marker.
_REPLIES = ("explanation", "steps", "response", "output", "completion", "messages", "conversations")
_CHATS = ("messages", "conversations")
_SYSTEMS, _TOOLS = ("system", "system_prompt"), ("tools", "functions")
_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]+?)(?::([+,]*\.\d\d?[efg%]))?\}")
_GAP = "?"


@dataclass(frozen=True)
class Cells:
    """What one column of a table held in training."""

    are_numbers: bool
    has_gaps: bool
    words: tuple[str, ...] = ()  # where they are few

    def merged(self, other: "Cells") -> "Cells":
        words = tuple(dict.fromkeys((*self.words, *other.words)))
        return Cells(self.are_numbers and other.are_numbers, self.has_gaps or other.has_gaps, words)

    def spelled(self, text: str) -> str:
        """Write a value as training did, whichever program saved it: TRUE as True, and 20.0 as 20."""
        if self.are_numbers:
            return re.sub(r"^(-?\d+)\.0+$", r"\1", text)
        if text in self.words:
            return text
        return next((word for word in self.words if word.casefold() == text.casefold()), text)


class Example(NamedTuple):
    """A problem, and its gold as the file has it, which a kind of task may read in a way of its own."""

    problem: Problem
    cell: Any


@dataclass(frozen=True)
class Layout:
    """The columns of one file, and what each is for."""

    template: str
    answer: str
    is_named: bool  # by the user or from a table, so the template has no optional parts
    allows_gaps: bool = False  # as a table's readings have
    system: str = ""
    options: Sequence[str] = ()
    option_by: str | None = None  # how golds name options; None where the options are not lettered
    solution: str = ""
    is_solution_sure: bool = False
    thought: str = ""
    tools: str = ""
    allowed: str = ""
    cells: Mapping[str, Cells] = field(default_factory=dict)

    @cached_property
    def fields(self) -> list[str]:
        return fields_of(self.template)

    @property
    def columns(self) -> list[str]:
        others = [self.answer, self.solution, self.thought, self.system, self.tools, self.allowed, *self.options]
        return list(filter(None, dict.fromkeys([*self.fields, *others])))

    @property
    def answer_is_reply(self) -> bool:
        """A reply may be any text, and so is no gold to a reward function's user."""
        return self.answer in _REPLIES

    def question(self, row: Row) -> Problem:
        """Return the row's problem without its answer."""
        problem, options = self._asked(row)
        return replace(problem, choices=options.letters if options else self._listed(row, self.allowed))

    def example(self, row: Row) -> Example:
        problem, options = self._asked(row)
        answer, *also = self.golds(row)
        solution = self._solution(row, answer) if answer else ""
        if answer and options and self.option_by:
            first, *others = (index_named(gold, options, self.option_by) for gold in (answer, *also))
            choices, answer = options.letters, options.letters[first]
            also = [*(choices[n] for n in others), *(way for n in (first, *others) for way in options.spellings(n))]
        else:
            choices = self._listed(row, self.allowed or "choices")
            choices = choices if answer in choices else ()
        problem = replace(problem, answer=answer, choices=choices, also=tuple(also), solution=solution)
        return Example(problem, cell_of(row, self.answer))

    def golds(self, row: Row) -> list[str]:
        value = cell_of(row, self.answer)
        gold = structured_gold(value, self.answer)
        return [gold] if gold else golds_in(value, self.answer.endswith("s"))

    def with_options(self, table: Sequence[Row], way: str, known: str = "") -> Self:
        """Options that all rows share, and that the golds spell out, are the labels of a decision instead."""
        cases = []
        for row in table if self.option_by else ():
            with suppress(BadRow):
                if options := options_in(row.values, self.options):
                    cases.append((row.origin, self.golds(row)[0], options))
        found = way_of_naming(cases, known) if way == "auto" else way
        are_labels = found == "text" and len(cases) > 1 and len({tuple(case[2].texts) for case in cases}) == 1
        if found is None and cases and len(self.options) == 1:
            found = "letter"  # Each row is then reported.
        if not cases or not found or (are_labels and way == "auto"):
            return replace(self, options=(), option_by=None)
        return replace(self, option_by=found)

    def check_readings(self, problem: Problem) -> None:
        """Refuse a reading of a kind that training never showed, as the model would answer it with confidence."""
        for name, text in zip(self.fields, problem.cells, strict=False):
            if not (known := self.cells.get(name)):
                continue
            if not text and not known.has_gaps:
                raise BadRow(f"its '{name}' is missing, which it never was in training")
            if text and known.are_numbers and as_number(text) is None:
                raise BadRow(f"its '{name}' is {text!r:.40}, and not a number")

    def _listed(self, row: Row, column: str) -> tuple[str, ...]:
        listed = row.values.get(column) if column else None
        return tuple(map(as_text, listed)) if isinstance(listed, list) else ()

    def _solution(self, row: Row, gold: str) -> str:
        """Take it from its own column, or else from a gold's that has a thought or marks its result."""
        thought = solution_in(row.values.get(self.thought)) if self.thought else ""
        for column in filter(None, (self.solution, self.answer)):
            if (value := cell_of(row, column)) is None or value == gold or not (text := solution_in(value)):
                continue
            is_sure = column == self.solution and (self.is_solution_sure or as_number(gold) is not None)
            is_marked = "####" in text or "\\boxed" in text or has_thought(text)
            if (is_sure or is_marked) and as_number(text) is None and working_in(text, gold):
                return join_thought(thought, text)
        return join_thought(thought, "")

    def _asked(self, row: Row) -> tuple[Problem, Options | None]:
        if row.fault:
            raise BadRow(row.fault)
        values = {name: unrendered(cell_of(row, name)) for name in self.fields}
        texts = {name: self._text(name, value) for name, value in values.items()}
        if not all(texts.values()):
            self._check_gaps(texts)

        def filled(field: re.Match[str]) -> str:
            if not field[1]:
                return field[0][0]
            return _formatted(texts[fold_name(field[1])], field[2]) or (_GAP if self.is_named else "")

        prompt = _FIELD.sub(filled, self.template).strip()
        system = system_in(next(iter(values.values()), None))
        if self.system and not system:
            system = as_text(row.values.get(self.system))
        options = options_in(row.values, self.options) if self.option_by else None
        cells = tuple(texts.values()) if self.is_named and not (options or system) else ()
        tools = tools_in(row.values.get(self.tools)) if self.tools else ""
        prompt = options.after(prompt) if options else prompt
        return Problem(prompt, origin=row.origin, cells=cells, system=system, tools=tools), options

    def _text(self, name: str, value: Any) -> str:
        if name not in (*_CHATS, self.answer) and is_chat(value) and role_of(value[-1]) in ASSISTANT:
            raise BadRow(f"its '{name}' ends with the start of a reply, which cannot be continued; remove that turn")
        text = without_error(question_in(value))
        text = without_gap(text) if self.is_named else text
        return self.cells[name].spelled(text) if name in self.cells else text

    def _check_gaps(self, texts: dict[str, str]) -> None:
        empty = [name for name, text in texts.items() if not text]
        needed = texts if self.is_named else [next((n for n in texts if n in ("question", "instruction")), None)]
        missing = next((name for name in empty if name in needed or len(texts) == 1), None)
        if missing and not (self.allows_gaps and len(empty) < len(texts)):
            raise BadRow(f"its '{missing}' is empty")


def find_layout(
    names: Sequence[str], columns: Columns, needs_answer: bool = True, known_template: str = "", known_answer: str = ""
) -> Layout | None:
    """Find the columns that the user named, or else those that training used, or else any with a usual name."""
    template = next((t for t in _templates(columns, known_template) if set(fields_of(t)) <= set(names)), None)
    if template is None:
        return None
    named = columns.target or columns.answer
    answers = [fold_name(named)] if named else [known_answer, *_ANSWERS]
    free = [name for name in answers if name and (name not in fields_of(template) or name in _CHATS)]
    if not (answer := _first(free, names)) and needs_answer:
        return None
    if answer == "answers" and not named:  # Beside a column that names the right one, they are a quiz's options.
        answer = _first(_NAMING_AN_OPTION, names) or answer
    layout = Layout(template, answer, bool(columns.prompt or columns.target), bool(columns.target))
    if columns.solution and fold_name(columns.solution) in names:
        layout = replace(layout, solution=fold_name(columns.solution), is_solution_sure=True)
    if columns.target:
        return layout
    if not layout.solution:
        unasked = [name for name in names if name != answer and (name not in layout.columns or name in _CHATS)]
        solution = _first((*_SOLUTIONS, *_REPLIES), unasked)
        layout = replace(layout, solution=solution, is_solution_sure=solution in _SOLUTIONS)
    others = [name for name in names if name not in layout.columns]
    is_quiz = answer in (*_NAMING_AN_OPTION, "correct_answer")
    return replace(
        layout,
        thought=_first(["reasoning_content"], others),
        tools=_first(_TOOLS, others),
        allowed=_first([ALLOWED], others),
        system=_first(_SYSTEMS, others),
        options=option_columns(others) or (["answers"] if "answers" in others and is_quiz else []),
        option_by="letter",
    )


def fields_of(template: str) -> list[str]:
    return list(dict.fromkeys(fold_name(field[1]) for field in _FIELD.finditer(template) if field[1]))


def named_fields(columns: Columns) -> list[str]:
    named = [fold_name(name) for name in (columns.target, columns.answer, columns.solution) if name]
    return [*fields_of(_as_template(columns.prompt)), *named]


def lacking_column(source: str, name: str, names: Sequence[str]) -> AfcurlError:
    return AfcurlError(f"{source} has no column '{name}'.{did_you_mean(name, names)} Its columns are {_listed(names)}.")


def unknown_layout(
    source: str, names: Sequence[str], columns: Columns, needs_answer: bool, known_template: str
) -> AfcurlError:
    answer = (columns.target or columns.answer) if needs_answer else ""
    named = fields_of(_templates(columns, known_template)[0]) if columns.prompt or columns.target else []
    for name in [*named, *map(fold_name, filter(None, [answer]))]:
        if name not in names:
            return lacking_column(source, name, names)
    has_question = find_layout(names, columns, False, known_template) is not None
    if has_question and answer:
        return AfcurlError(f"The column '{fold_name(answer)}' of {source} cannot be both question and answer.")
    remedies = {}
    if not has_question:
        remedies["question"] = "--set columns.prompt=NAME (or a template such as 'Heat {heat}, load {load}')"
    if needs_answer and not answer and (has_question or not set(names) & set(_ANSWERS)):
        remedies["answer"] = "--set columns.answer=NAME (a reward function needs none)"
    return AfcurlError(
        f"{source} has the columns {_listed(names)}, and it is not clear where to find the "
        f"{' and the '.join(remedies)}. For a table, give --target NAME. Or choose with "
        f"{' and '.join(remedies.values())}. If the first row does not name the columns, call them 1, 2 and so on."
    )


def cell_of(row: Row, name: str) -> Any:
    """A chat that was saved in a spreadsheet is the text of its list."""
    value = row.values.get(name)
    is_list_of_objects = isinstance(value, str) and value.startswith("[{")
    return chat if is_list_of_objects and is_chat(chat := as_list(value)) else value


def _templates(columns: Columns, known: str) -> list[str]:
    if columns.prompt or columns.target:
        return [_as_template(columns.prompt) if columns.prompt else known]
    # Training's columns come first, with any context that this file adds to them.
    return sorted(_PROMPTS, key=lambda template: not set(fields_of(known)) <= set(fields_of(template)))


def _first(wanted: Sequence[str], names: Sequence[str]) -> str:
    return next((name for name in wanted if name in names), "")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:30] if name)


def _formatted(text: str, form: str | None) -> str:
    if not form or (number := as_number(text)) is None:
        return text
    shown = format(number, form)
    return shown.lstrip("-") if as_number(shown) == 0 else shown


def _as_template(setting: str) -> str:
    return setting if "{" in setting else f"{{{setting}}}"
