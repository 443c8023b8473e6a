"""Spoken requests to function calls. Your own rows go in place of the built-in task's."""

import json
import os

import afcurl

MODEL = os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
STEPS = int(os.environ.get("STEPS", "100"))


def rows(split, count):
    """Such as {"question": "lights off in the garage", "answer": {"name": "switch_light", "arguments": {...}}}."""
    problems = afcurl.data(f"commands:{split}").problems[:count]
    return [{"question": problem.prompt, "answer": json.loads(problem.answer)} for problem in problems]


schema = {"type": "object", "required": ["name", "arguments"], "properties": {"arguments": {"type": "object"}}}
options = {"model": MODEL, "steps": STEPS, "settings": {"grader.json_schema": schema}}

run = afcurl.train(data=rows("train", 800), dev=rows("dev", 30), out="runs/calls", **options)
print(afcurl.evaluate(run, rows("test", 60)))
(row,) = afcurl.predict(run, [{"question": "could you get the office to 21 degrees"}])
print(row["prediction"])  # a dict
