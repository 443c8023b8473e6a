"""The calls that may answer one request, as a grammar in llguidance's Lark."""

import json
from collections.abc import Mapping
from typing import Any

from afcurl.grading.calls import NO_CALL_IN_WORDS, compact
from afcurl.tasks.calls.copying import Way, pieces_of
from afcurl.tasks.calls.schemas import Schema
from afcurl.tasks.kind import Marks

_BITS = 64  # in the parameter of a rule
_COMPACT = {"whitespace_flexible": False, "lenient": True}
_ANNOTATIONS = {"description", "title", "default", "examples", "nullable"}


def call_grammar(
    request: str,
    functions: Mapping[str, Schema],
    copied: Mapping[str, Mapping[str, Way]],
    marks: Marks,
    *,
    several: bool,
    may_decline: bool,
) -> str:
    copied = copied if request.strip() else {}
    calls = 'call ("," call)*' if several else "call"
    declining = f" | {_text(NO_CALL_IN_WORDS)}" if may_decline else ""
    rules = [
        f"start: {marks.lead} ({marks.opening} {calls} {marks.closing}{declining})",
        "call: " + " | ".join(f"call{number}" for number in range(len(functions))),
    ]
    for number, (name, schema) in enumerate(functions.items()):
        opening = _text(f'{{"name":{compact(name)},"arguments":')
        rules.append(f'call{number}: {opening} arguments{number} "}}"')
        rules += _arguments(f"arguments{number}", schema, copied.get(name, {}))
    for way in sorted({way for name in functions for way in copied.get(name, {}).values()}):
        chunks = [compact(piece)[1:-1] for piece in pieces_of(request, way)]
        rules.append(f"{_span(way)}_TEXT: %regex {json.dumps({'substring_chunks': chunks})}")
        rules.append(rf'{_span(way)}: "\"" ({_span(way)}_TEXT & /[^ ](.*[^ ])?/) "\""')
    return "\n".join(rules)


def takes_any_order(schema: Schema) -> bool:
    """Otherwise the arguments come in the schema's order."""
    return not schema.get("additionalProperties") and len(schema.get("properties", ())) <= _BITS


def _arguments(rule: str, schema: Schema, ways: Mapping[str, Way]) -> list[str]:
    """Each argument comes at most once. The rule's parameter has a bit for each that has been written."""
    if not takes_any_order(schema):
        return [f"{rule}: {_json(schema, schema)}"]
    if not (properties := schema["properties"]):
        return [f'{rule}: "{{}}"']
    # A schema lists its required arguments first.
    required = sum(key in properties for key in set(schema.get("required", ())))
    rules, first = [], [] if required else ['"}"']
    rest = [f'"}}" %if is_ones([0:{required}])' if required else '"}"']
    for bit, (key, own) in enumerate(properties.items()):
        member = f"{rule}_member{bit}"
        rules.append(f"{member}: {_text(compact(key) + ':')} {_value(own, ways.get(key), schema)}")
        first.append(f"{member} {rule}_rest::{1 << bit:#x}")
        rest.append(f'"," {member} {rule}_rest::set_bit({bit}) %if bit_clear({bit})')
    return [f'{rule}: "{{" ({" | ".join(first)})', f"{rule}_rest::_: " + "\n  | ".join(rest), *rules]


def _value(schema: Any, way: Way | None, root: Schema) -> str:
    """A span stands only for a plain string, as it could break an enum, a pattern or a length."""
    if way is None or not isinstance(schema, dict):
        return _json(schema, root)
    plain = {key: value for key, value in schema.items() if key not in _ANNOTATIONS}
    if plain in ({}, {"type": "string"}):
        return _span(way)
    if plain.keys() == {"type"} and set(plain["type"]) == {"string", "null"}:
        return f'({_span(way)} | "null")'
    if plain.keys() == {"type", "items"} and plain["type"] == "array":
        item = _value(plain["items"], way, root)
        return f'"[" ({item} ("," {item})*)? "]"'
    return _json(schema, root)


def _json(schema: Any, root: Schema) -> str:
    definitions = {key: root[key] for key in ("$defs", "definitions") if key in root}
    own = _closed((schema if isinstance(schema, dict) else {}) | definitions)
    return f"%json {json.dumps(own | {'x-guidance': _COMPACT})}"


def _closed(schema: Any) -> Any:
    """An object that lists its keys gets no others, unless it says so."""
    if isinstance(schema, list):
        return [*map(_closed, schema)]
    if not isinstance(schema, dict):
        return schema
    closing = {"additionalProperties": False} if schema.get("type") == "object" and schema.get("properties") else {}
    return closing | {key: value if key in ("enum", "const") else _closed(value) for key, value in schema.items()}


def _span(way: Way) -> str:
    return way.upper().replace(" ", "_")


def _text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
