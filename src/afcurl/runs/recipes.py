"""What a command was told: a recipe, and the settings that the user typed over it."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from afcurl.core.config import Config, load_config, override
from afcurl.core.config.loading import flatten, recipe_names, recipe_tables
from afcurl.runs.folder import RunFolder
from afcurl.tasks.task import Task

# These ask for a value to be worked out, so they agree with whatever a run has stored.
_AUTOMATIC = (("teach.what", "auto"), ("prompt.max_tokens", 0))


@dataclass(frozen=True)
class Recipe:
    config: Config
    typed: Mapping[str, Any]  # in options, in --set, or in the user's own file
    fixed: frozenset[str]  # the keys that no kind of task may change: those typed, and those of a special recipe
    name: str = ""  # of a built-in recipe
    task: Task | None = None  # where the file is a run's config.toml

    def over(self, stored: Config) -> Config:
        """Return the settings of a run that is resumed."""
        typed = {key: value for key, value in self.typed.items() if (key, value) not in _AUTOMATIC}
        if "steps" in typed and stored.validation.patience:  # Whoever names a number of steps wants them all.
            typed.setdefault("validation.patience", 0)
        return override(stored, typed)


def read_recipe(source: str | PathLike[str], settings: Mapping[str, Any]) -> Recipe:
    name, typed = fspath(source), flatten(settings)
    if Path(name).name == "config.toml" and (run := RunFolder(Path(name).parent)).exists:
        stored = run.config()  # Its paths follow the folder if that was moved.
        typed = flatten(stored.model_dump()) | typed
        return Recipe(override(stored, settings), typed, frozenset(typed), run.recipe(), run.task())
    tables, is_built_in = recipe_tables(name), name in recipe_names()
    special = (table for own, table in tables.items() if own not in ("default", "paper"))
    fixed = frozenset(typed).union(*special)
    if not is_built_in:
        typed = tables[name] | typed
    return Recipe(load_config(name, settings), typed, fixed, name if is_built_in else "")
