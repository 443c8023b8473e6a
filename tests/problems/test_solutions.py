"""Finding worked solutions in a file, and what is taught of each."""

import json
from pathlib import Path

import pytest
from setups import judge_of

import afcurl
from afcurl.core.config import load_config
from afcurl.core.types import Problem
from afcurl.problems.solutions import lessons_in, working_in

ASKED = {"role": "user", "content": "Sum?"}


def written(*rows):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "rows.jsonl"


def lessons(solution, gold="12", choices=(), **settings):
    problem = Problem("Sum?", gold, choices, "line 3", solution=solution)
    return lessons_in([problem], judge_of(load_config("default", settings)))


@pytest.mark.parametrize(
    ("row", "solution"),
    [
        ({"question": "Sum?", "answer": "5 + 7 = <<5+7=12>>12\n#### 12"}, "5 + 7 = 12\n#### 12"),
        ({"problem": "Sum?", "solution": "It is $5+7=\\boxed{12}$."}, "It is $5+7=\\boxed{12}$."),
        ({"question": "Sum?", "answer": 12, "Worked Solution": "5 + 7 = 12"}, "5 + 7 = 12"),
        ({"question": "Sum?", "answer": 12, "steps": ["5 + 5 = 10", "10 + 2 = 12"]}, "5 + 5 = 10\n10 + 2 = 12"),
        ({"messages": [ASKED, {"role": "assistant", "content": "5 + 7 = \\boxed{12}"}]}, "5 + 7 = \\boxed{12}"),
        ({"messages": [ASKED, {"role": "assistant", "content": "5 + 7 = 12"}], "answer": "12"}, "5 + 7 = 12"),
        ({"messages": [ASKED], "answer": "12"}, ""),
        ({"question": "Sum?", "answer": "\\boxed{12}"}, ""),
        ({"question": "Sum?", "answer": "The answer is \\boxed{12}."}, ""),
        ({"question": "Sum?", "answer": "12", "solution": "12"}, ""),
        ({"question": "Sum?", "answer": "12", "steps": 2}, ""),
        ({"question": "Sum?", "answer": "12", "solution": "N/A"}, ""),
        ({"question": "Sum?", "answer": "12", "solution": "#REF!"}, ""),
        ({"question": "Sum?", "answer": "12", "solution": {"text": 1}}, ""),
    ],
)
def test_a_rows_solution_is_kept_and_never_costs_it_its_gold(row, solution, cli):
    (record,) = cli("data", written(row), "--json").records
    assert record == {"prompt": "Sum?", "answer": "12", "choices": []} | ({"solution": solution} if solution else {})


def test_a_reply_to_a_customer_is_no_solution_unless_it_is_named():
    file = written(
        *({"text": f"Card {n}", "label": "lost" if n % 2 else "new", "response": "Sorry!"} for n in range(8))
    )
    assert (afcurl.data(file).solutions, afcurl.data(file).task.reader.unused) == (0, ("response",))
    assert afcurl.data(file, settings={"columns.solution": "Response"}).solutions == 8
    table = afcurl.data(file, target="label", settings={"columns.solution": "response"})
    assert table.solutions == 8 and "response" not in table.task.reader.template
    with pytest.raises(afcurl.AfcurlError, match="Did you mean 'response'"):
        afcurl.data(file, settings={"columns.solution": "respnse"})


def test_data_shows_the_solutions_of_a_few_rows_and_reports_a_wrong_one(cli):
    Path("a.csv").write_text(
        "question,answer,solution\n1+1?,2,\n2+2?,4,\n3+3?,6,\n4+4?,8,4 * 2 = 8\n5+5?,10,5 * 2 = 11\n"
    )
    shown = cli("data", "a.csv")
    assert "Worked solutions: 2, from solution" in shown.stdout and "4 * 2 = 8" in shown.stdout
    assert "a.csv, line 6: its solution comes to '11', and its gold is '10'" in shown.stderr


@pytest.mark.parametrize(
    ("solution", "working"),
    [
        ("5 + 7 = 12", "5 + 7 = 12"),
        ("5 + 7 = 12\n#### 12", "5 + 7 = 12"),
        ("5 + 7 = 12\n\nThe final answer is $\\boxed{12}$.", "5 + 7 = 12"),
        ("So $5+7=\\boxed{12}$.", "So $5+7=12$."),
        ("5 + 7 = 12 apples in 3 days", "5 + 7 = 12 apples in 3 days"),
        ("<think>Hm, 13? No.</think>5 + 7 = 12\n\\boxed{12}", "5 + 7 = 12"),
        ("<think>5 + 7 = 12</think>\\boxed{12}", "5 + 7 = 12"),
        ("Add the two.", "Add the two."),
    ],
)
def test_the_working_is_taught_without_its_marker(solution, working):
    assert [(one.solution, one.answer) for one in lessons(solution, "12.0")] == [(working, "12")]


def test_the_runs_own_marker_is_read_too():
    assert lessons("5 + 7 = 12\n<answer>12</answer>", **{"region.kind": "tag"})[0].solution == "5 + 7 = 12"
    assert not lessons("5 + 7 = 12\nAnswer: 13", **{"region.kind": "delimiter"})


@pytest.mark.parametrize(
    "solution", ["12 - 5 = 7", "5 + 7 = 12\n#### 13", "12 it is, so \\boxed{13}", "5 + 7 = 112", "3 - 15 = -12\nDone."]
)
def test_a_solution_that_disagrees_is_skipped_and_reported(solution, caplog):
    assert not lessons(solution) and "Skipped the solution of line 3" in caplog.text


def test_prose_about_a_label_disagrees_only_by_its_marker():
    assert lessons("At 50 C there is no need to cool.", "run", ("run", "cool"))
    assert not lessons("It is hot. \\boxed{cool}", "run", ("run", "cool"))


@pytest.mark.parametrize(("name", "least"), [("gsm8k:train", 7473), ("mawps:train-worked", 1044)])
def test_the_public_solutions_agree_with_their_golds(public_data, name, least):
    found = lessons_in(afcurl.data(name).problems, judge_of(load_config()))
    assert len(found) >= least and not any("####" in one.solution or "<<" in one.solution for one in found)


@pytest.mark.parametrize(
    ("solution", "working"),
    [("\\boxed{}\n\nThe answer is 59.", ""), ("$\\boxed{ }$\n50 + 9 = 59\n\\boxed{59}", "50 + 9 = 59")],
)
def test_an_empty_box_is_no_working(solution, working):
    assert working_in(solution, "59") == working
