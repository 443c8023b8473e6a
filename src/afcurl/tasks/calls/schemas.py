"""The JSON Schema of each function's arguments: as a tool declares it, or as the training calls show it."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from afcurl.core.errors import BadRow
from afcurl.grading.calls import Call
from afcurl.grading.structured import JsonSchema

Schema = dict[str, Any]

NO_ARGUMENTS: Schema = {"type": "object", "properties": {}}

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
# Public data sets also name types as Python does.
_TYPE_NAMES = {"str": "string", "bool": "boolean", "int": "integer", "float": "number", "list": "array"}
_TYPE_NAMES |= {"dict": "object", "tuple": "array"} | {name: name for name in (*_TYPES.values(), "integer", "null")}
_LEAST_FOR_ENUM, _MOST_IN_ENUM = 10, 100
_SELDOM = 0.02


@lru_cache(maxsize=256)
def declared(tools: str) -> dict[str, Schema]:
    """Return each tool's schema, which is empty if it names no argument."""
    schemas = {}
    for function in (tool["function"] for tool in json.loads(tools or "[]")):
        given = function.get("parameters") or function.get("input_schema")
        given = given if isinstance(given, dict) else {}
        if "properties" not in given and "$defs" not in given and all(isinstance(x, dict) for x in given.values()):
            given = {"properties": given}
        schemas[function["name"]] = _standard(given) | {"type": "object"} if given.get("properties") else {}
    return schemas


def check_call(call: Call, tools: str) -> None:
    """Raise for a gold that its tools do not allow, as a constrained model could never give it."""
    name, offered = call["name"], declared(tools)
    if name not in offered:
        raise BadRow(f"it calls '{name:.60}', which is not among its tools")
    if not (schema := offered[name]):
        return
    if not schema.get("additionalProperties") and (others := call["arguments"].keys() - schema["properties"].keys()):
        raise BadRow(f"its tool '{name:.60}' has no argument '{min(others):.60}'")
    if fault := _validator(json.dumps(schema)).fault(json.dumps(call["arguments"])):
        raise BadRow(f"its call breaks the schema of '{name:.60}', as {fault}")


def inferred(values: Sequence[Any], with_enums: bool) -> Schema:
    """Return a schema that these values meet. No key is required, as a new request may leave any out."""
    by_type = defaultdict(list)
    for value in values:
        by_type[_TYPES.get(type(value), "null")].append(value)
    if not by_type:
        return {}
    schema: Schema = {"type": next(iter(by_type)) if len(by_type) == 1 else sorted(by_type)}
    if with_enums and by_type.keys() == {"string"} and _is_closed(Counter(values)):
        schema["enum"] = sorted(set(values))
    if "array" in by_type:
        schema["items"] = inferred([item for items in by_type["array"] for item in items], with_enums)
    if "object" in by_type:
        members = members_of(by_type["object"])
        if _is_closed(Counter({key: len(own) for key, own in members.items()})):
            schema["properties"] = {key: inferred(own, with_enums) for key, own in members.items()}
            schema["additionalProperties"] = False
    return schema


def members_of(objects: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    members = defaultdict(list)
    for one in objects:
        for key, value in one.items():
            members[key].append(value)
    return members


def call_schema(functions: Mapping[str, Schema]) -> Schema:
    """Return the schema of one call of any of them. Without any, it takes every name."""
    calls = []
    for number, (name, arguments) in enumerate(functions.items()):
        # A reference starts from the root, which is now another.
        moved = json.dumps(arguments).replace('"$ref": "#', f'"$ref": "#/anyOf/{number}/properties/arguments')
        calls.append(_call_of({"const": name}, {"additionalProperties": False} | json.loads(moved)))
    return {"anyOf": calls or [_call_of({"type": "string"}, {"type": "object"})]}


def _call_of(name: Schema, arguments: Schema) -> Schema:
    properties = {"name": name, "arguments": arguments}
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


def in_order(value: Any, schema: Any, root: Schema) -> Any:
    """Put every object's keys in its schema's order, which is the only one that a schema's grammar allows."""
    properties: Schema = {}
    items: Schema = {}
    for part in _parts(schema, root):
        properties |= part.get("properties", {})
        items = part.get("items", items)
    if isinstance(value, list):
        return [in_order(item, items, root) for item in value]
    if not isinstance(value, dict):
        return value
    keys = dict.fromkeys([*(key for key in properties if key in value), *value])
    return {key: in_order(value[key], properties.get(key, {}), root) for key in keys}


def _parts(schema: Any, root: Schema) -> list[Schema]:
    """Return a schema with its alternatives, and with what each refers to."""
    if not isinstance(schema, dict):
        return []
    parts = [schema, *(part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ()))]
    definitions = root.get("$defs", {}) | root.get("definitions", {})
    parts = [part for part in parts if isinstance(part, dict)]
    return parts + [definitions.get(part.get("$ref", "").rpartition("/")[2], {}) for part in parts]


def _is_closed(counts: Counter[str]) -> bool:
    """The share of values that were seen once estimates the chance that the next is new (Good and Turing)."""
    seen_once = sum(count == 1 for count in counts.values())
    is_enough = counts.total() >= max(_LEAST_FOR_ENUM, 4 * len(counts))
    return is_enough and len(counts) <= _MOST_IN_ENUM and seen_once <= _SELDOM * counts.total()


def _standard(schema: Any) -> Any:
    """Return it with JSON's names for types, and with its required keys first, as llama.cpp's grammar has them."""
    if not isinstance(schema, dict):
        return schema
    standard = dict(schema)
    if isinstance(name := schema.get("type"), str):
        del standard["type"]
        if known := _TYPE_NAMES.get(name.lower().partition(",")[0].partition("[")[0].strip()):
            standard["type"] = [known, "null"] if schema.get("nullable") else known
    if not isinstance(schema.get("required", []), list):
        del standard["required"]
    if isinstance(properties := schema.get("properties"), dict):
        keys = sorted(properties, key=lambda key: key not in standard.get("required", ()))
        standard["properties"] = {key: _standard(properties[key]) for key in keys}
    if "items" in schema:
        standard["items"] = _standard(schema["items"])
    for key in ("$defs", "definitions"):
        if isinstance(schema.get(key), dict):
            standard[key] = {name: _standard(own) for name, own in schema[key].items()}
    return standard


@lru_cache(maxsize=1024)
def _validator(schema: str) -> JsonSchema:
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    try:
        validator_for(read := json.loads(schema)).check_schema(read)
    except SchemaError as error:
        raise BadRow(f"the parameters of its tool are not a JSON Schema, as {error.message:.200}") from None
    return JsonSchema(schema)
