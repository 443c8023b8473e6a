"""Rows with a set of labels."""

from pathlib import Path
from random import Random

import pytest
import tiny
from places import DATA
from sklearn import metrics

import afcurl
from afcurl.core.attempts import Attempt
from afcurl.tasks.label_set import LabelSet

SETS = [["hot"], ["shaky", "hot"], [], ["shaky"], ["hot", "shaky"], ["loud", "hot"], ["loud"], ["hot"]]
GOLDS = ["hot", "hot, shaky", "none", "shaky", "hot, shaky", "hot, loud", "loud", "hot"]
PRINTED = [lambda own: str(tuple(own)), lambda own: "{" + ",".join(own) + "}", lambda own: f"c({str(own)[1:-1]})"]


@pytest.mark.parametrize(
    "written", [list, str, ";".join, " | ".join, ", ".join, "、".join, ";#".join, "\n".join, *PRINTED]
)
@pytest.mark.parametrize("column", ["labels", "answer"])
def test_a_set_is_read_however_it_is_written(written, column):
    dataset = afcurl.data([{"text": f"Pump {n}", column: written(own)} for n, own in enumerate(SETS)])
    assert dataset.kind == "label set" and [problem.answer for problem in dataset.problems] == GOLDS


def test_a_vector_of_bits_is_a_set_whose_labels_may_be_named():
    file, names = DATA / "faults/files/multi-hot.jsonl", {"columns.names": ["broken", "late", "billing"]}
    assert [problem.answer for problem in afcurl.data(file, target="labels").problems][2:4] == ["2", "0, 1"]
    named = afcurl.data(file, target="labels", settings=names)
    assert named.problems[3].answer == "broken, late" and named.task.kind.prediction("late") == [0, 1, 0]


@pytest.mark.parametrize(
    ("column", "golds", "kind"),
    [
        ("label", ["Hotels, inns", "Bars, pubs", "Shops"] * 3, "labels"),
        ("label", ["Yes, surely", "Yes, maybe", "No, maybe", "No, surely", "Unsure"] * 3, "labels"),
        ("label", ["Salem|OR", "Portland|OR", "Portland|ME"] * 3, "labels"),
        ("answer", ["up, up, left", "left, up", "down, left, left", "down"] * 2, "labels"),
        ("answer", ["Rome, Oslo", "Oslo, Rome", "Oslo, Bern"] * 3, "labels"),
        ("label", [["a"], ["b"]] * 3, "labels"),
        ("answers", [["yes", "true"], ["yes"], ["no", "true"]] * 3, "labels"),
        ("answer", ["1, 2", "2, 3", "1", "3"] * 3, "maths"),
    ],
)
def test_a_comma_or_a_list_alone_makes_no_set(column, golds, kind):
    assert afcurl.data([{"text": f"Q{n}", column: gold} for n, gold in enumerate(golds)]).kind == kind


def test_sequences_of_tags_are_refused():
    with pytest.raises(afcurl.AfcurlError, match="holds sequences"):
        afcurl.data([{"text": f"play {n}", "labels": ["O", "B-artist", "O"]} for n in range(9)])


@pytest.mark.parametrize("written", ["[{} {} {}]", "{},{},{}", "[{}.0, {}.0, {}.0]"])
def test_a_vector_may_be_text(written):
    rows = [{"text": f"Q{n}", "labels": written.format(n % 2, 1, 0)} for n in range(4)]
    assert [problem.answer for problem in afcurl.data(rows).problems] == ["1", "0, 1"] * 2


def test_commas_may_be_mixed_with_another_separator_and_an_empty_set_is_graded():
    golds = [*map(";".join, SETS), "shaky, hot"]
    assert (
        afcurl.data([{"text": f"Q{n}", "labels": gold} for n, gold in enumerate(golds)]).problems[-1].answer
        == "hot, shaky"
    )
    grades = afcurl.grade([{"completion": "\\boxed{none}", "answer": own} for own in SETS])
    assert [grade["correct"] for grade in grades] == [not own for own in SETS]


def test_its_scores_are_scikit_learns():
    random, kind = Random(0), LabelSet(("a", "b", "c"), "list")
    wanted, given = ([[int(random.random() < 0.4) for _ in "abc"] for _ in range(200)] for _ in range(2))

    def text(bits):
        return ", ".join(label for label, bit in zip("abc", bits, strict=True) if bit) or "none"

    attempts = [[Attempt("", text(a), "", 1, True, text(b), *[a == b] * 3)] for a, b in zip(wanted, given, strict=True)]
    details = kind.details(attempts)
    for name, average in (("f1", "samples"), ("micro_f1", "micro"), ("macro_f1", "macro")):
        assert details[name] == pytest.approx(metrics.f1_score(wanted, given, average=average, zero_division=1))


def test_it_is_taught_judged_by_f1_beside_scikit_learn_and_predicted_as_the_file_wrote_it(cli):
    states = {"heat": "hot;shaky", "run": "", "cool": "shaky"}
    rows = [f"{n % 7},{state},{states[state]}" for n, state in enumerate(Random(0).choices(list(states), k=200))]
    Path("a.csv").write_text("\n".join(["Load,State,Faults", *rows]))
    model = tiny.save("model", tiny.model(spread=0.3), template="{{ messages[-1].content }}")
    settings = {"runtime.dtype": "float32", "optimizer.lr": 0.02, "prompt.system": "", "validation.problems": 20}
    run = afcurl.train(model=model, data="a.csv", target="Faults", steps=100, settings=settings)
    assert run.before["f1"] == 0 and run.after["f1"] > 0.9 and "F1" in repr(run)
    (result,) = afcurl.evaluate(run, "a.csv", limit=60)
    assert result["score"]["value"] == result["f1"] > 0.9 and result["classical"]["f1"] == 1
    assert result["verdict"] == "better" and "F1 is 100.0%" in afcurl.report(run).read_text(encoding="utf-8")
    predicted = afcurl.predict(run, [{"Load": 3, "State": state} for state in states])
    assert [row["prediction"] for row in predicted] == list(states.values())
