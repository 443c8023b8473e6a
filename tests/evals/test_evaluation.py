"""`eval`: comparisons, tables, files and resuming."""

import csv
import json
from pathlib import Path

import pytest
import tiny
from pretend import SETTINGS, boxed, questions, reply_with, unboxed
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import afcurl
from afcurl.core.errors import AfcurlError
from afcurl.problems.benchmarks import PAPER
from afcurl.progress import Progress
from afcurl.results.tables import Table
from afcurl.results.writing import as_markdown
from afcurl.rollout.local import LocalSampler
from afcurl.runs.choosing import chosen
from afcurl.runs.folder import RunFolder


@pytest.fixture
def train(model_folder):
    questions("test.csv", range(1001, 1041))

    def run(out="run", steps=2, **settings):
        data = questions("train.csv", range(100, 300))
        return afcurl.train(
            model=model_folder, data=data, out=out, steps=steps, batch_size=16, settings=SETTINGS | settings
        )

    return run


def test_a_run_is_compared_with_its_own_base_which_is_sampled_once(train, cli, model_folder, monkeypatch):
    requests = reply_with(monkeypatch, unboxed, boxed)
    train("a"), train("b", seed=1)
    requests.clear()
    first, second = cli("eval", "a", "b", "--data", "test.csv", "--json").records
    assert sum(request.until is None for request in requests) == 3 * 40
    expected = {"accuracy": 0.9, "base_accuracy": 0.125, "control": 0.25, "difference": 0.775, "gain": 0.65}
    assert {key: first[key] for key in expected} == pytest.approx(expected)
    assert (first["verdict"], first["learned"], first["step"], second["model"]) == ("better", "skill", 2, "b")
    assert first["gain_low"] < first["gain"] < first["gain_high"]
    assert json.loads(Path("a/eval/results.json").read_text()) == [first, second]
    assert "Better than every cheaper alternative" in Path("a/eval/results.md").read_text()
    requests.clear()
    shown = cli("eval", model_folder, "b", "--data", "test.csv", "--set", "seed=42", "--out", "elsewhere").stdout
    assert not requests and "Better than every cheaper alternative" in shown and "Think chars" in shown
    assert "verdict" not in cli("eval", "a", "--data", "test.csv", "--no-base", "--json").records[0]
    assert "was trained on" in cli("eval", "a", "--data", "train.csv", "--no-base").stderr


def test_the_columns_of_table_a2(monkeypatch):
    replies = ["abc</think>\\boxed{4}", "It is 5", "</think>\\boxed{0}", "hmm</think>no", "?" * 100]
    reply_with(monkeypatch, lambda number: replies[number - 4], None)
    model = tiny.save("thinker", template=tiny.THINKING)
    (result,) = afcurl.evaluate(model, questions("q.csv", range(4, 9)), settings=SETTINGS)
    expected = {
        "samples": 5,
        "lenient_correct": 2,
        "lenient_accuracy": 0.4,
        "boxed_rate": 0.4,
        "boxed_rate_correct": 1 / 2,
        "boxed_rate_incorrect": 1 / 3,
        "mean_chars_correct": (20 + 7) / 2,
        "mean_chars_incorrect": (17 + 13 + 64) / 3,
        "mean_think_chars": (3 + 7 + 0 + 3 + 64) / 5,
    }
    assert {key: result[key] for key in expected} == pytest.approx(expected)


def test_accuracy_by_budget_is_what_a_smaller_budget_scores(model_folder, monkeypatch):
    def reply(n):
        return "?" * n + f"\\boxed{{{n}}}" + ("?" * 9 + "\\boxed{0}") * (n % 3 == 0) + "?" * 20

    def measured(cap):
        return afcurl.evaluate(model_folder, questions("q.csv", range(1, 50)), max_new_tokens=cap, settings=SETTINGS)[0]

    reply_with(monkeypatch, reply, None)
    curve = measured(64)["accuracy_by_budget"]
    assert len(set(curve.values())) > 5
    assert curve == {budget: measured(int(budget))["accuracy"] for budget in curve}


def test_an_interrupted_evaluation_resumes_with_the_same_result(model_folder):
    class Counting(Progress):
        def __init__(self, most):
            self.count, self.most = 0, most

        def advance(self, label, figures=None):
            self.count += 1
            if self.count == self.most:
                raise KeyboardInterrupt

    def run(out, progress=None):
        settings = {"runtime.dtype": "float32", "runtime.slots": 2}
        return afcurl.evaluate(
            model_folder, "sensors", limit=10, k=2, max_new_tokens=9, out=out, settings=settings, progress=progress
        )

    with pytest.raises(KeyboardInterrupt):
        run("broken", Counting(11))
    with next(Path("broken/completions").iterdir()).open("a") as file:
        file.write('{"number": 8, "pro')
    assert run("broken", resumed := Counting(None)) == run("whole") == run("broken")
    assert resumed.count == 12
    assert Path("broken/completions.csv").read_bytes() == Path("whole/completions.csv").read_bytes()


def test_saved_completions_are_not_used_once_anything_that_they_depend_on_changes(train, monkeypatch):
    reply_with(monkeypatch, unboxed, boxed)
    model, names = tiny.save("model"), []
    settings = {"grader.function": "own.py:check"}

    def measure(subject=model, **options):
        names.append(
            afcurl.evaluate(subject, "q.csv", base=False, **{"settings": settings} | options)[0]["completions"]
        )

    questions("q.csv", [1, 2])
    Path("own.py").write_text("def check(answer, problem, text): return True")
    (
        measure(),
        measure(k=2),
        measure(limit=1),
        measure(max_new_tokens=9),
        measure(settings=settings | {"prompt.system": "Hi."}),
    )
    Path("own.py").write_text("def check(answer, problem, text): return False")
    measure()
    questions("q.csv", [1, 3])
    measure()
    tiny.save("model", tiny.model(spread=0.3))
    measure()
    tiny.tokenizer(tiny.THINKING).save_pretrained("model")
    measure()
    for seed in (1, 2):
        measure(k=2, settings=settings | {"seed": seed})
    for out, lr in (("a", 1e-3), ("b", 1e-2)):
        train(out, **{"optimizer.lr": lr})
        measure(out, settings={})
    measure()
    assert len(set(names)) == len(names) - 1


def test_text_stays_text_in_a_spreadsheet_and_in_markdown(model_folder, monkeypatch, cli):
    replies = ["=1+1", " @SUM(A1)", "-2+cmd|x", "+A1", "\t=1", "-5", 'a,"b"\r\n=c']
    reply_with(monkeypatch, lambda number: replies[number], None)
    afcurl.evaluate(model_folder, questions("=q.csv", range(7)), settings=SETTINGS)
    with Path("afcurl-eval/completions.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["completion"] for row in csv.DictReader(file)] == [f"'{r}" for r in replies[:5]] + replies[5:]
    with Path("afcurl-eval/results.csv").open(newline="") as file:
        assert [(row["data"], row["problems"]) for row in csv.DictReader(file)] == [("'=q.csv", "7")]
    assert len(cli("grade", "afcurl-eval/completions.csv", "--json").records) == 7
    assert as_markdown(Table("", ["a"], [["<b>|\n[x](y)"]])).endswith("| \\<b\\>\\| \\[x\\](y) |\n")


def test_a_users_folder_is_never_written_to(model_folder, cli):
    Path("mine").mkdir()
    Path("mine/results.csv").write_text("mine")
    assert "Choose another --out" in cli("eval", model_folder, "--data", "sensors", "--out", "mine", code=2).stderr
    assert [path.read_text() for path in Path("mine").iterdir()] == ["mine"]


def test_paper_names_the_ten_benchmarks(model_folder, monkeypatch, cli):
    for name in PAPER:
        Path(name).mkdir()
        questions(f"{name}/test.csv", range(3))
    monkeypatch.setenv("AFCURL_DATA", ".")
    shown = cli("eval", model_folder, "--data", "paper", "--max-new-tokens", 2, "--k", 2).stdout
    assert len(PAPER) == 10 and all(words in shown for words in (*PAPER, "Table 1", "Table A2", "pass@K"))


def test_the_best_checkpoint_is_kept_and_eval_can_choose_it(train, monkeypatch):
    skill, solve = {}, LocalSampler.sample
    validations = iter([0, 3, 1, 2])

    def counting(self, problems, seeds):
        if len(problems) == 20:
            skill["now"] = next(validations)
        return solve(self, problems, seeds)

    reply_with(monkeypatch, unboxed, lambda n: f"\\boxed{{{n if n % 4 < skill['now'] else 1}}}")
    monkeypatch.setattr(LocalSampler, "sample", counting)
    train(steps=6, save_every=0)
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == ["step-0", "step-2", "step-6"]
    assert chosen(RunFolder(Path("run")), "best") == (Path("run/checkpoints/step-2"), 2)
    steps = [afcurl.evaluate("run", "test.csv", checkpoint=which)[0]["step"] for which in ("best", "last", 0)]
    assert steps == [2, 6, 0]
    with pytest.raises(AfcurlError, match="The steps kept are: 0, 2, 6"):
        afcurl.evaluate("run", "test.csv", checkpoint=4)
    train("blind", **{"validation.every": 0})
    with pytest.raises(AfcurlError, match="was not validated"):
        afcurl.evaluate("blind", "test.csv", checkpoint="best")


def test_metrics_go_to_tensorboard_only_when_asked(train, monkeypatch):
    reply_with(monkeypatch, unboxed, boxed)
    train()
    assert not Path("run/tensorboard").exists()
    train(steps=4, **{"log.tensorboard": True})
    events = EventAccumulator("run/tensorboard").Reload()
    expected = [(m["step"], pytest.approx(m["reward"])) for m in RunFolder(Path("run")).records("metrics")]
    assert [(event.step, event.value) for event in events.Scalars("train/reward")] == expected[2:]
    assert [event.step for event in events.Scalars("validation/accuracy")] == [4]
