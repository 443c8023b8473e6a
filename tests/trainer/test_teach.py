"""The teach stage, the moving average, and stopping."""

import logging
from pathlib import Path

import pytest
import readings
import tiny
import torch
from folders import lines, outcome, pumps
from scripted import sampler_for
from setups import setup_of

import afcurl
from afcurl.core.config import load_config, schema
from afcurl.core.types import Problem, Sample
from afcurl.results.stopping import has_stalled
from afcurl.tasks.kind import Kind, MainScore
from afcurl.trainer.announcing import stages_in_words
from afcurl.trainer.assembly import make_updater
from afcurl.trainer.stages.teach import TeachStage


@pytest.mark.parametrize(("template", "lead"), [(tiny.CHATML, ""), (tiny.THINKING, "</think>\n\n")], ids=["", "thinks"])
def test_its_loss_is_the_cross_entropy_of_the_marked_gold_and_an_end(template, lead):
    sampler = sampler_for(tiny.save("model", template=template))
    problems, chat = [Problem("Hot?", "cool"), Problem("Cold?", "heat")], sampler.model.chat
    collected, expected = (
        TeachStage(range(1, 2), sampler, problems, sampler.config, Kind(), 0).collect(1, problems, {}),
        0,
    )
    for problem in problems:
        prompt, reply = chat.prompt(problem.prompt), chat.encode(f"{lead}\\boxed{{{problem.answer}}}<|end|>")
        logits = tiny.model()(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
        expected += torch.nn.functional.cross_entropy(logits, torch.tensor(reply), reduction="sum") / 2
    updater = make_updater(sampler.model, sampler.config.optimizer)
    assert updater.clip(updater.gradient(collected.batch, 0)).loss == pytest.approx(float(expected), rel=1e-4)
    assert collected.metrics["accuracy"] is None


def test_the_moving_average_is_validated_and_shipped_and_changes_no_step(model_folder):
    def updater_with(average):
        sampler = sampler_for(model_folder, settings={"optimizer.average": average, "optimizer.lr": 0.01})
        return make_updater(sampler.model, sampler.config.optimizer), sampler.model.policy.adapter

    def flat(adapter):
        return torch.cat([value.detach().flatten() for value in adapter.parameters().values()])

    (plain, own), (averaging, other), mean = updater_with(0), updater_with(0.3), 0
    for kept in (0, 1 / 6, 2 / 7, 0.3, 0.3):
        for updater in (plain, averaging):
            tiny.take_step(updater, [Sample((7, 8), (9,), (1.0,), 1.0)])
        mean = kept * mean + (1 - kept) * flat(own)
        with averaging.as_shipped():
            torch.testing.assert_close(flat(other), mean)
        assert flat(other).equal(flat(own))
    own.load(averaging.files())
    torch.testing.assert_close(flat(own), mean)


@pytest.mark.parametrize(
    ("scores", "stalled"),
    [
        ([0.7, 0.9, 0.8, 0.9], True),
        ([0.7, 0.9, 0.8, 0.91], False),
        ([0.9, 1, 1], True),
        ([0.9, 1], False),
        ([0.5, 0.4, 0.4, 0.4], False),
    ],
)
def test_a_run_stalls_without_a_new_best_but_never_at_chance(scores, stalled):
    marks = {10 * n: MainScore("accuracy", score, score - 0.1, 1, 0.5) for n, score in enumerate([0, *scores])}
    assert has_stalled(marks, schema.Validation(every=10, patience=2)) == stalled
    assert not has_stalled(marks, schema.Validation(every=10))


def test_it_learns_stops_by_itself_and_more_steps_extend_it_exactly(caplog):
    caplog.set_level(logging.INFO, "afcurl")
    result = readings.train()
    assert result.after["balanced_accuracy"] == 1 and result.steps == len(lines("run/metrics.jsonl")) < 150
    for words in (
        "400 rows read = 370 trained + 30 validated + 0 left out",
        "Labels: 0 (",
        "'Log ID', an identifier",
        "at most 150 steps",
        "on cpu",
    ):
        assert words in caplog.text
    assert readings.train().steps == result.steps and "already finished" in caplog.text
    for out in ("run", "unbroken"):
        readings.train(out, result.steps + 3)
    assert outcome("run") == outcome("unbroken")


def test_a_run_that_gets_worse_ships_its_best_step(monkeypatch, cli):
    monkeypatch.setattr(TeachStage, "_rate_at", lambda self, step: 0.02 if step <= 20 else 5.0)
    result = readings.train(steps=24)
    assert result.after["balanced_accuracy"] < 0.6 and result.adapter == Path("run/checkpoints/step-20")
    measured = [afcurl.evaluate("run", "train.csv", limit=30, **own)[0] for own in ({}, {"checkpoint": "last"})]
    assert [one["step"] for one in measured] == [20, 24] and measured[0]["accuracy"] > 0.7 > measured[1]["accuracy"]
    assert "Using step 20" in cli("export", "run", "--format", "adapter", "--out", "out").stderr
    assert "Step 20 of 24 validated best" in cli("train", "run/config.toml").stdout
    told = cli("train", "--data", "train.csv", "--init", "run", "--steps", "1", "--out", "next").stderr
    assert told.count("Using step 20") == 1 and "--checkpoint" not in told


def planned(recipe="default", **settings):
    setup = setup_of(recipe, {"data": pumps(), **settings})
    return setup.config, stages_in_words(setup)


def test_default_teaches_labels_rewards_the_rest_and_keeps_what_the_user_set(caplog):
    config, words = planned(**{"optimizer.lr": 0.123, "steps": 7, "guide.steps": 3})
    assert (config.taught_steps, config.optimizer.lr, config.validation.patience) == (7, 0.123, 0)
    assert "as the answers are labels" in words and "guide.steps has no effect" in caplog.text
    assert "no labels or worked solutions" in planned(data="arithmetic")[1]
    assert "teaching is off" in planned(**{"teach.enabled": False})[1]
    Path("own.py").write_text("check = print")
    assert "your own function" in planned(**{"grader.function": "own.py:check"})[1]
    assert planned("paper")[0] == load_config("paper", {"data": "a.csv"})
    with pytest.raises(afcurl.AfcurlError, match="has no labels"):
        planned(data="arithmetic", **{"teach.enabled": True})


def test_the_demo_shows_what_each_stage_added(cli, model_folder):
    short = ["--steps", 3, "--set", "teach.steps=2", "--model", model_folder, "--data", pumps()]
    shown = cli("train", "demo", *short).stdout
    assert "After teach, step 2" in shown and "After reward, step 3" in shown
    assert "After teach, step 2" in Path(afcurl.report("run")).read_text(encoding="utf-8")
