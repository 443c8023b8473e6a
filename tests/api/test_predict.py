"""From a table to predictions and a verdict, on a tiny model that has really been taught."""

import csv
import json
import shutil
from contextlib import chdir
from pathlib import Path

import folders
import gguf
import pytest
import readings
from pretend import SETTINGS, boxed, questions, reply_with, unboxed

import afcurl
from afcurl.core.errors import AfcurlError


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("taught")):
        readings.train(**{"columns.names": ["run", "heat"]})
    return folder / "run"


@pytest.fixture
def run(taught):
    readings.table("test.csv", 40, seed=1)
    return shutil.copytree(taught, "run")


def read(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_every_row_and_column_comes_back_with_a_label_spelled_as_in_training(run, cli, caplog):
    Path("new.csv").write_text("Export of May\n\nstate;NOTE;load\nheat;=1+1;50,5\ncool;-3;\n;x;\nheat;é;007\n")
    assert "2 of 4 rows" in cli("predict", run, "new.csv", "--out", "deep/out.csv").stdout
    header, *rows = read("deep/out.csv")
    assert (
        header == ["state", "NOTE", "load", "prediction", "confidence"]
        and "No prediction for new.csv, line 6" in caplog.text
    )
    assert [row[:3] for row in rows] == [
        ["heat", "'=1+1", "50,5"],
        ["cool", "-3", ""],
        ["", "x", ""],
        ["heat", "é", "007"],
    ]
    assert [row[3] for row in rows] == ["1", "", "", "1"] and 0.5 < float(rows[0][4]) <= 1


def test_json_keeps_its_numbers_and_nested_fields(run):
    row = {"Load": 12.5, "State": "cool", "more": {"a": [1, None]}}
    Path("new.jsonl").write_text(json.dumps(row))
    (result,) = afcurl.predict(run, "new.jsonl", out="out.jsonl")
    assert (
        json.loads(Path("out.jsonl").read_text())
        == result
        == row | {"prediction": "0", "confidence": result["confidence"]}
    )


def test_predict_ask_and_eval_agree_and_the_verdict_has_the_classical_model(run, cli):
    rows, (result,) = afcurl.predict(run, "test.csv"), cli("eval", run, "--data", "test.csv", "--json").records
    assert all(row["prediction"] == row["Fault"] for row in rows) and result["balanced_accuracy"] == 1
    faults = sum(row["Fault"] == "1" for row in rows)
    assert result["labels"]["heat"] == {"count": faults, "recall": 1, "precision": 1}
    assert result["confusion"] == {"heat": {"heat": faults}, "run": {"run": 40 - faults}}
    assert result["classical"]["as_good"] and len(result["classical"]["models"]) == 2
    reply = afcurl.ask(run, f"Load {float(rows[0]['Load']):.0f}, State {rows[0]['State']}")
    assert reply.confidence == pytest.approx(rows[0]["confidence"], rel=1e-3)
    shown, page = cli("eval", run, "--data", "test.csv").stdout, afcurl.report(run).read_text(encoding="utf-8")
    afcurl.export(run, format="gguf", out="m.gguf")
    for text in (shown, page, Path("m.md").read_text(encoding="utf-8")):
        assert all(
            words in text
            for words in ("Recall", "Confusion matrix", "one answer to everything, at 50.0%", "Use the classical")
        )


def test_it_is_greedy_unless_asked_to_sample(run):
    def completions(**options):
        (result,) = afcurl.evaluate(run, "test.csv", limit=4, checkpoint=0, base=False, **options)
        return [line["completion"] for line in folders.lines(f"run/eval/completions/{result['completions']}")]

    greedy = completions()
    assert greedy == completions(settings={"seed": 1}) != completions(settings={"sampling.temperature": 1})
    assert len(set(completions(k=2))) == 8
    file = gguf.GGUFReader(afcurl.export(run, format="gguf", out="m.gguf"))
    assert file.get_field("general.sampling.temp").contents() == 0 and "greedily" in Path("m.md").read_text()


@pytest.mark.parametrize(
    ("content", "out", "message"),
    [
        ("Load,Stat\n1,heat\n", "out.csv", "no column 'state'"),
        ("Load,State,prediction\n1,heat,0\n", "out.csv", "already has a column 'prediction'"),
        ("Load,State\n1,heat\n", "new.csv", "does not hold predictions"),
        ("Load,State\n1,heat\n", "out.xlsx", "End --out in"),
        ("Load,State\n", "out.csv", "holds no rows"),
    ],
)
def test_mistakes_are_named_and_nothing_is_lost(run, content, out, message):
    Path("new.csv").write_text(content)
    with pytest.raises(AfcurlError, match=message):
        afcurl.predict(run, "new.csv", out=out)
    assert Path("new.csv").read_text() == content and not Path("out.csv").exists()


def test_a_run_that_was_only_rewarded_still_gives_a_valid_label(model_folder):
    folders.pumps()
    folders.train(model_folder, steps=1, **{"teach.enabled": False})
    rows = afcurl.predict("run", "a.csv")
    assert len(rows) == 10 and all(row["prediction"] in ("heat", "run") and row["confidence"] >= 0.5 for row in rows)


def test_without_labels_the_prediction_is_the_marked_answer_or_a_forced_one(model_folder, monkeypatch, caplog):
    reply_with(monkeypatch, boxed, unboxed)
    afcurl.train(model=model_folder, data=questions("a.csv", range(100, 200)), steps=1, settings=SETTINGS)
    marked, forced = afcurl.predict("run", questions("new.csv", [8, 9]), checkpoint="last")
    assert (marked["prediction"], forced["prediction"], forced["confidence"]) == ("8", "0", 0)
    assert 0 < marked["confidence"] < 1
    assert afcurl.predict("run", "new.csv")[1]["prediction"] == "9" and "Step 0 is the model before" in caplog.text
