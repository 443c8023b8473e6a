"""Which columns hold the question and the answer, and how a row becomes a problem."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError, did_you_mean
from afcurl.core.numbers import as_number
from afcurl.core.types import Problem
from afcurl.problems.calls import structured_gold, tools_in
from afcurl.problems.fields import (
    BadRow,
    as_text,
    gold_in,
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
    *("{prompt}", "{instruction}\n\n{input}", "{input}", "{instruction}", "{query}", "{questions}", "{problems}"),
    *("{messages}", "{conversations}", "{question_stem}", "{text}", "{sentence}"),
]
_ANSWERS = [
    *("reward_model", "ground_truth", "final_answer", "answer", "gold", "correct_answer", "expected_answer"),
    *("target", "label", "answers", "solution", "output", "response", "completion", "tool_calls", "messages"),
    *("conversations", "correct", "answerkey", "answer_key", "correct_option", "answer_index", "answer_idx"),
]
_SOLUTIONS = ("solution", "worked_solution", "working", "rationale", "reasoning")
# These may hold anything, such as a reply to a customer. They are working only beside a number, or with a marker.
_REPLIES = ("explanation", "steps", "response", "output", "completion", "messages", "conversations")
_SYSTEMS = ("system", "system_prompt")
_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]+?)(?::([+,]*\.\d\d?[efg%]))?\}")
_GAP = "?"


@dataclass(frozen=True)
class Layout:
    template: str
    answer: str
    is_named: bool  # by the user, whose template has no optional parts
    allows_gaps: bool = False  # as a table's readings have
    reads_all: bool = True
    system: str = ""
    options: Sequence[str] = ()
    option_by: str | None = None  # how golds name options; None where the options are not lettered
    solution: str = ""
    is_solution_sure: bool = False
    tools: str = ""
    allowed: str = ""

    @cached_property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(_fields(self.template)))

    @property
    def columns(self) -> list[str]:
        others = [self.answer, self.solution, self.system, self.tools, self.allowed, *self.options]
        return list(filter(None, dict.fromkeys([*self.fields, *others])))

    @property
    def answer_is_reply(self) -> bool:
        """Which may be any text, and so is no gold to a reward function's user."""
        return self.answer in _REPLIES

    def question(self, row: Row) -> Problem:
        """Without its answer."""
        prompt, cells, system, options = self._asked(row)
        choices = options.letters if options else self._allowed(row)
        return Problem(prompt, "", choices, row.origin, cells, system, tools=self._tools(row))

    def problem(self, row: Row) -> Problem:
        (prompt, cells, system, options), (answer, *also) = self._asked(row), self.golds(row)
        if not answer:
            raise BadRow(f"its '{self.answer}' is empty")
        solution = self._solution(row, answer) if self.reads_all else ""
        if options and self.option_by:
            first, *others = (index_named(gold, options, self.option_by) for gold in (answer, *also))
            choices, answer = options.letters, options.letters[first]
            also = [*(choices[n] for n in others), *(way for n in (first, *others) for way in options.spellings(n))]
        else:
            listed = row.values.get(self.allowed or "choices")
            choices = tuple(map(as_text, listed)) if isinstance(listed, list) and answer in map(as_text, listed) else ()
        tools = self._tools(row)
        return Problem(prompt, answer, choices, row.origin, cells, system, tuple(also), solution=solution, tools=tools)

    def golds(self, row: Row) -> list[str]:
        value = row.values.get(self.answer)
        if not self.reads_all:
            return [gold_in(value)]
        if gold := structured_gold(value, self.answer):
            return [gold]
        if isinstance(value, str):
            return [without_error(gold_in(value))]
        return golds_in(value, self.answer.endswith("s"))

    def with_options(self, table: Sequence[Row], way: str) -> Self:
        """Options that all rows share, and that the golds spell out, are the labels of a decision instead."""
        cases = []
        for row in table if self.option_by else ():
            with suppress(BadRow):
                if options := options_in(row.values, self.options):
                    cases.append((row.origin, self.golds(row)[0], options))
        found = way_of_naming(cases) if way == "auto" else way
        are_labels = found == "text" and len(cases) > 1 and len({tuple(case[2].texts) for case in cases}) == 1
        if found is None and cases and len(self.options) == 1:
            found = "letter"  # and each row is then reported
        if not cases or not found or (are_labels and way == "auto"):
            return replace(self, options=(), option_by=None)
        return replace(self, option_by=found)

    def _tools(self, row: Row) -> str:
        return tools_in(row.values.get(self.tools)) if self.tools else ""

    def _allowed(self, row: Row) -> tuple[str, ...]:
        listed = row.values.get(self.allowed) if self.allowed else None
        return tuple(map(as_text, listed)) if isinstance(listed, list) else ()

    def _solution(self, row: Row, gold: str) -> str:
        """From its own column, or else from a gold's that marks its result."""
        for column in filter(None, (self.solution, self.answer)):
            if (value := row.values.get(column)) is None or value == gold or not (text := solution_in(value)):
                continue
            is_sure = column == self.solution and (self.is_solution_sure or as_number(gold) is not None)
            if (is_sure or "####" in text or "\\boxed" in text) and as_number(text) is None and working_in(text, gold):
                return text
        return ""

    def _asked(self, row: Row) -> tuple[str, tuple[str, ...], str, Options | None]:
        if row.fault:
            raise BadRow(row.fault)
        texts = {name: self._text(row, name) for name in self.fields}
        if not all(texts.values()):
            self._check_gaps(texts)

        def filled(field: re.Match[str]) -> str:
            if not field[1]:
                return field[0][0]
            return _formatted(texts[fold_name(field[1])], field[2]) or _GAP * self.is_named

        prompt, cells = _FIELD.sub(filled, self.template).strip(), tuple(texts.values()) if self.is_named else ()
        if not self.reads_all:
            return prompt, cells, "", None
        system = as_text(row.values.get(self.system)) if self.system else ""
        if isinstance(chat := row.values.get(self.fields[0]) if self.fields else None, list):
            system = system_in(chat) or system
        options = options_in(row.values, self.options) if self.option_by else None
        return options.after(prompt) if options else prompt, () if options or system else cells, system, options

    def _text(self, row: Row, name: str) -> str:
        text = question_in(row.values.get(name))
        if not self.reads_all:
            return text
        return without_gap(without_error(text)) if self.is_named else without_error(text)

    def _check_gaps(self, texts: dict[str, str]) -> None:
        empty = [name for name, text in texts.items() if not text]
        needed = texts if self.is_named else [next((n for n in texts if n in ("question", "instruction")), None)]
        missing = next((name for name in empty if name in needed or len(texts) == 1), None)
        if missing and not (self.allows_gaps and len(empty) < len(texts)):
            raise BadRow(f"its '{missing}' is empty")


def find_layout(names: Sequence[str], columns: Columns, needs_answer: bool = True) -> Layout | None:
    templates = [_as_template(columns.prompt)] if columns.prompt else _PROMPTS
    if (template := next((t for t in templates if set(_fields(t)) <= set(names)), None)) is None:
        return None
    answers = [fold_name(named)] if (named := columns.target or columns.answer) else _ANSWERS
    answers = [name for name in answers if name != "tool_calls" or columns.reads_all]
    free = [name for name in answers if name not in _fields(template) or name in ("messages", "conversations")]
    if not (answer := next((name for name in free if name in names), "")) and needs_answer:
        return None
    layout = Layout(template, answer, bool(columns.prompt), bool(columns.target), columns.reads_all)
    if columns.solution and fold_name(columns.solution) in names:
        layout = replace(layout, solution=fold_name(columns.solution), is_solution_sure=True)
    if columns.target or not columns.reads_all:
        return layout
    if not layout.solution:
        unasked = [name for name in names if name not in layout.columns or name in ("messages", "conversations")]
        solution = next((name for name in (*_SOLUTIONS, *_REPLIES) if name in unasked and name != answer), "")
        layout = replace(layout, solution=solution, is_solution_sure=solution in _SOLUTIONS)
    others = [name for name in names if name not in layout.columns]
    system = next((name for name in _SYSTEMS if name in others), "")
    layout = replace(layout, tools="tools" * ("tools" in others), allowed=ALLOWED * (ALLOWED in others))
    return replace(layout, system=system, options=option_columns(others), option_by="letter")


def lacking_column(source: str, name: str, names: Sequence[str]) -> AfcurlError:
    return AfcurlError(f"{source} has no column '{name}'.{did_you_mean(name, names)} Its columns are {_listed(names)}.")


def unknown_layout(source: str, names: Sequence[str], columns: Columns, needs_answer: bool = True) -> AfcurlError:
    named = _fields(_as_template(columns.prompt)) if columns.prompt else []
    answer = columns.target or columns.answer
    for name in [*named, *map(fold_name, filter(None, [answer]))]:
        if name not in names:
            return lacking_column(source, name, names)
    has_question = find_layout(names, columns, needs_answer=False) is not None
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


def _listed(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:30] if name)


def _formatted(text: str, form: str | None) -> str:
    if not form or (number := as_number(text)) is None:
        return text
    shown = format(number, form)
    return shown.lstrip("-") if as_number(shown) == 0 else shown


def _as_template(setting: str) -> str:
    return setting if "{" in setting else f"{{{setting}}}"


def _fields(template: str) -> list[str]:
    return [fold_name(field[1]) for field in _FIELD.finditer(template) if field[1]]
