"""Rows from Python give what a file of them gives."""

import datetime
import json
import shutil
from pathlib import Path

import datasets
import folders
import numpy
import pandas
import pytest

import afcurl
from afcurl import AfcurlError, Problem
from afcurl.problems.formats import rows as row_limits

ROWS = [{"question": f"Pump {n}?", "answer": "heat" if n % 2 else "run"} for n in range(10)]
FORMS = {
    "dicts": lambda: ROWS,
    "generator": lambda: (row for row in ROWS),
    "problems": lambda: [Problem(row["question"], row["answer"]) for row in ROWS],
    "frame": lambda: pandas.DataFrame(ROWS),
    "indexed frame": lambda: pandas.DataFrame(ROWS).set_index("question"),
    "dataset": lambda: datasets.Dataset.from_list(ROWS),
    "class labels": lambda: datasets.Dataset.from_list(ROWS).class_encode_column("answer").with_format("numpy"),
    "read": lambda: afcurl.data(ROWS),
}


def train(model, data, out="run", **more):
    return afcurl.train(model=model, data=data, out=out, settings=folders.SETTINGS, **({"steps": 3} | more))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_read_as_the_file_is(form):
    assert afcurl.data(FORMS[form]()).problems == afcurl.data(folders.pumps()).problems


def test_a_problem_keeps_all_its_fields():
    tools = json.dumps([{"type": "function", "function": {"name": "f"}}])
    problems = (
        Problem("Which?", "1", ("1", "0", "2"), system="Be brief.", solution="Since 2 - 1 = 1", tools=tools),
        Problem("Pick\nA) x\nB) y", "B", ("A", "B"), also=("y",)),
    )
    read = afcurl.data(problems).problems
    assert read == problems and read[0].solution == problems[0].solution


def test_a_frame_is_a_table_with_gaps_times_and_numpy_values():
    frame = pandas.DataFrame(
        {
            "at": pandas.date_range("2024-01-01", periods=12, freq="h"),
            "Heat": numpy.array([1.5, numpy.nan, 3.5] * 4, "float32"),
            "load": pandas.array([7, 2, None] * 4, "Int64"),
            "ok": numpy.array([0, 1] * 6),
        }
    )
    frame.to_csv("a.csv", index=False)
    read = afcurl.data(frame, target="ok")
    assert read.problems == afcurl.data("a.csv", target="ok").problems and read.time_order == 1
    assert read.problems[1].prompt == "Heat ?, load 2" and read.problems[1].origin == "<data>, row 2"


def test_a_run_keeps_a_copy_that_the_command_line_resumes_from(model_folder, cli):
    folders.pumps()
    folders.train(model_folder, "whole", steps=6)
    train(model_folder, pandas.DataFrame(ROWS), "first")
    shutil.move("first", "run")
    assert folders.lines("run/data/data.jsonl") == ROWS
    cli("train", "run/config.toml", "--out", "run", "--steps", 6)
    for outcome in (moved := folders.outcome("run"), whole := folders.outcome("whole")):
        outcome.pop("data/data.jsonl", None)
    assert moved == whole
    assert cli("eval", "run", "--data", "run/data/data.jsonl", "--json").records[0]["problems"] == 10


def test_every_verb_takes_rows(model_folder):
    frame, dev = (
        pandas.DataFrame(ROWS),
        [{"question": "Fan 1?", "answer": "heat"}, {"question": "Fan?", "answer": "run"}],
    )
    run = train(model_folder, [frame[:5], datasets.Dataset.from_list(ROWS[5:])], dev=dev)
    assert sorted(path.name for path in Path("run/data").iterdir()) == ["data-1.jsonl", "data-2.jsonl", "dev.jsonl"]
    (of_rows,), (of_file,) = (afcurl.evaluate(run, data) for data in (frame, folders.pumps()))
    naming_the_data = dict.fromkeys(("data", "base", "conclusion"))
    assert of_rows | naming_the_data == of_file | naming_the_data
    day = datetime.date(2024, 1, 2)
    predicted = afcurl.predict(run, [{"question": "Pump 3?", "day": day}, {}, {"question": "Pump 4?"}], out="p.csv")
    assert predicted[0]["day"] is day and [row["prediction"] in ("heat", "run") for row in predicted] == [1, 0, 1]
    asked = afcurl.ask(run, "Pump 0?")
    assert asked == afcurl.ask(run, ROWS[0]) == next(afcurl.ask(run, frame))
    assert afcurl.grade(pandas.DataFrame({"completion": [r"\boxed{2}"], "answer": [2]}))[0]["correct"]
    small = {"model": model_folder, "data": frame, "steps": 1, "max_new_tokens": 8}
    assert [one["problems"] for one in afcurl.ablate(test=dev, seeds=1, only=["full"], **small)] == [2, 2]
    assert afcurl.bench(batch_size=2, **small)["tokens"] > 0


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "data is empty"),
        (pandas.DataFrame(columns=["question", "answer"]), "holds no problems"),
        ({"question": ["a"], "answer": ["b"]}, r"is a dict with the keys question, answer.*pandas.DataFrame\(data\)"),
        (datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)), r"data\['train'\]"),
        ([("2 + 2?", "4")], "Row 1 of data is a tuple. A row is a dict"),
        ([*ROWS, None], "Row 11 of data is a NoneType"),
        (["What is 2 + 2?"], "a question is a dict"),
        (7, "data is a int, and must be a path, or a list of dicts"),
        ([{"question": "a", "answer": "b", "image": object()}], "a object in its column 'image'"),
        (pandas.DataFrame([[1, 2]], columns=["answer"] * 2), "two columns named 'answer'"),
        ([{"question": "a"}], "not clear where to find the answer"),
    ],
)
def test_unusable_rows_are_refused_and_leave_nothing(data, message):
    with pytest.raises(AfcurlError, match=message):
        afcurl.train(data=data)
    assert not Path("run").exists()


def test_an_endless_stream_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(row_limits, "MAX_FILE_BYTES", 1000)
    with pytest.raises(AfcurlError, match="over the limit"):
        afcurl.data(iter(lambda: ROWS[0], None))
    with pytest.raises(AfcurlError, match="over the limit"):
        afcurl.train(data=iter(lambda: ROWS[0], None))
