"""Turns and tools as an OpenAI client writes them."""

import json
from itertools import count

_ids = count()


def call(name, /, **arguments):
    return {"name": name, "arguments": arguments}


NONE = call("none")


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def calls(*made):
    functions = ({"name": one["name"], "arguments": json.dumps(one["arguments"])} for one in made)
    listed = [{"id": str(next(_ids)), "type": "function", "function": function} for function in functions]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def result(text):
    return {"role": "tool", "tool_call_id": "0", "content": text}


def tool(name, /, required=(), **properties):
    parameters = {"type": "object", "properties": properties} | ({"required": [*required]} if required else {})
    return {"type": "function", "function": {"name": name, "description": "", "parameters": parameters}}


def rows_of(pairs, **more):
    return [{"question": question, "answer": answer, **more} for question, answer in pairs]
