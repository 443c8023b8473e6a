"""Runs that are measured together are each asked as they ship, and graded alike."""

from pathlib import Path

import pytest
import tiny
from pretend import SETTINGS, boxed, questions, reply_to_prompts, unboxed

import afcurl


@pytest.fixture
def train(model_folder):
    questions("test.csv", range(1001, 1041))
    questions("train.csv", range(100, 140))

    def run(out, data="train.csv", **settings):
        settings = SETTINGS | {"validation.problems": 4} | settings
        return afcurl.train(model=model_folder, data=data, out=out, steps=1, batch_size=16, settings=settings)

    return run


@pytest.fixture
def brief_and_long(train, monkeypatch):
    """The run `long` is right only under its own prompt, and needs more tokens than `brief` allows."""

    def trained(prompt, number):
        return "1 + 1 = 2. " * 6 + f"\\boxed{{{number}}}" if "Go on." in prompt else boxed(number)

    reply_to_prompts(monkeypatch, lambda _, number: unboxed(number), trained)
    train("brief", **{"prompt.system": "Stop.", "sampling.max_new_tokens": 24})
    train("long", **{"prompt.system": "Go on.", "sampling.max_new_tokens": 128})


def test_each_run_has_its_own_prompt_and_token_limit(brief_and_long):
    (alone,) = afcurl.evaluate("long", "test.csv")
    brief, long = afcurl.evaluate(["brief", "long"], "test.csv")
    assert (brief["accuracy"], long["accuracy"]) == (0.9, 1)
    assert long["completions"] == alone["completions"] and long["departures"] == ""
    assert long["against_first"]["difference"]["value"] == pytest.approx(0.1)


def test_the_tables_keep_the_token_limits_and_the_two_controls_apart(brief_and_long, cli):
    shown = cli("eval", "brief", "long", "--data", "test.csv").stdout
    assert "Token limit" in shown
    written = Path("brief/eval/results.md").read_text()
    assert written.count("## Accuracy within a budget of tokens") == 2
    assert "(asked as long) | test.csv" in written


def test_a_recipe_or_a_setting_applies_to_every_run(brief_and_long):
    _, as_brief = afcurl.evaluate(["brief", "long"], "test.csv", recipe="brief/config.toml")
    assert (as_brief["accuracy"], as_brief["max_new_tokens"]) == (0.9, 24)
    _, cut_off = afcurl.evaluate(["brief", "long"], "test.csv", max_new_tokens=24)
    assert cut_off["accuracy"] == 0


def test_a_model_that_is_no_run_is_asked_as_the_first_run(brief_and_long, model_folder):
    results = afcurl.evaluate([model_folder, "long", "brief"], "test.csv", base=False)
    assert [result["max_new_tokens"] for result in results] == [128, 128, 24]


def test_each_run_reads_a_table_by_its_own_columns_and_the_rows_are_still_paired(train, monkeypatch):
    rows = "".join(f"Say {number}.,hint {number % 7},{number}\n" for number in range(100, 140))
    Path("table.csv").write_text("order,extra,value\n" + rows)

    def trained(prompt, number):
        return boxed(number if "hint" in prompt else number + number % 2)

    requests = reply_to_prompts(monkeypatch, lambda _, number: unboxed(number), trained)
    columns = {"columns.target": "value", "columns.keep": ["order"], "grader.kind": "math"}
    train("without", "table.csv", **columns, **{"columns.drop": ["extra"]})
    train("with", "table.csv", **columns)
    requests.clear()
    _, second = afcurl.evaluate(["without", "with"], "table.csv", base=False)
    assert sum("hint" in tiny.tokenizer().decode(request.prompt) for request in requests) == 40
    assert second["against_first"]["problems"] == 40
    assert second["against_first"]["difference"]["value"] == 0.5
