"""What holds for every kind of task and every file format."""

import ast
import csv
import json
import re
import shutil
from functools import partial
from pathlib import Path
from random import Random

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import tiny
import transformers
from chats import call
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from places import ROOT
from setups import setup_of

import afcurl
from afcurl.grading.judge import system_prompt
from afcurl.policy.chat import Chat
from afcurl.runs.folder import RunFolder
from afcurl.tasks.task import KINDS

WORDS = ["pump", "Fan", "é", "开", "3,5", "1.500", '"loud"', "a;b", "NA x", "=1"]
FORMATS = ["comma.csv", "semicolon.csv", "tab.tsv", "lines.jsonl", "list.json", "sheet.xlsx", "arrow.parquet", "memory"]


def sentence(random, number):
    return f"Row {number}: {' '.join(random.choices(WORDS, k=3))}"


def readings(random, number):
    return {"Speed": 1000 + number * 13, "Heat": round(random.uniform(20, 30), 3), "On": random.random() < 0.5}


def options(random, number):
    return {"option_a": "oil", "option_b": f"gas {number}", "option_c": "coal" if number % 2 else None}


# A row of each kind, and the settings that name its target.
ROWS = {
    "labels": (lambda r, n: readings(r, n) | {"State": "ab"[n % 2]}, {"columns.target": "State"}),
    "label set": (lambda r, n: {"text": sentence(r, n), "labels": ["a;b", "a", "b", ""][n % 4]}, {}),
    "json": (lambda r, n: {"question": sentence(r, n), "system": "Be quick.", "answer": json.dumps({"n": n})}, {}),
    "calls": (
        lambda r, n: {"question": sentence(r, n), "function_call": json.dumps(call("f", n=n))},
        {"teach.swap": False},
    ),
    "options": (lambda r, n: {"question": sentence(r, n), **options(r, n), "answer": "AB"[n % 3 % 2]}, {}),
    "text": (lambda r, n: {"context": sentence(r, n), "question": "Which?", "answer": f"part X-{n}"}, {}),
    "maths": (lambda r, n: {"question": sentence(r, n), "a": 1, "b": 2, "c": 3, "answer": 100 + n}, {}),
    "reward": (lambda r, n: {"prompt": sentence(r, n)}, {"reward.function": "mine.py:score"}),
}


def save(rows, form):
    if form == "memory":
        return rows
    if form.endswith("sv"):
        separator = {"comma.csv": ",", "semicolon.csv": ";", "tab.tsv": "\t"}[form]
        with Path(form).open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter=separator)
            writer.writerow(rows[0])
            mark = "," if separator == ";" else "."
            writer.writerows(
                [str(x).replace(".", mark) if isinstance(x, float) else x for x in row.values()] for row in rows
            )
    elif form.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for cells in (rows[0], *(row.values() for row in rows)):
            book.active.append(list(cells))
        book.save(form)
    elif form.endswith(".parquet"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), form)
    else:
        Path(form).write_text(json.dumps(rows) if form == "list.json" else "\n".join(map(json.dumps, rows)))
    return form


def test_every_kind_has_rows_here():
    assert {kind.name for kind in KINDS} - {"none"} == ROWS.keys()


@pytest.mark.parametrize("kind", ROWS)
def test_a_row_gets_the_same_prompt_in_every_command_and_format(kind, monkeypatch):
    random, (make, own) = Random(kind), ROWS[kind]
    rows = [make(random, number) for number in range(8)]
    Path("mine.py").write_text("def score(completion, row):\n    return len(completion)\n")
    prompts, prompt = set(), Chat.prompt

    def noted(chat, question, *more):
        tokens = prompt(chat, question, *more)
        if "Row " in question or "Speed " in question:
            prompts.add(chat.decode(tokens))
        return tokens

    def prompts_of(command):
        prompts.clear()
        command()
        return set(prompts)

    monkeypatch.setattr(Chat, "prompt", noted)
    # It has no system turn, so the export's template must place the instruction as training did.
    template = tiny.CHATML.replace("for m in messages", "for m in messages if m.role != 'system'")
    quick = {"validation.every": 0, "runtime.dtype": "float32", **own}
    if kind in ("options", "text", "maths"):  # A survey would ask in ways of its own.
        quick["teach.enabled"] = False
    first = save(rows, random.choice(FORMATS))
    options = {"model": tiny.save("model", template=template), "max_new_tokens": 2, "settings": quick}
    trained = prompts_of(lambda: afcurl.train(data=first, steps=1, batch_size=8, **options))
    run = RunFolder(Path("run"))
    assert len(trained) == 8 and run.task().kind.name == kind
    for form in FORMATS:
        shutil.rmtree("run/eval", ignore_errors=True)
        assert prompts_of(partial(afcurl.evaluate, "run", save(rows, form), base=False)) == trained
        assert prompts_of(partial(afcurl.predict, "run", save(rows, form))) == trained
    assert prompts_of(lambda: list(afcurl.ask("run", rows))) == trained
    tokenizer = transformers.AutoTokenizer.from_pretrained(afcurl.export("run", format="merged", out="merged"))
    system, exported = system_prompt(run.config().prompt.system, run.config().region), set()
    for problem in afcurl.data(rows, recipe="run/config.toml").problems:
        instruction = "\n\n".join(filter(None, [problem.system, system]))
        chat = [{"role": "system", "content": instruction}] if instruction else []
        chat.append({"role": "user", "content": problem.prompt})
        exported.add(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))
    assert exported == trained


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    kind=st.sampled_from(list(ROWS)),
    form=st.sampled_from(FORMATS[:-1]),
    numbers=st.lists(st.integers(0, 39), min_size=5, max_size=40),
    spoiled=st.integers(0, 2),
    other=st.sampled_from(["dev", "test", None]),
    validation=st.sampled_from(
        [{}, {"problems": 2}, {"every": 0}, {"held_out": 3, "problems": 2}, {"stratified": False}]
    ),
)
def test_the_rows_read_are_those_trained_validated_and_left_out(kind, form, numbers, spoiled, other, validation):
    make, own = ROWS[kind]
    Path("mine.py").write_text("def score(completion, row):\n    return 0\n")
    rows = [make(Random(number), number) for number in (*range(20, 40), *numbers)]
    first_column = next(iter(rows[0]))
    rows += [make(Random(1), 1) | {first_column: None}] * spoiled
    others = [make(Random(number), number) for number in range(16, 24)]
    Path("other.jsonl").write_text("\n".join(map(json.dumps, others)))
    named = {other: "other.jsonl"} if other else {}
    splits = setup_of("default", {"data": save(rows, form), "validation": validation, **own, **named}).splits
    # A row of one empty cell is a blank line, which a table does not count.
    blank = spoiled if len(rows[0]) == 1 and form.endswith(("sv", "xlsx")) else 0
    assert splits.read == len(rows) - blank + (len(others) if other == "dev" else 0)
    assert splits.read == len(splits.train) + len(splits.dev) + splits.left_out.total()
    assert len({problem.origin for problem in (*splits.train, *splits.dev)}) == len(splits.train) + len(splits.dev)


def test_no_code_outside_tasks_asks_which_kind_it_has():
    """The import contract hides the kinds' classes, so their names are the only other way to tell them apart."""
    names, source = {kind.name for kind in KINDS}, ROOT / "src" / "afcurl"
    for path in source.rglob("*.py"):
        if path.parent.name == "tasks" or path.name == "migrate.py":
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Compare) and re.search(
                r"kind(\.of_golds)?\.name|(data|set)\.kind", ast.unparse(node)
            ):
                constants = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
                assert not constants & names, f"{path}:{node.lineno}"
