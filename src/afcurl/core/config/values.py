"""The kinds of value that a setting may hold, and how each is checked."""

import json
import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from afcurl.core.files import read_text


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _as_typed(text: str) -> str:
    if re.search("[\b\f]", text):
        raise ValueError(r"between double quotes TOML reads \b and \f as control characters, so use single quotes")
    return text


def known_encoding(name: str) -> str:
    try:
        "a".encode(name.strip() or "utf-8")
    except (LookupError, ValueError):
        raise ValueError("it must be an encoding, such as cp1252, cp1251, gbk or shift_jis") from None
    return name.strip()


def as_day(value: Any) -> str:
    try:
        return date.fromisoformat(str(value).strip()).isoformat()
    except ValueError:
        raise ValueError("it must be a day such as 2025-01-31") from None


def as_json_schema(given: str) -> str:
    """A file's is read into the setting, so that a run keeps it."""
    if not (text := given.strip()):
        return ""
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    try:
        schema = json.loads(text if text.startswith("{") else read_text(Path(text)))
        validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"it is not a JSON Schema, as {error.message:.200}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"it must be a JSON object ({error})") from None
    return json.dumps(schema, ensure_ascii=False)


def is_python_object(name: str) -> bool:
    """Settings are text, so rows and functions from Python stand in them as names such as <data>."""
    return name.startswith("<") and name.endswith(">")


def term_name(function: str) -> str:
    """Return the name of a reward function, which the settings hold as <NAME> or FILE.py:NAME."""
    return function[1:-1] if is_python_object(function) else function.rpartition(":")[2]


def known_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise ValueError("it must be auto, cpu, mps, cuda or cuda:N")
    return name


FOLDED = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Real = Annotated[float, BeforeValidator(_not_a_switch)]
Positive = Annotated[Whole, Field(ge=1)]
Count = Annotated[Whole, Field(ge=0)]
Weight = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]
BelowOne = Annotated[Real, Field(ge=0, lt=1)]
Text = Annotated[str, AfterValidator(_as_typed)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Reals = Annotated[tuple[Real, ...], BeforeValidator(lambda value: [value] if isinstance(value, int | float) else value)]
