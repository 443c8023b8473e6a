"""How a budget is picked, refused, and kept when a run resumes."""

import logging
import re
from pathlib import Path

import pytest
from budgeted import BUDGET, RAMBLE, replying, train, untrained, without_thinking, worked
from folders import lines, outcome, pumps

import afcurl
from afcurl.progress import Progress
from afcurl.rollout import model as loaded
from afcurl.runs.folder import RunFolder


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    return without_thinking(tmp_path_factory.mktemp("model"))


def always(reply):
    return lambda *_: reply


@pytest.mark.parametrize(
    ("base", "settings", "budget", "why"),
    [
        (lambda _, number: "So. " * 9 + worked(number), {}, 64, "most of the model's terse replies end"),
        (always("\\boxed{1}"), {}, 32, "to hold the longest answer"),
        (always(RAMBLE * 9), {}, 256, "the token limit"),
        (untrained, {"sampling.max_new_tokens": 50}, 50, "the token limit"),
        (untrained, {"prompt.system": "In a few short steps, {marker}."}, 144, "terse replies end"),
    ],
)
def test_answers_alone_get_a_budget_that_is_stated(model_folder, monkeypatch, caplog, base, settings, budget, why):
    replying(monkeypatch, base)
    caplog.set_level(logging.INFO)
    train(model_folder, budget=None, progress=Progress(), **settings)
    config = RunFolder(Path("run")).config()
    assert re.search(f"Budget: {budget} tokens, .*{why}", caplog.text)
    assert config.budget.tokens == config.sampling.max_new_tokens == budget


def test_a_picked_budget_gives_the_same_run_as_a_typed_one(model_folder, monkeypatch):
    replying(monkeypatch)
    train(model_folder, budget=None)
    train(model_folder, out="typed/run", budget=RunFolder(Path("run")).config().budget.tokens)
    assert any(line.get("taught") for line in lines("run/rollouts.jsonl"))
    assert outcome("typed/run").items() <= outcome("run").items()


@pytest.mark.parametrize("budget", [None, BUDGET])
def test_a_model_cannot_be_cut_down_and_that_is_said_before_the_survey(model_folder, monkeypatch, budget):
    asked = replying(monkeypatch)
    with pytest.raises(afcurl.AfcurlError, match="has to be taught anew"):
        train(model_folder, budget=budget, **{"size.layers": 1})
    assert not asked


def test_without_teaching_no_budget_is_picked(model_folder, monkeypatch):
    replying(monkeypatch)
    train(model_folder, budget=None, **{"teach.enabled": False})
    assert RunFolder(Path("run")).config().budget.tokens == 0 and not Path("run/survey").exists()


@pytest.mark.parametrize("after", [3, 20, 45, 100])
def test_a_stop_in_the_survey_or_the_writing_loses_nothing(model_folder, monkeypatch, after):
    class Stopping(Progress):
        units = 0

        def advance(self, label, figures=None):
            self.units += 1
            if self.units == after:
                raise KeyboardInterrupt

    replying(monkeypatch)
    train(model_folder, "apart/unbroken")
    with pytest.raises(KeyboardInterrupt):
        train(model_folder, progress=Stopping())
    assert not Path("run/config.toml").exists()
    train(model_folder)
    assert outcome("run") == outcome("apart/unbroken")


def test_a_run_resumes_and_repeats_without_its_option_and_refuses_another_budget(model_folder, monkeypatch):
    asked = replying(monkeypatch)
    train(model_folder)
    asked.clear()
    assert afcurl.train(out="run", progress=False).steps == 3 and not asked
    afcurl.train("run/config.toml", out="again", progress=False)
    assert Path("again/rollouts.jsonl").read_text() == Path("run/rollouts.jsonl").read_text()
    with pytest.raises(afcurl.AfcurlError, match=r"budget\.tokens was 40 and is now 41"):
        train(model_folder, budget=41)


@pytest.mark.parametrize(
    ("budget", "settings", "cause"),
    [
        (3, {}, r"A budget of 3 tokens is too small: .* take \d+ tokens"),
        (0, {}, "cannot be 0"),
        (-5, {}, "cannot be -5"),
        (40, {"sampling.max_new_tokens": 64}, "Leave out --max-new-tokens 64"),
        (40, {"teach.thoughts": True}, "Choose one"),
    ],
)
def test_a_budget_that_cannot_work_is_refused_before_any_model_loads(
    model_folder, monkeypatch, budget, settings, cause
):
    monkeypatch.setattr(loaded, "make_decoder", None)
    with pytest.raises(afcurl.AfcurlError, match=cause):
        train(model_folder, budget=budget, **settings)
    assert not Path("run").exists()


def test_on_labels_a_budget_is_only_the_limit(model_folder):
    result = afcurl.train(model=model_folder, data=pumps(), budget=30, steps=1, progress=False)
    assert result.after["max_new_tokens"] == 30
    assert not Path("run/survey").exists() and not Path("run/teacher.jsonl").exists()
