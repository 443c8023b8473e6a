"""What a run with a budget ships, and how that is judged."""

from pathlib import Path

import pytest
from budgeted import replying, train, without_thinking, worked
from pretend import questions

import afcurl


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    return without_thinking(tmp_path_factory.mktemp("model"))


def test_if_nothing_beats_the_control_the_base_ships_with_its_prompt(model_folder, monkeypatch, caplog):
    def unmarked(prompt, number):
        return f"{number - 1} + 1 = {number}" if "single sentence" in prompt else "\\boxed{1}"

    replying(monkeypatch, unmarked, trained=lambda _, number: worked(number if number % 2 else 2))
    result = train(model_folder)
    assert result.before["accuracy"] == 0 < result.after["accuracy"] < 1
    assert result.adapter == Path("run/checkpoints/step-0")
    card = (afcurl.export("run", out="shipped") / "README.md").read_text()
    assert "No step of run beat its control" in caplog.text
    assert "This is the untrained model" in card and "Show the calculation in a single sentence" in card


def test_a_shipped_control_is_not_judged_against_itself_and_predicts_as_it_was_read(model_folder, monkeypatch):
    replying(monkeypatch, lambda _, number: f"{number - 1} + 1 = {number}", trained=lambda *_: worked(2))
    on_dev = train(model_folder).verdict
    test = questions("test.csv", range(200, 230))
    (result,) = afcurl.evaluate("run", test, progress=False)
    for text in (repr(on_dev), result["conclusion"]["text"]):
        assert text.startswith("No gain from training: this is the untrained model.")
        assert "With its format forgiven, it gets 100.0%." in text
        assert "differs" not in text and "less accurate" not in text
    rows = afcurl.predict("run", test, progress=False)
    assert [row["prediction"] for row in rows] == [str(row["answer"]) for row in rows]


def test_the_verdict_names_the_control_and_compares_with_no_limit(model_folder, monkeypatch):
    replying(monkeypatch)
    train(model_folder)
    (result,) = results = afcurl.evaluate("run", questions("test.csv", range(200, 300)), progress=False)
    assert (result["accuracy"], result["control"], result["control_asked"]) == (1, 0.5, "for the calculations alone")
    unlimited = result["unlimited"]
    assert (unlimited["problems"], unlimited["accuracy"], unlimited["lead"]) == (100, 1, 0)
    share = result["mean_tokens"] / unlimited["mean_tokens"]
    verdict = f"It is as accurate as the untrained model with no limit, in {share:.0%} of the tokens."
    assert share < 0.5 and verdict in repr(results)
    page = afcurl.report("run", out="report.html").read_text()
    assert verdict in page and "Untrained, for the answer alone" in page and "The control" in page
    assert verdict in (afcurl.export("run", out="shipped") / "README.md").read_text()


def test_too_few_problems_never_show_that_a_run_is_as_accurate(model_folder, monkeypatch):
    replying(monkeypatch)
    train(model_folder)
    results = afcurl.evaluate("run", questions("test.csv", range(200, 212)), progress=False)
    assert results[0]["unlimited"]["lead"] == 0 and "as accurate" not in repr(results)
