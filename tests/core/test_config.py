import re
from pathlib import Path

import pytest

from afcurl.core.config import Config, load_config, parse_setting, with_options
from afcurl.core.config.loading import flatten
from afcurl.core.errors import AfcurlError


def test_the_paper_recipe_is_the_schemas_defaults_and_has_no_addition_of_ours():
    paper = load_config("paper")
    assert paper == Config()
    assert (paper.guide.steps, paper.reward.strict, paper.baseline.by_label) == (0, False, False)
    assert all(load_config(name).guide.steps and load_config(name).reward.strict for name in ("default", "demo"))


def test_a_file_changes_only_what_it_names():
    Path("mine.toml").write_text("\ufeffSteps = 7\r\n[Curriculum]\r\nend = { length = 0.4 }\r\n", encoding="utf-8")
    assert load_config("mine.toml") == load_config("default", {"steps": 7, "curriculum.end.length": 0.4})
    Path("mine.toml").write_text('extends = "paper"\nsteps = 7\n')
    assert load_config("mine.toml", {"seed": 1}) == load_config("paper", {"steps": 7, "seed": 1})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("runtime.dtype=float32", "float32"),
        ("optimizer.lr = 1e-4", 1e-4),
        ("optimizer.betas=[0.5, 0.99]", (0.5, 0.99)),
        ("focus.enabled=false", False),
        ("prompt.system=Say x=1 in \\boxed{}", "Say x=1 in \\boxed{}"),
        ("prompt.system=", ""),
        ("columns.answer=1.50", "1.50"),
        ("columns.prompt={Body} {Question}", "{Body} {Question}"),
        ("grader.choices=[go, stop]", ("go", "stop")),
        ("grader.choices=[0, 1]", ("0", "1")),
        ("prompt.template_args.enable_thinking=false", False),
    ],
)
def test_set_takes_toml_or_a_bare_word(text, value):
    key, parsed = parse_setting(text)
    assert flatten(load_config("paper", {key: parsed}).model_dump())[key] == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("optimiser.lr=1", "no setting 'optimiser.lr'. Did you mean 'optimizer.lr'?"),
        ("temperature=1", "Did you mean 'sampling.temperature'?"),
        ("step=1", "Did you mean 'steps'?"),
        ("lora=1", "It is a table, whose keys are lora.rank"),
        ("steps=0", "steps cannot be 0"),
        ("steps=true", "steps cannot be True"),
        ("steps=1.5", "steps cannot be 1.5"),
        ("sampling.top_p=1.1", "sampling.top_p cannot be 1.1"),
        ("optimizer.lr=nan", "optimizer.lr cannot be nan"),
        ("optimizer.betas=[0.9, 1]", "optimizer.betas cannot be 1"),
        ("runtime.dtype=fp32", "'float32'"),
        ("runtime.device=gpu", "cuda"),
        ("region.kind=regex", "needs region.pattern"),
        ("grader.kind=function", "needs grader.function"),
        ('prompt.system="In \\boxed{}"', "use single quotes"),
        ("steps", "KEY=VALUE"),
    ],
)
def test_an_unknown_key_or_an_impossible_value_is_refused_by_name(text, message):
    with pytest.raises(AfcurlError, match=re.escape(message)):
        load_config("paper", dict([parse_setting(text)]))


def test_an_option_wins_over_a_setting_however_that_is_written():
    settings = {"Sampling": {"max_new_tokens": 9}, "steps": 5, "seed": 3}
    given = with_options(settings, model=Path("m"), data=Path("a.csv"), max_new_tokens=7, seed=0, steps=None)
    assert given == {"sampling.max_new_tokens": 7, "steps": 5, "seed": 0, "model": "m", "data": ["a.csv"]}


def test_an_empty_recipe_is_refused():
    Path("empty.toml").write_text("# nothing\n")
    with pytest.raises(AfcurlError, match="holds no settings"):
        load_config("empty.toml")


@pytest.mark.parametrize(
    "text",
    ["data = " + "[" * 5000, "a." * 3000 + "b = 1", "data = " + "[" * 300 + "]" * 300, "seed = " + "9" * 5000],
    ids=["open", "dotted", "closed", "long"],
)
def test_a_recipe_or_a_setting_that_is_absurdly_deep_or_long_is_refused(text, cli):
    Path("a.toml").write_text(text)
    assert cli("settings", "a.toml", code=2).stderr.startswith("Error")
    assert cli("settings", "--set", "steps=" + text.partition("= ")[2] + "]", code=2).stderr.startswith("Error")


@pytest.mark.parametrize(
    "command", ["settings X", "grade X", "report X", "ask X Q", "eval X --data sensors", "train --out X"]
)
def test_a_name_that_is_too_long_is_refused(command, cli):
    assert "too long" in cli(*command.replace("X", "x" * 300).split(), code=2).stderr
