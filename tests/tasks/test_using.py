"""A run reads every later file as it read its training file."""

import json
import os
import shutil
import signal
import stat
import time
from pathlib import Path

import folders
import pretend
import pytest
import tiny
from places import DATA

import afcurl
from afcurl import AfcurlError
from afcurl.progress import Progress
from afcurl.rollout.deciding import Decider

FILES = DATA / "faults" / "predict"
QUICK = {"runtime.dtype": "float32", "validation.every": 0}


@pytest.fixture
def train(model_folder):
    def run(data, model=model_folder, **options):
        return afcurl.train(model=model, data=data, steps=1, max_new_tokens=12, **{"settings": QUICK} | options)

    return run


@pytest.fixture
def asked(monkeypatch):
    """The problems that `predict` has put to the model."""
    problems, decide = [], Decider.decide
    monkeypatch.setattr(Decider, "decide", lambda self, own: problems.extend(own) or decide(self, own))
    return problems


def test_the_decimal_mark_is_stored(train, asked):
    afcurl.predict(train(FILES / "speeds.csv", target="Fehler"), FILES / "speeds-new.csv")
    Path("points.csv").write_text("Drehzahl,Temp\n1500.0,23.4\n")
    afcurl.predict("run", "points.csv")
    assert [problem.prompt.partition(",")[0] for problem in asked] == [
        "Drehzahl 1500",
        "Drehzahl 2750",
        "Drehzahl 1500",
    ]


def test_the_columns_are_stored_and_a_file_with_others_is_still_read(train, asked):
    afcurl.predict(train(FILES / "reviews.csv"), FILES / "reviews-new.csv")
    afcurl.predict("run", [{"sentence": "never again"}])
    assert [problem.prompt for problem in asked] == ["broke in a day", "never again"]


def test_the_kind_is_stored(train, asked):
    afcurl.predict(train(FILES / "sums.csv", settings=QUICK | {"teach.enabled": False}), FILES / "sums-new.csv")
    assert (asked[0].prompt, asked[0].choices) == ("What is 34 * 62 + 43?", ())
    (result,) = afcurl.evaluate("run", FILES / "sums-test.csv", limit=2, base=False)
    assert result["kind"] == {"name": "maths"} and afcurl.data(FILES / "sums-test.csv").kind == "labels"


def test_true_meets_1_and_a_test_with_other_labels_is_refused(train):
    (result,) = afcurl.evaluate(train(FILES / "bool-train.csv"), FILES / "bool-test.csv", base=False)
    assert {label: own["count"] for label, own in result["labels"].items()} == {"False": 12, "True": 12}
    with pytest.raises(AfcurlError, match="shares no label with the run"):
        afcurl.evaluate("run", FILES / "reviews.csv")


def test_every_row_comes_back_and_one_that_cannot_be_answered_is_reported(train, caplog):
    train(FILES / "reviews.csv", tiny.save("model", tiny.model("gpt2")))
    for name in ("predict-dropped-rows.csv", "predict-over-context.csv"):
        answered = [row["prediction"] is not None for row in afcurl.predict("run", FILES / name)]
        assert answered[:2] == [True, False] and len(answered) == len((FILES / name).read_text().splitlines()) - 1
    assert "line 3: it is blank" in caplog.text and "more than the model can read" in caplog.text


def test_what_every_training_row_shared_is_given_to_a_row_without_it(train, asked):
    shared = {"system": "You are Bob.", "tools": [{"name": "dim"}]}
    rows = [{"question": f"Dim {n}", "answer": {"name": "dim", "arguments": {"to": n}}} for n in range(4)]
    afcurl.predict(train([row | shared for row in rows]), rows)
    measured = afcurl.data(rows, recipe="run/config.toml").problems
    assert all(one.system == "You are Bob." and '"dim"' in one.tools for one in (*asked, *measured))
    assert "You are Bob.\n\nReply in JSON." in (afcurl.export("run", out="out") / "README.md").read_text()


def test_a_row_without_a_part_that_every_question_had_gets_no_prediction(train):
    rows = [
        {"passage": f"P {n}", "question": "Is it?", "choices": ["oil", f"gas {n}"], "answer": n % 2 + 1}
        for n in range(6)
    ]
    train(rows)
    new = [rows[0], rows[0] | {"passage": ""}, rows[0] | {"choices": None}]
    assert [row["prediction"] is None for row in afcurl.predict("run", new)] == [False, True, True]
    assert afcurl.predict("run", [{"story": "P", "question": "Is it?", "choices": ["a", "b"]}])[0]["prediction"] is None
    # A 1 alone may be the second option counted from 0, but training counted from 1.
    assert afcurl.data(rows[:1], recipe="run/config.toml").problems[0].answer == "A"


class TestWithATable:
    @pytest.fixture(autouse=True)
    def _run(self, train):
        train(DATA / "faults/training/init-a.csv", target="Vent")

    def test_a_missing_or_junk_reading_gets_no_prediction(self, caplog):
        assert [row["prediction"] for row in afcurl.predict("run", FILES / "predict-gaps.csv")] == [None, None]
        assert "'abc', and not a number" in caplog.text and "'h' is missing" in caplog.text

    def test_cells_come_back_as_they_were(self, cli):
        shown = cli("predict", "run", FILES / "predict-numbers.jsonl", "--out", "a.jsonl", "--json").stdout
        for text in (shown, Path("a.jsonl").read_text()):
            assert '"amount": 12345678901234567.89, "p": 1.10, "big": 1e400, "n": NaN' in text
        afcurl.predict("run", FILES / "predict-numbers.jsonl", out="a.csv")
        assert "12345678901234567.89,1.10,1e400" in Path("a.csv").read_text(encoding="utf-8")

    def test_a_users_own_column_is_never_overwritten(self):
        shutil.copy(FILES / "predict-reviewed.csv", "out.csv")
        with pytest.raises(AfcurlError, match="'checked by hand' that would be lost"):
            afcurl.predict("run", [{"T": 1, "H": 2}], out="out.csv")
        assert Path("out.csv").read_bytes() == (FILES / "predict-reviewed.csv").read_bytes()

    def test_it_resumes_and_keeps_the_files_mode(self, asked):
        class Killing(Progress):
            done = 0

            def advance(self, label, figures=None):
                self.done += 1
                if self.done == 9:
                    raise KeyboardInterrupt

        rows = [{"T": n, "H": 50} for n in range(10)]
        whole = afcurl.predict("run", rows, out="out.csv")
        Path("out.csv").chmod(0o600)
        with pytest.raises(KeyboardInterrupt):
            afcurl.predict("run", rows, out="out.csv", progress=Killing())
        asked.clear()
        again = afcurl.predict("run", rows, out="out.csv")
        assert len(asked) == 1 and again == [
            row | {"confidence": pytest.approx(row["confidence"], abs=1e-4)} for row in whole
        ]
        assert stat.S_IMODE(Path("out.csv").stat().st_mode) == 0o600 and not list(Path().glob("*.partial"))


def test_a_run_that_is_clearly_below_its_control_is_shipped_only_by_name(model_folder, monkeypatch, caplog):
    pretend.reply_with(monkeypatch, lambda number: f"It is {number}", lambda number: "\\boxed{1}")
    data = pretend.questions("a.csv", range(2, 102))
    stop = [lambda event: "stop" if event["step"] == 2 else None]
    afcurl.train(model=model_folder, data=data, steps=4, settings=pretend.SETTINGS | {"guide.steps": 9}, callbacks=stop)
    for use in (lambda **own: afcurl.predict("run", data, **own), lambda **own: afcurl.export("run", out="out", **own)):
        with pytest.raises(AfcurlError, match=r"clearly below its control.* is 0.0%, and the control's is 100.0%"):
            use()
        assert use(checkpoint=2)
    assert "run is unfinished, at step 2 of 4" in caplog.text


def test_a_signal_gets_through_a_callback_that_hangs(model_folder):
    def hang(event):
        if event["event"] == "step":
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(5)
            hung.append(True)

    hung = []
    with pytest.raises(SystemExit):
        afcurl.train(model=model_folder, data=folders.pumps(), steps=3, settings=QUICK, callbacks=[hang])
    assert not hung and folders.saved("run")[-1] == 1


def test_the_report_names_no_folder(train, tmp_path, model_folder):
    run = train(Path(folders.pumps()).resolve(), out=tmp_path / "run")
    afcurl.evaluate(run, tmp_path / "a.csv")
    page = afcurl.report(run).read_text(encoding="utf-8")
    assert "a.csv" in page and str(tmp_path) not in page and model_folder not in page
    assert json.loads(Path("run/task.json").read_text())["kind"]["labels"] == ["heat", "run"]
