"""What a run with a budget is taught, and rewarded for."""

import re
from pathlib import Path

import pytest
from budgeted import BUDGET, RAMBLE, replying, train, without_thinking, worked
from folders import lines
from scripted import sampler_for
from served import number_in, saying

from afcurl.core.types import Problem
from afcurl.runs.folder import RunFolder


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    return without_thinking(tmp_path_factory.mktemp("model"))


def test_only_unsolved_rows_get_more_room_and_their_solutions_are_cut_to_fit(model_folder, monkeypatch):
    replying(monkeypatch)
    train(model_folder, **{"teacher.keep": "prose", "teach.steps": 7, "validation.ship_best": False})
    training = {row["prompt"]: int(row["answer"]) for row in lines("run/training.jsonl")}
    draws = [{line["question"] for line in lines("run/teacher.jsonl") if line["draw"] == n} for n in range(3)]
    assert draws == [set(training), {prompt for prompt, number in training.items() if number % 2}, set()]
    taught = {line["prompt"]: line["completion"] for line in lines("run/rollouts.jsonl") if line.get("taught")}
    assert {training[prompt] % 2 for prompt in taught} == {0, 1}
    assert all(completion == worked(training[prompt]) for prompt, completion in taught.items())


@pytest.mark.parametrize(
    ("large", "settings", "rate"), [(10**9, {}, 1e-3), (1, {}, 4e-4), (1, {"teach.lr": 0.01}, 0.01)]
)
def test_a_large_model_is_taught_at_a_lower_rate_unless_told(model_folder, monkeypatch, large, settings, rate):
    monkeypatch.setattr("afcurl.trainer.budget._LARGE_MODEL", large)
    replying(monkeypatch)
    train(model_folder, **settings)
    assert RunFolder(Path("run")).config().teach.lr == rate


def test_the_files_own_solutions_are_taught_where_they_fit(model_folder, monkeypatch):
    replying(monkeypatch)
    solutions = {0: "{below} + 1 = {n}", 1: RAMBLE + "So {below} + 1 = {n}.", 2: RAMBLE + "So it is {n}."}
    rows = [
        {"question": f"Say {n}.", "answer": n, "solution": solutions[n % 3].format(n=n, below=n - 1)}
        for n in range(100, 124)
    ]
    train(model_folder, data=rows)
    assert not Path("run/teacher.jsonl").exists()
    taught = {int(line["answer"]): line["completion"] for line in lines("run/rollouts.jsonl") if line.get("taught")}
    assert {number % 3 for number in taught} == {0, 1}
    assert all(completion == worked(number) for number, completion in taught.items())


def test_a_teacher_writes_in_place_of_the_model(model_folder, monkeypatch, server):
    replying(monkeypatch)
    server.reply = lambda body: saying(RAMBLE + "So " + worked(number_in(body)))
    train(model_folder, **{"teacher.model": server.url, "teacher.keep": "prose"})
    assert {line["draw"] for line in lines("run/teacher.jsonl")} == {0}
    taught = [line for line in lines("run/rollouts.jsonl") if line.get("taught")]
    assert taught and all(line["completion"] == worked(int(line["answer"])) for line in taught)


def test_a_model_that_solves_nothing_is_only_rewarded(model_folder, monkeypatch, caplog):
    replying(monkeypatch, lambda *_: "\\boxed{1}")
    train(model_folder)
    assert "No right solution with working fits the budget of 40" in caplog.text
    assert {line["stage"] for line in lines("run/metrics.jsonl")} == {"reward"}
    assert len(lines("run/rollouts.jsonl")) == 3 * 8 * 4
    assert train(model_folder).steps == 3


def test_the_reward_ranks_working_that_fits_over_a_guess_and_over_a_cut_off_reply(model_folder):
    replies = {
        "right": ("3 + 4 = 7\n\\boxed{7}", "", 1.3),
        "guess": ("The answer is \\boxed{7}", "", 0.8),
        "cut right": (RAMBLE * 3, "7}", 0.5),
        "marked and cut": ("\\boxed{7}" + RAMBLE * 3, "8}", 0.5),
        "wrong": ("3 + 5 = 8\n\\boxed{8}", "", 0.3),
        "wrong guess": ("\\boxed{8}", "", 0.3),
        "cut wrong": (RAMBLE * 3, "8}", 0.0),
    }

    def script(prompt):
        reply, forced, _ = replies[re.search(r"Case (.+?)\?", prompt)[1]]
        return forced if prompt.endswith("{") else reply

    settings = {"budget.tokens": BUDGET, "sampling.max_new_tokens": BUDGET, "guide.steps": 0, "teach.what": "solutions"}
    stage = sampler_for(model_folder, "default", settings, script).stage
    rollouts = stage.rollouts(1, [Problem(f"Case {name}?", "7") for name in replies])
    assert [rollout.reward for rollout in rollouts] == pytest.approx([reward for *_, reward in replies.values()])
    assert all(rollout.completion is rollout.own for rollout in rollouts)
