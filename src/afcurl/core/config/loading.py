"""From a recipe or a TOML file, and overrides, to a Config."""

import json
import reprlib
import tomllib
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.resources import files
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from afcurl.core.config.schema import Config
from afcurl.core.config.values import term_name
from afcurl.core.errors import AfcurlError, did_you_mean
from afcurl.core.files import Names, as_names, read_text

_RECIPES = files("afcurl.core.config") / "recipes"
_FREE_TABLE = "prompt.template_args."  # its keys belong to the model's template
_OPTION_KEYS = {
    "max_new_tokens": "sampling.max_new_tokens",
    "target": "columns.target",
    "layers": "size.layers",
    "max_mb": "size.max_mb",
    "teacher": "teacher.model",
    "budget": "budget.tokens",
}
_LISTS_OF_WORDS = (  # which need no brackets
    *("columns.use", "columns.drop", "columns.keep", "columns.names", "grader.choices"),
    *("lora.targets", "reward.function", "reward.weights"),
)
_MAX_BYTES, _MAX_DEPTH = 1_000_000, 8


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        key = f"{prefix}{name}"
        if key.count(".") > _MAX_DEPTH:
            raise AfcurlError(f"The setting '{key:.60}' is nested too deeply.")
        if not key.lower().startswith(_FREE_TABLE):
            key = key.strip().lower().replace("-", "_")
        if key == "grader.json_schema" and isinstance(value, Mapping | PathLike):
            value = fspath(value) if isinstance(value, PathLike) else json.dumps(value, default=str)
        for own, leaf in (flatten(value, key + ".") if isinstance(value, Mapping) else {key: value}).items():
            if own in flat:
                raise AfcurlError(f"The setting '{own}' is given twice. Keep one.")
            flat[own] = leaf
    return flat


_DEFAULTS = flatten(Config().model_dump())


def load_config(source: str | PathLike[str] = "default", settings: Mapping[str, Any] | None = None) -> Config:
    """`source` is a recipe's name or a TOML file. `settings` holds dotted keys, which win."""
    return _validate(dict(ChainMap(_checked(settings or {}), *recipe_tables(fspath(source)).values())))


def override(config: Config, settings: Mapping[str, Any]) -> Config:
    old, new = flatten(config.model_dump()), _checked(settings)
    functions = new.get("reward.function", config.reward.function)
    if isinstance(functions, str | list | tuple) and _terms(functions) != _terms(config.reward.function):
        old["reward.weights"] = ()  # which were those of other functions
    return _validate(old | new)


def _terms(functions: str | Iterable[Any]) -> list[str]:
    return [term_name(str(name)) for name in ([functions] if isinstance(functions, str) else functions)]


def with_defaults(config: Config, defaults: Mapping[str, Any], typed: Collection[str]) -> Config:
    """Apply the defaults whose keys the user has not typed."""
    return override(config, {key: value for key, value in defaults.items() if key not in typed})


def override_for_use(config: Config, settings: Mapping[str, Any], k: int = 1) -> Config:
    """Outside training. Whoever sets how tokens are drawn wants them drawn."""
    draws = flatten(settings).keys() & {"sampling.temperature", "sampling.top_p"}
    return override(config, ({"sampling.greedy": False} if draws else {}) | flatten(settings)).in_use(k)


def with_options(settings: Mapping[str, Any] | None, **options: Names | float | None) -> dict[str, Any]:
    """A verb's `settings`, and over them the options that were given, each under its setting's key."""
    merged = flatten(settings or {})
    for name, value in options.items():
        if name in ("data", "test") and isinstance(value, str | PathLike | Iterable):
            merged[name] = as_names(value)
        elif value is not None:
            merged[_OPTION_KEYS.get(name, name)] = fspath(value) if isinstance(value, PathLike) else value
    return merged


def parse_setting(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is TOML or a bare word."""
    key, equals, raw = (part.strip() for part in text.partition("="))
    if not equals:
        raise AfcurlError(f"--set takes KEY=VALUE, such as optimizer.lr=1e-4, but was given '{text}'.")
    with suppress(ValueError, RecursionError):
        value = tomllib.loads(f"value = {raw}")["value"]
        if isinstance(value, str) or not isinstance(_DEFAULTS.get(key), str):
            return key, value
    if isinstance(_DEFAULTS.get(key), tuple) and raw.startswith("[") and raw.endswith("]"):
        return key, [word.strip() for word in raw[1:-1].split(",")]  # a shell took the quotes
    if key in _LISTS_OF_WORDS:
        return key, [word.strip() for word in raw.split(",")]
    return key, raw


def recipe_names() -> list[str]:
    return sorted(entry.name.removesuffix(".toml") for entry in _RECIPES.iterdir() if entry.name.endswith(".toml"))


def recipe_tables(source: str) -> dict[str, dict[str, Any]]:
    """Return the settings of `source`, and then those of each recipe that it extends, by name."""
    names = recipe_names()
    is_recipe = source in names
    if not is_recipe and not Path(source).is_file():
        raise AfcurlError(
            f"'{source}' is neither a file nor a recipe ({', '.join(names)}).{did_you_mean(source, names)}"
        )
    if not is_recipe and Path(source).stat().st_size > _MAX_BYTES:
        raise AfcurlError(f"{source} is over 1 MB, too large for a recipe. Name data with --data.")
    text = (_RECIPES / f"{source}.toml").read_text(encoding="utf-8") if is_recipe else read_text(Path(source))
    try:
        table = flatten(tomllib.loads(text))
    except ValueError as error:
        raise AfcurlError(f"{source} cannot be read as TOML: {error}") from error
    except RecursionError as error:
        raise AfcurlError(f"{source} is nested too deeply to be a recipe.") from error
    if not table:
        raise AfcurlError(f"{source} holds no settings. To train without any, name the recipe 'default'.")
    parent = table.pop("extends", None if is_recipe else "default")
    if parent is None:
        return {source: _checked(table)}
    if (parent := str(parent).strip().lower()) not in recipe_names():
        raise AfcurlError(f"{source} extends '{parent}', but the recipes are {', '.join(recipe_names())}.")
    return {source: _checked(table), **recipe_tables(parent)}


def _checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat = flatten(settings)
    for key in flat:
        if key not in _DEFAULTS and not key.startswith(_FREE_TABLE):
            raise AfcurlError(f"There is no setting '{key}'.{_nearest(key)}")
    return flat


def _nearest(key: str) -> str:
    if inside := [known for known in _DEFAULTS if known.startswith(key + ".")]:
        return f" It is a table, whose keys are {', '.join(inside)}."
    leaf = key.rpartition(".")[2]
    if leaf in ("lr", "learning_rate") and not key.startswith("teach"):
        return " Did you mean 'optimizer.lr'?"
    leaf = {"r": "rank", "target_modules": "targets"}.get(leaf, leaf)
    same_leaf = [known for known in _DEFAULTS if known.rpartition(".")[2] == leaf]
    if len(same_leaf) == 1:
        return f" Did you mean '{same_leaf[0]}'?"
    return did_you_mean(key, same_leaf or _DEFAULTS) or " `afcurl settings` lists them all."


def _validate(flat: Mapping[str, Any]) -> Config:
    nested: dict[str, Any] = {}
    for key, value in (_DEFAULTS | dict(flat)).items():
        *tables, leaf = key.split(".")
        table = nested
        for name in tables:
            table = table.setdefault(name, {})
        table[leaf] = value
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        raise AfcurlError(next(_complaints(error))) from error


def _complaints(error: ValidationError) -> Iterator[str]:
    for fault in error.errors():
        key = ".".join(part for part in fault["loc"][:3] if isinstance(part, str))
        why = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        value = "" if isinstance(fault["input"], dict) else f" cannot be {reprlib.repr(fault['input'])}"
        yield f"The setting {key}{value}: {why}."
