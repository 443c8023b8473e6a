"""`--help` and `afcurl settings`."""

import re
import shlex

import pytest
import typer.main

from afcurl.cli import app
from afcurl.core.config import load_config, parse_setting
from afcurl.core.config.listing import Setting

COMMANDS = typer.main.get_command(app).commands


def test_the_list_of_commands_cuts_no_summary_short(cli):
    shown = " ".join(cli("--help").stdout.split()).replace("- ", "-")
    assert all(command.help.partition("\n")[0] in shown for command in COMMANDS.values())


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_the_defaults_and_an_example_that_parses(cli, name):
    shown = cli(name, "--help").stdout
    program, command, *arguments = shlex.split(shown.splitlines()[-1])
    assert (program, command) == ("afcurl", name) and COMMANDS[name].make_context(name, arguments).params
    entries = [" ".join(entry.split()) for entry in re.split(r"\n  (?=--)", shown)[1:]]
    without = {entry.split()[0] for entry in entries if not re.search(r"\[(default: |required)", entry)}
    assert without <= {
        "--set",
        "--json",
        "--help",
        "--arm",
        "--shape",
        "--target",
        "--public",
    }  # each of which is off until it is given


def test_help_takes_a_recipes_defaults_from_the_recipes(cli):
    expected = f"{load_config('default').steps} in default, {load_config('paper').steps} in paper"
    assert expected in " ".join(cli("train", "--help").stdout.split())


@pytest.mark.parametrize("recipe", ["default", "paper", "demo"])
def test_each_value_is_shown_as_set_takes_it(cli, recipe):
    changed = ["--set", "prompt.template_args.enable_thinking=false", "--set", "seed=7"]
    settings = [Setting(**record) for record in cli("settings", recipe, *changed, "--json").records]
    typed = dict(parse_setting(f"{one.key}={one.as_typed}") for one in settings)
    assert load_config("paper", typed) == load_config(recipe, dict(map(parse_setting, changed[1::2])))


def test_settings_are_a_table_and_a_mistake_is_named(cli):
    assert re.search(r"optimizer\.lr +2e-05 +AdamW's learning rate", cli("settings", "paper").stdout)
    assert "Did you mean 'paper'?" in cli("settings", "papr", code=2).stderr
