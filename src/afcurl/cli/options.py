"""The options that commands share, and the text of those that need parsing."""

from pathlib import Path
from typing import Annotated, Any

import typer

from afcurl.core.config import load_config, parse_setting
from afcurl.core.config.listing import listed
from afcurl.core.errors import AfcurlError

DATA = "A file, a benchmark (math500, gsm8k:train), a hub id or a built-in task (sensors, commands)."
RECIPE = "paper, default, demo, or a TOML file."
_RECIPES = {name: {one.key: one for one in listed(load_config(name))} for name in ("default", "paper")}


def _from_recipe(key: str, help: str = "") -> Any:
    """An option that overrides a setting, whose default is therefore the recipe's."""
    usual, papers = (settings[key] for settings in _RECIPES.values())
    values = usual.as_typed if usual == papers else f"{usual.as_typed} in default, {papers.as_typed} in paper"
    return typer.Option(help=help or usual.meaning, show_default=f"the recipe's: {values}")


Model = Annotated[str | None, _from_recipe("model")]
TrainingData = Annotated[list[str] | None, _from_recipe("data", f"{DATA} Repeats.")]
Steps = Annotated[
    int | None, _from_recipe("steps", "Optimiser steps of both stages. default suits them to labels or solutions.")
]
BatchSize = Annotated[int | None, _from_recipe("batch_size")]
TrainingCap = Annotated[int | None, _from_recipe("sampling.max_new_tokens")]
SaveEvery = Annotated[int | None, _from_recipe("save_every", "Steps between checkpoints.")]
Seed = Annotated[int | None, _from_recipe("seed")]

Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any of `afcurl settings`. Repeats.")
]
Json = Annotated[bool, typer.Option("--json", help="Write JSON Lines to standard output, and nothing else.")]
Recipe = Annotated[str, typer.Option(help=f"Take the settings from {RECIPE}")]
RecipeArgument = Annotated[str, typer.Argument(help=RECIPE)]
Dev = Annotated[str | None, typer.Option(help="Problems for validation.", show_default="held out of --data")]
Target = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="The column of a table to predict from its other columns.")
]
Budget = Annotated[
    int | None,
    typer.Option(
        metavar="TOKENS", help="Make the model right within so many tokens.", show_default="picked for answers alone"
    ),
]
Teacher = Annotated[
    str | None,
    typer.Option(metavar="MODEL_OR_ADDRESS", help="A larger model that writes worked solutions.", show_default="none"),
]
Init = Annotated[
    str | None, typer.Option(metavar="RUN_OR_ADAPTER", help="Start from this adapter.", show_default="the base")
]
K = Annotated[int, typer.Option(help="Completions for each problem.")]
Limit = Annotated[int | None, typer.Option(help="Measure on the first N problems.", show_default="all")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
Checkpoint = Annotated[str, typer.Option(help="Of a run: last, best, a step, or auto for the one that it ships.")]
MaxNewTokens = Annotated[
    int | None, typer.Option(help="The longest completion.", show_default="the run's, or the recipe's")
]


def one_target(targets: list[str] | None) -> str | None:
    """A second --target would otherwise win, and the first would go into the question."""
    if targets and len(set(targets)) > 1:
        raise AfcurlError(
            f"--target is given {len(targets)} times, and a run predicts one column. Train a run for each, and leave "
            "the others out with --set columns.drop=NAME."
        )
    return targets[0] if targets else None


def parsed_settings(settings: list[str] | None) -> dict[str, Any]:
    return dict(map(parse_setting, settings or []))


def parsed_arms(texts: list[str]) -> dict[str, dict[str, Any]]:
    arms: dict[str, dict[str, Any]] = {}
    for text in texts:
        name, _, setting = text.partition(":")
        if "=" not in setting:
            raise AfcurlError(f"--arm takes NAME:KEY=VALUE, such as fast:optimizer.lr=1e-3, but was given '{text}'.")
        arms.setdefault(name.strip(), {}).update(parsed_settings([setting]))
    return arms
