"""The choices that benchmarks/finishing.py makes, and the report of its results."""

import importlib
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from places import ROOT


@pytest.fixture
def finishing(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("finishing")


def test_the_schedule_keeps_the_papers_completions_and_proportions(finishing):
    settings = finishing.in_batches(600)
    assert settings["steps"] * settings["batch_size"] == 600
    assert (settings["curriculum.phase1_steps"], settings["curriculum.ramp_steps"]) == (12, 13)


def test_a_quarter_of_the_replies_finish_within_the_limit(finishing):
    finished_lengths = [8 * n for n in range(1, 90)]
    assert finishing.choose_limit(finished_lengths, replies=100) == 200


def test_the_report_names_only_the_differences_that_exceed_the_seeds_spread(finishing):
    Path("figures").mkdir()
    for arm, accuracies in {
        "plain": (0.20, 0.22, 0.24),
        "answer-only": (0.21, 0.23, 0.25),
        "full": (0.40, 0.42, 0.44),
    }.items():
        for seed, accuracy in enumerate(accuracies):
            scores = {
                "problems": 500,
                "accuracy": accuracy,
                "boxed_rate": 0.9,
                "mean_tokens": 150,
                "mean_think_chars": 9,
                "after_thought": 0.5,
            }
            result = {
                "scores": scores,
                "settings": finishing.in_batches(600),
                "curves": {"accuracy": [accuracy] * 75, "boxed_rate": [step / 75 for step in range(75)]},
            }
            Path(f"figures/{arm}-0.0002-{seed}-test.json").write_text(json.dumps(result))
    text = finishing.report(Path("figures"), Path("finishing.svg"))
    assert "| full | 42.0 (37.8 to 46.4) | 40.0, 42.0, 44.0 | 90 | 50 | 150 | 9 | 75, 80, 825 |" in text
    assert "In accuracy, beyond the seeds' spread: plain < full; answer-only < full." in text
    assert "In marked, beyond the seeds' spread: none." in text
    curves = ElementTree.parse("finishing.svg").iterfind(".//{*}g/{*}polyline")
    assert [len(line.get("points").split()) for line in curves] == [75] * 6
