"""How much a run with a budget teaches, and in what words."""

import pytest
import tiny

from afcurl.core.config import load_config
from afcurl.core.types import Problem
from afcurl.tasks.task import judge_for
from afcurl.trainer.budget import for_size_of_model, within_budget

BUDGET = 60
SHORT = Problem("How many?", "12", solution="Add the pens: 5 + 7 = 12")
WORDY = Problem("How many?", "12", solution="First, calculate the total number of pens: 5 pens + 7 pens = 12 pens")
RAMBLING = Problem("How many?", "12", solution="Let me think. " * 20 + "5 + 7 = 12")


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"))


def fitted(model_folder, lessons, settings):
    config = load_config("default", {"model": model_folder, "budget.tokens": BUDGET, "teach.enabled": True, **settings})
    return [lesson.solution for lesson in within_budget(lessons, config, judge_for(None, config.for_judge))]


@pytest.mark.parametrize(
    ("parameters", "settings", "rows", "steps"),
    [(10**9, {}, 1200, 100), (1, {}, 400, 50), (1, {"teacher.rows": 20, "steps": 7}, 20, 7)],
)
def test_a_large_model_teaches_itself_on_less_unless_told(model_folder, monkeypatch, parameters, settings, rows, steps):
    monkeypatch.setattr("afcurl.trainer.budget._LARGE_MODEL", parameters)
    config = load_config("default", {"model": model_folder, "budget.tokens": BUDGET, **settings})
    config = for_size_of_model(config, settings)
    assert (config.teacher.rows, config.steps) == (rows, steps)


@pytest.mark.parametrize(
    ("solution", "taught"),
    [
        ("Add them: 5 + 7 = 12 pens.\n\nShe has 12 pens.", "Add them: 5 + 7 = 12 pens."),
        ("5 + 7 = 12. So she has $12.", "5 + 7 = 12."),
        ("5 + 6 = 11.\nOne more makes 12.", "5 + 6 = 11.\nOne more makes 12."),
        ("A dozen is 12.\nShe has 12.", "A dozen is 12.\nShe has 12."),
        ("\\[\n5 + 7 = 12\n\\]", "\\[\n5 + 7 = 12\n\\]"),
    ],
)
def test_closing_words_that_only_repeat_the_result_are_not_taught(model_folder, solution, taught):
    assert fitted(model_folder, [Problem("How many?", "12", solution=solution)], {"budget.tokens": 200}) == [taught]


def test_a_models_own_solutions_all_go_into_shorthand_if_many_overrun(model_folder):
    taught = fitted(model_folder, [SHORT, WORDY, RAMBLING], {})
    assert taught == ["Add pens: 5+7=12", "Total pens: 5 pens+7 pens=12 pens", "5 + 7 = 12"]


def test_they_keep_their_words_if_few_overrun(model_folder):
    assert fitted(model_folder, [*[SHORT] * 30, WORDY], {}) == [*[SHORT.solution] * 30, "5 + 7 = 12"]


@pytest.mark.parametrize("source", [{"budget.tries": 0}, {"teacher.model": "a/teacher"}])
def test_a_files_or_a_teachers_solutions_keep_their_words(model_folder, source):
    assert fitted(model_folder, [SHORT, WORDY], source) == [SHORT.solution, "5 + 7 = 12"]
