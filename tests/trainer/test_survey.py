"""Measuring the untrained model within a budget, and choosing the control."""

import json
import logging
from pathlib import Path

import pytest
import tiny
from budgeted import BUDGET, RAMBLE, replying, train, untrained, without_thinking
from folders import lines
from pretend import questions

import afcurl
from afcurl.progress import Progress
from afcurl.runs.folder import RunFolder
from afcurl.trainer.survey import TERSE_PROMPTS


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    return without_thinking(tmp_path_factory.mktemp("model"))


def survey(run="run"):
    return json.loads(Path(run, "survey", "survey.json").read_text())


def system_of(run="run"):
    return RunFolder(Path(run)).config().prompt.system


def test_the_best_way_becomes_the_runs_prompt_and_its_first_validation(model_folder, monkeypatch):
    asked = replying(monkeypatch)
    train(model_folder, **{"budget.tries": 0})
    control, *others = survey()["within_budget"]
    assert control["way"]["name"] == "for the calculations alone" and len(others) == 3
    assert system_of() == TERSE_PROMPTS["for the calculations alone"]
    first, even = lines("run/validation.jsonl")[0], [int(row["answer"]) % 2 == 0 for row in lines("run/dev.jsonl")]
    assert first["accuracy"] == control["accuracy"] == sum(even) / 8 > 0
    assert first["max_new_tokens"] == BUDGET
    assert survey()["unlimited"]["accuracy"] == 1 and survey()["unlimited"]["mean_tokens"] > BUDGET
    # Once for the survey, and once for the last validation.
    dev_prompt = lines("run/dev.jsonl")[0]["prompt"]
    prompts = [tiny.tokenizer().decode(request.prompt) for request in asked]
    assert sum(dev_prompt in prompt and "only the calculations" in prompt for prompt in prompts) == 2


def test_a_way_is_judged_with_its_format_forgiven(model_folder, monkeypatch):
    def unmarked(prompt, number):
        return f"It is {number}" if "single sentence" in prompt else untrained(prompt, number)

    replying(monkeypatch, unmarked)
    train(model_folder)
    control = survey()["within_budget"][0]
    assert (control["way"]["name"], control["accuracy"], control["forgiven_accuracy"]) == ("for one sentence", 0, 1)


def test_thinking_is_switched_off_where_the_template_allows(monkeypatch):
    replying(
        monkeypatch, lambda prompt, number: untrained(prompt, number) if "<think></think>" in prompt else RAMBLE * 9
    )
    train(tiny.save("model", template=tiny.CHATML))
    ways = {finding["way"]["name"]: finding["way"]["template_args"] for finding in survey()["within_budget"]}
    assert len(ways) == 5 and ways.pop("as usual") == survey()["unlimited"]["way"]["template_args"] == {}
    assert all(arguments == {"enable_thinking": False} for arguments in ways.values())
    merged = afcurl.export("run", format="merged", out="merged")
    assert "{% set enable_thinking = false %}" in (merged / "chat_template.jinja").read_text()
    assert json.loads((merged / "generation_config.json").read_text())["max_new_tokens"] == BUDGET


def test_a_prompt_of_the_users_is_kept_and_that_is_said(model_folder, monkeypatch, caplog):
    replying(monkeypatch)
    caplog.set_level(logging.INFO)
    train(model_folder, progress=Progress(), **{"prompt.system": "In a few short steps, {marker}."})
    assert system_of() == "In a few short steps, {marker}." and len(survey()["within_budget"]) == 1
    assert "no terser prompt was tried" in caplog.text


def test_after_init_the_adapter_is_what_is_surveyed_and_what_writes(model_folder, monkeypatch):
    replying(monkeypatch)
    train(model_folder, "first")
    train(model_folder, budget=30, data=questions("b.csv", range(300, 330)), init="first")
    (control,) = survey()["within_budget"]
    assert control["accuracy"] == 1 > survey("first")["within_budget"][0]["accuracy"]
    assert {line["draw"] for line in lines("run/teacher.jsonl")} == {0}


def test_without_validation_the_survey_asks_training_rows(model_folder, monkeypatch):
    replying(monkeypatch)
    assert train(model_folder, **{"validation.every": 0}).after is None
    assert survey()["within_budget"][0]["problems"] == 8
    assert "Untrained, as usual" in afcurl.report("run", out="report.html").read_text()


def test_a_shorter_budget_in_the_same_folder_is_surveyed_anew(model_folder, monkeypatch):
    class Stopping(Progress):
        def begin(self, label, total, done=0):
            if "solves rows" in label:
                raise KeyboardInterrupt

    replying(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        train(model_folder, budget=190, progress=Stopping())
    assert survey()["within_budget"][0]["way"]["name"] == "as usual"
    train(model_folder)
    assert survey()["within_budget"][0]["way"]["name"] == "for the calculations alone"
