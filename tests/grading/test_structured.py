"""JSON answers: the region, the grader, schemas, and golds and tools as files hold them."""

import json
import re
from pathlib import Path

import datasets
import folders
import jsonschema
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from places import DATA
from scripted import attempts_of, sampler_for
from served import saying

import afcurl
from afcurl import AfcurlError, Problem
from afcurl.core.config import load_config
from afcurl.core.types import Completion
from afcurl.grading import structured
from afcurl.policy.chat import Chat
from afcurl.problems.builtin import commands
from afcurl.tasks.json_values import JsonValues
from afcurl.tasks.task import judge_for

GOLD = '{"name": "dim", "arguments": {"room": "hall", "level": 1}}'
SCHEMA = {"type": "object", "properties": {"level": {"type": "integer", "maximum": 9}}, "required": ["level"]}
PARAMETERS = {"type": "object", "properties": {"room": {"type": "string"}, "level": {"type": "integer"}}}
TOOL = {"name": "dim", "description": "Dims é", "parameters": PARAMETERS}
TOOLS = json.dumps([{"type": "function", "function": TOOL}], ensure_ascii=False)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def grade(text, gold=GOLD, **settings):
    return judge_for(JsonValues(), load_config("default", {"region.kind": "json"} | settings).for_judge).grade(
        Problem("?", gold), Completion(text)
    )


@pytest.mark.parametrize(
    ("text", "is_right"),
    [
        ('{"arguments":{"level":1.0,\n"room":"h\\u0061ll"},"name":"dim"}', True),
        (f"Sure [see below]:\n```json\n{GOLD}\n```", True),
        (f"<tool_call>\n{GOLD}\n</tool_call>", True),
        (f'<think>{{"name": "off"}}</think>{GOLD}', True),
        (f'{{"name": "off"}} or rather this: {GOLD}', True),
        (f'{{"name": "off"}} or {GOLD}', False),
        (f"{GOLD}\n{GOLD}", False),
        (GOLD.replace("1", "true"), False),
        (GOLD.replace("1", '"1"'), False),
        (GOLD.replace("1", "1.00000000000000000001"), False),
        (GOLD.replace("1", "1e99999999999999999999"), False),
        (GOLD.replace("hall", "Hall"), False),
        (GOLD.replace('"level"', '"level": 2, "level"'), False),
        (GOLD.replace("1", '1, "more": null'), False),
        (GOLD[:-1], False),
        (f'{{"call": {GOLD}, oops}}', False),
        (f'{{"call": {GOLD}', False),
        pytest.param("[" * 100_000 + GOLD + "]" * 100_000, False, id="deep"),
        pytest.param('{"' * 100_000, False, id="open"),
    ],
)
def test_objects_compare_by_value(text, is_right):
    assert grade(text).correct is is_right


@given(st.dictionaries(st.text(), VALUES, min_size=1, max_size=4))
def test_any_object_is_found_and_equals_itself_however_it_is_written(value):
    written = json.dumps(value, sort_keys=True, indent=1, ensure_ascii=False)
    assert grade(f"Here: {written} Done.", json.dumps(value)).correct
    assert not grade(json.dumps({"in": value}), json.dumps(value)).correct


def test_several_calls_are_a_list_in_order():
    first, second = '<tool_call>{"a": 1}</tool_call>', '<tool_call>{"b": 2}</tool_call>'
    gold = '[{"a": 1}, {"b": 2}]'
    assert grade(f"{first}\n{second}", gold).correct and grade(gold, gold).correct
    assert not grade(f"{second}\n{first}", gold).correct


def test_one_call_is_a_list_of_one_call():
    assert grade(GOLD, f"[{GOLD}]").correct
    assert grade(f"[{GOLD}]", GOLD).correct
    assert not grade(f"{GOLD}\n{GOLD}", f"[{GOLD}]").correct
    assert not grade(GOLD, f"[{GOLD}, {GOLD}]").correct
    assert not grade(f"[[{GOLD}]]", f"[{GOLD}]").correct
    assert not grade('{"name": "Ann"}', '[{"name": "Ann"}]').correct


SLOW_PATTERN, SLOW_TEXT = "^(a|aa)+$", "a" * 80 + "!"
SLOW_KEYS = {"patternProperties": {SLOW_PATTERN: {}}}
DRAFT_2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}


@pytest.mark.parametrize(
    "schema",
    [
        {"additionalProperties": {"pattern": SLOW_PATTERN}},
        {"additionalProperties": {"not": {"type": "string", "pattern": SLOW_PATTERN}}},
        {"additionalProperties": DRAFT_2019 | {"pattern": SLOW_PATTERN}},
        {"propertyNames": {"pattern": SLOW_PATTERN}},
        SLOW_KEYS,
        {"additionalProperties": False} | SLOW_KEYS,
        {"unevaluatedProperties": False} | SLOW_KEYS,
        {"unevaluatedProperties": False} | SLOW_KEYS | DRAFT_2019,
    ],
)
def test_what_a_pattern_times_out_on_is_no_answer_and_no_gold(schema, monkeypatch):
    monkeypatch.setattr(structured, "PATTERN_SECONDS", 0.2)
    settings = {"grader.json_schema": json.dumps(schema)}  # as text, which keeps the keywords in order
    golds = [{"a": 1}, {SLOW_TEXT: SLOW_TEXT}]
    assert [grade(text, text, **settings).boxed for text in map(json.dumps, golds)] == [True, False]
    read = afcurl.data([{"question": str(gold), "answer": gold} for gold in golds], settings=settings)
    assert len(read.problems) == 1
    assert "patterns timed out" in read.skipped[0]
    assert jsonschema._keywords.re is re


def test_no_pattern_is_matched_once_the_time_is_spent(monkeypatch):
    monkeypatch.setattr(structured, "PATTERN_SECONDS", -1)
    assert "timed out" in structured.JsonSchema(json.dumps(SLOW_KEYS)).fault(json.dumps({SLOW_TEXT: 1}))


def test_a_pattern_that_backtracks_on_a_name_skips_its_row():
    settings = {"grader.json_schema": DATA / "faults" / "schema-regex.json"}
    read = afcurl.data(DATA / "faults" / "schema-regex.jsonl", settings=settings)
    assert [problem.prompt for problem in read.problems] == ["who"]
    assert "line 2: its gold breaks grader.json_schema" in read.skipped[0]


def test_what_breaks_the_schema_is_no_answer_and_no_gold():
    Path("schema.json").write_text(json.dumps(SCHEMA))
    for schema in (SCHEMA, "schema.json", Path("schema.json"), json.dumps(SCHEMA)):
        settings = {"grader.json_schema": schema}
        grades = [grade(f'{{"level": {level}}}', '{"level": 1}', **settings) for level in (1, 2, 10, '"1"')]
        assert [(one.correct, one.valid, one.boxed) for one in grades] == [(1, 1, 1), (0, 1, 1), (0, 0, 0), (0, 0, 0)]
    read = afcurl.data([{"question": str(n), "answer": {"level": n}} for n in (1, 10)], settings=settings)
    assert len(read.problems) == 1 and "row 2: its gold breaks grader.json_schema, as 10 is greater" in read.skipped[0]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "objekt"}, "not a JSON Schema"),
        ("{oops", "must be a JSON object"),
        ("gone.json", "gone.json cannot be read"),
        ({"$ref": "urn:elsewhere"}, "refers to urn:elsewhere, which is not in it"),
    ],
)
def test_a_faulty_schema_is_explained(schema, message):
    with pytest.raises(AfcurlError, match=message):
        grade(GOLD, **{"grader.json_schema": schema})


CALL, ASKING = json.loads(GOLD), {"role": "user", "content": "Dim it"}
AS_OPENAI = {"id": "1", "type": "function", "function": {"name": "dim", "arguments": json.dumps(CALL["arguments"])}}
AFTERWARDS = [{"role": "tool", "content": "ok"}, {"role": "assistant", "content": "Done."}]


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Dim it", "answer": CALL},
        {"question": "Dim it", "answer": json.dumps(CALL, indent=2)},
        {"prompt": [ASKING], "tool_calls": [AS_OPENAI]},
        {"prompt": [ASKING], "completion": [{"role": "assistant", "tool_calls": [{"function": CALL}]}]},
        {"messages": [ASKING, {"role": "assistant", "content": None, "tool_calls": [AS_OPENAI]}, *AFTERWARDS]},
        {"messages": [ASKING, {"role": "assistant", "content": GOLD}]},
    ],
)
@pytest.mark.parametrize("tools", [[TOOL], json.loads(TOOLS), TOOLS])
def test_each_way_to_write_a_call_gives_one_problem(row, tools):
    Path("a.jsonl").write_text(json.dumps(row | {"tools": tools}))
    read = afcurl.data("a.jsonl")
    assert read.problems == (Problem("Dim it", GOLD, tools=TOOLS),) and read.kind == "calls" and not read.solutions


def test_arrow_does_not_lend_one_call_the_arguments_of_another():
    rows = [{"question": name, "answer": {"name": name, "arguments": {name: 1}}} for name in ("up", "down")]
    (table := datasets.Dataset.from_list(rows)).to_parquet("a.parquet")
    assert afcurl.data(table).problems == afcurl.data("a.parquet").problems == afcurl.data(rows).problems


def test_recurring_objects_are_no_labels_and_text_among_them_is_reported():
    rows = [{"question": f"{n}?", "label": {"to": "ab"[n % 2], "text": "#### x"}} for n in range(8)]
    read = afcurl.data([*rows, {"question": "Hi", "label": "Hello"}])
    assert [json.loads(one.answer) for one in read.problems] == [row["label"] for row in rows] and not read.labels
    assert read.skipped == ("<data>, row 9: its gold 'Hello' is not a JSON object or list",)


def test_grade_needs_no_setting_for_json():
    written = ['{"b": 2, "a": 1}', r'\boxed{{"a": 1, "b": 2}}', '{"a": 1}']
    graded = afcurl.grade([{"completion": text, "answer": {"a": 1, "b": 2}} for text in written])
    assert [one["correct"] for one in graded] == [True, True, False]


def test_tools_reach_the_template_or_else_the_question():
    own = "{% for tool in tools or [] %}<{{ tool.function.name }}>{% endfor %}" + tiny.CHATML
    native, plain = (Chat(tiny.tokenizer(template), "", {}) for template in (own, tiny.CHATML))
    assert native.decode(native.prompt("Q", "", TOOLS)) == "<dim>" + native.decode(native.prompt("Q"))
    assert f"user\nTools:\ndim: Dims é {json.dumps(PARAMETERS)}\n\nQ<" in plain.decode(plain.prompt("Q", "", TOOLS))
    assert plain.prompt_lengths([Problem("Q", tools=TOOLS)]) == [len(plain.prompt("Q", "", TOOLS))]


def test_a_server_gets_the_tools_and_its_calls_are_graded(server):
    server.reply = lambda body: saying(None, "tool_calls", tool_calls=[AS_OPENAI])
    (result,) = afcurl.evaluate(server.url, [{"question": "Dim it", "answer": CALL, "tools": [TOOL]}])
    assert result["accuracy"] == result["finished_rate"] == 1 and server.requests[0]["tools"] == json.loads(TOOLS)
    assert server.requests[0]["messages"][0]["content"] == "Reply in JSON."


def test_an_answer_of_several_lines_can_be_forced(model_folder):
    def script(prompt):
        return f" {json.dumps(CALL, indent=1)} and so on" if prompt.endswith("In JSON:") else "Dimming."

    (one,) = attempts_of(sampler_for(model_folder, "default", {"region.kind": "json"}, script), [Problem("?", GOLD)], 1)
    assert one.forced and not one.correct and not one.lenient


@pytest.mark.parametrize("example", ["", "<tool_call>\n{answer}\n</tool_call>"])
def test_calls_are_taught_and_predicted_as_objects(model_folder, example, cli):
    rows = [{"question": f"Dim {n}", "answer": {"a": 1}, "tools": [{"name": "a"}]} for n in range(8)]
    settings = {"validation.every": 0, "optimizer.lr": 0.03, "lora.rank": 32, "sampling.max_new_tokens": 48}
    run = afcurl.train(
        model=model_folder, data=rows, steps=60, batch_size=2, settings=settings | {"region.example": example}
    )
    taught = folders.lines("run/rollouts.jsonl")[-1]
    assert taught["taught"] and taught["completion"] == (example or "{answer}").replace("{answer}", '{"a": 1}')
    with_tools, without = afcurl.predict(run, [rows[0], {"question": "Dim 0"}])
    assert with_tools["prediction"] == {"a": 1} and with_tools["confidence"] == pytest.approx(without["confidence"])
    assert afcurl.ask(run, "Dim 0").confidence == pytest.approx(with_tools["confidence"], abs=0.02)
    shown = cli("predict", "run", "run/data/data.jsonl").stdout
    assert "8 of 8 rows have a prediction" in shown and "{" not in shown


def test_no_split_of_commands_has_a_phrasing_of_another():
    for function in commands._FUNCTIONS:
        splits = [commands.phrasings(function, split) for split in ("train", "dev", "test")]
        assert [*map(len, splits)] == [12, 3, 3] and len(set().union(*splits)) == 18
    for split in ("train", "dev", "test"):
        for problem in afcurl.data(f"commands:{split}").problems[:60]:
            call = json.loads(problem.answer)
            (function,) = (one for one in commands._FUNCTIONS if one.name == call["name"])
            assert any(
                one.format_map(call["arguments"]) in problem.prompt for one in commands.phrasings(function, split)
            )


def test_an_accent_is_the_same_however_it_is_stored():
    gold = '{"cafe\u0301": ["cafe\u0301"]}'
    assert grade('{"café": ["caf\\u00e9"]}', gold).correct and not grade('{"café": ["cafe"]}', gold).correct
