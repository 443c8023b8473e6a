"""A result knows what it is a result of, and a run knows its base."""

import errno
import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import folders
import pytest
import tiny
from places import DATA
from pretend import SETTINGS, boxed, questions, reply_with, unboxed

import afcurl
from afcurl.core import files
from afcurl.core.errors import AfcurlError
from afcurl.evals import subject
from afcurl.grading.graders import NumberGrader
from afcurl.reports.evidence import read_runs
from afcurl.results import history
from afcurl.results.store import Store
from afcurl.runs.folder import RunFolder


@pytest.fixture
def train(model_folder, monkeypatch):
    """The run is right for 36 of test.csv's 40."""
    questions("test.csv", range(1001, 1041))
    questions("train.csv", range(100, 140))

    def run(out="run", model=model_folder, data="train.csv", steps=1, **settings):
        settings = SETTINGS | {"validation.problems": 4} | settings
        return afcurl.train(model=model, data=data, out=out, steps=steps, batch_size=16, settings=settings)

    run.requests = reply_with(monkeypatch, unboxed, boxed)
    return run


def titles(run="run"):
    """Return what each verdict of the card was measured on, and with."""
    shutil.rmtree("out", ignore_errors=True)
    card = (afcurl.export(run, format="adapter", out="out") / "README.md").read_text().replace("\\", "")
    return [
        part.partition("\n")[0] + "".join(re.findall("This was measured( with .*)[.]", part))
        for part in card.split("\n### On ")[1:]
    ]


def problems_and_scores(run="run"):
    return [(one.result.scores.problems, one.result.verdict.score.value) for one in read_runs([run])[0].evidence]


def test_card_and_report_show_the_runs_own_settings_on_the_most_problems_and_label_the_rest(train):
    train()
    afcurl.evaluate("run", "test.csv")
    afcurl.evaluate("run", "test.csv", limit=1)
    afcurl.evaluate("run", "test.csv", base=False)
    for other in ({"sampling.temperature": 1}, {"prompt.system": "Hi."}, {"grader.relative_tolerance": 1e9}):
        (last,) = afcurl.evaluate("run", "test.csv", settings=other)
    assert last["accuracy"] == 1 and last["identity"]["settings"]["grader.relative_tolerance"] == 1e9
    assert [title.removeprefix("40 problems of test.csv") for title in titles()] == [
        "",
        " with sampling.temperature=1.0",
        ' with prompt.system="Hi."',
        " with grader.relative_tolerance=1000000000.0",
    ]
    assert problems_and_scores() == [(40, 0.9)]
    assert "test.csv (sampling.temperature=1.0)" in afcurl.report("run").read_text()


def test_a_run_measured_under_anothers_settings_keeps_its_own_result(train):
    train("a", **{"grader.relative_tolerance": 1e9}), train("b")
    afcurl.evaluate(["a", "b"], "test.csv")
    assert titles("b")[1] == "4 dev problems" and "This was measured with grader" in afcurl.report("b").read_text()
    afcurl.evaluate("b", "test.csv")
    afcurl.evaluate(["a", "b"], "test.csv")
    assert problems_and_scores("b") == [(40, 0.9)] and titles("b")[0] == "40 problems of test.csv"


def test_a_problem_counts_once_whatever_names_it(train):
    train()
    questions("t.csv", range(1, 7))
    for name in ("t.csv", "./t.csv", Path("t.csv").resolve(), shutil.copy("t.csv", "copy.csv")):
        afcurl.evaluate("run", name)
        assert sum("Say 1." in tiny.tokenizer().decode(one.prompt) and not one.until for one in train.requests) == 2
    assert len(problems_and_scores()) == 1 and len(titles()) == 1
    (result,) = afcurl.evaluate("run", questions("u.csv", [5, 6, 7, 7, 7]))
    assert result["problems"] == 5
    assert sorted(problems for problems, _ in problems_and_scores()) == [5, 6]


def test_every_row_counts_and_each_question_is_asked_once(train):
    train()
    Path("a.csv").write_text("question,answer\nSay 7.,7\nSay 7.,7\nSay 7.,7\nSay 7.,8\nSay 9.,9\n")
    train.requests.clear()
    (result,) = afcurl.evaluate("run", "a.csv", base=False)
    assert (result["problems"], result["accuracy"], len(train.requests)) == (5, 0.8, 2)


def test_saved_grades_are_not_reused_once_the_grading_code_has_changed(train, monkeypatch):
    train()
    questions("t.csv", range(1, 7))
    assert afcurl.evaluate("run", "t.csv", base=False)[0]["accuracy"] == 1
    monkeypatch.setattr(NumberGrader, "same", lambda *_: False)
    assert afcurl.evaluate("run", "t.csv", base=False)[0]["accuracy"] == 1
    monkeypatch.setattr(subject, "grading_digest", lambda: "mended")
    assert afcurl.evaluate("run", "t.csv", base=False)[0]["accuracy"] == 0


def test_a_question_in_other_letter_case_was_trained_on(train):
    train()
    asked = folders.lines("run/rollouts.jsonl")[0]["prompt"]
    Path("a.csv").write_text(f"question,answer\n{asked.upper()},1\nSay 7.,7\n")
    assert afcurl.evaluate("run", "a.csv", base=False)[0]["trained_on"] == 1


def test_an_entry_of_format_1_is_shown_as_of_unknown_settings():
    shutil.copytree(DATA / "format-1", ".", dirs_exist_ok=True)
    assert [result.departures for result in history.filed(RunFolder(Path("run")))] == ["unknown settings"]
    assert "This was measured with unknown settings" in afcurl.report("run").read_text(encoding="utf-8")


def test_a_reward_term_of_the_users_is_logged_beside_ours_of_that_name(train):
    Path("own.py").write_text("def check(*_):\n    return {'correct': True, 'format': 0.25, 'brief': 0.5}\n")
    train(**{"grader.kind": "function", "grader.function": "own.py:check"})
    terms = next(line["terms"] for line in folders.lines("run/rollouts.jsonl") if line["boxed"])
    assert (terms["format"], terms["grader.format"], terms["brief"]) == (1, 0.25, 0.5)


def test_other_base_weights_are_refused_until_they_are_allowed(train, model_folder):
    train(model=shutil.copytree(model_folder, "model"))
    (before,) = afcurl.evaluate("run", "test.csv")
    tiny.save("model", tiny.model(spread=0.3))
    commands = [
        lambda settings: afcurl.evaluate("run", "test.csv", settings=settings),
        lambda settings: afcurl.export("run", format="merged", out="merged", settings=settings),
        lambda settings: afcurl.predict("run", "test.csv", settings=settings),
        lambda settings: train(model="model", steps=2, **settings),
    ]
    for command in commands:
        with pytest.raises(AfcurlError, match="are not those that run was trained on"):
            command({})
    (after,), *_ = [command({"runtime.allow_changed_weights": True}) for command in commands]
    assert after["departures"] == "other base weights" and after["base"]["completions"] != before["base"]["completions"]
    assert "exported with other base weights" in Path("merged/README.md").read_text()


def test_every_command_works_after_the_folder_with_run_and_model_is_moved(train, model_folder):
    shutil.copytree(model_folder, "old/model")
    train("old/run", "old/model", shutil.copy("train.csv", "old"))
    afcurl.evaluate("old/run", "test.csv")
    Path("old").rename("new")
    train.requests.clear()
    assert afcurl.evaluate("new/run", "test.csv")[0]["accuracy"] == 0.9 and not train.requests
    assert afcurl.ask("new/run", "Say 3.").extracted == "3"
    stored = afcurl.export("new/run", format="adapter", out="out") / "adapter_config.json"
    assert json.loads(stored.read_text())["base_model_name_or_path"] == str(Path("new/model").resolve())
    assert afcurl.train("new/run/config.toml", out="new/run", steps=2).steps == 2
    Path("new").rename("newer")
    assert train("newer/run", "newer/model", "newer/train.csv", steps=3).steps == 3

    Path("newer/model").rename("alone")
    assert afcurl.evaluate("newer/run", "test.csv", settings={"model": "alone"})[0]["accuracy"] == 0.9
    train("newer/run", "alone", "newer/train.csv", steps=3)
    assert afcurl.ask("newer/run", "Say 3.").extracted == "3"


def test_a_run_that_cannot_be_written_is_evaluated_elsewhere(train, monkeypatch, caplog):
    train()
    mkdir = Path.mkdir

    def refusing(path, *arguments, **options):  # permissions do not bind the superuser
        if "run" in path.parts:
            raise OSError(errno.EROFS, "Read-only file system", str(path))
        mkdir(path, *arguments, **options)

    monkeypatch.setattr(Path, "mkdir", refusing)
    with pytest.raises(AfcurlError, match="--out"):
        afcurl.evaluate("run", "test.csv")
    assert afcurl.evaluate("run", "test.csv", out="elsewhere")[0]["accuracy"] == 0.9
    assert "run cannot be written" in caplog.text


def test_evaluations_of_one_run_at_once_are_all_kept(train, monkeypatch):
    train()
    results = afcurl.evaluate("run", [questions(f"{n}.csv", [n]) for n in range(1, 5)], base=False).typed
    Path("run/eval/history.json").unlink()
    together, move = threading.Barrier(4), files.move
    monkeypatch.setattr(files, "move", lambda *paths: (paths[1].suffix == ".md" and together.wait(20), move(*paths)))

    def finish(result):
        history.file_with_run(RunFolder(Path("run")), result, Store(Path("run/eval"), result.completions), None)
        files.write_whole(Path("run/eval/results.md"), result.data)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(finish, results))
    assert len(history.filed(RunFolder(Path("run")))) == 4


def test_too_many_completions_are_refused(model_folder):
    with pytest.raises(AfcurlError, match="over the limit of 10,000,000"):
        afcurl.evaluate(model_folder, "sensors", k=100_000_000)


def asked_of_base(train, out, **settings):
    """Return how many replies of the untrained model a new run and its evaluation ask for."""
    saved = Path(out, "validation.jsonl")
    train.requests.clear()
    train(out, **settings)
    afcurl.evaluate(out, "test.csv", base=False)
    without_base = len(train.requests)
    train.requests.clear()
    (result,) = afcurl.evaluate(out, "test.csv")
    first = json.loads(saved.read_text().splitlines()[0])
    return without_base, len(train.requests), (first["completions"], result["base"]["accuracy"], result["control"])


def test_a_base_is_measured_once_for_all_the_runs_in_a_folder(train):
    first = asked_of_base(train, "runs/first")
    second = asked_of_base(train, "runs/second", **{"optimizer.lr": 1e-3})
    assert first[1] >= 40 and second[1] == 0 and second[0] <= first[0] - 4 and second[2] == first[2]
    shutil.rmtree("runs/first")
    assert asked_of_base(train, "runs/second", **{"optimizer.lr": 1e-3})[:2] == (0, 0)


@pytest.mark.parametrize(
    "other", [{"prompt.system": "Be brief."}, {"sampling.max_new_tokens": 65}, {"sampling.greedy": False}], ids=str
)
def test_a_base_under_other_settings_is_measured_again(train, other):
    first = asked_of_base(train, "runs/first")
    assert asked_of_base(train, "runs/second", **other)[:2] == first[:2]


def test_a_neighbours_damaged_measurements_are_made_again(train):
    first, validations = asked_of_base(train, "runs/first"), Path("runs/first/validation.jsonl")
    record = json.loads(validations.read_text().splitlines()[0])
    validations.write_text(json.dumps(record | {"completions": record["completions"][:-1]}) + "\n")
    for path in Path("runs/first/eval/completions").iterdir():
        path.write_text("{}\n[1]\n")
    assert asked_of_base(train, "runs/second") == first


def test_grades_from_the_users_code_stay_with_their_run(train):
    Path("grader.py").write_text("def same(answer, problem, completion):\n    return answer == problem.answer\n")
    own = {"grader.function": "grader.py:same", "grader.kind": "auto"}
    first = asked_of_base(train, "runs/first", **own)
    assert asked_of_base(train, "runs/second", **own)[:2] == first[:2]
