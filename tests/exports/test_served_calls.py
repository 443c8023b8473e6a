"""An OpenAI client gets `tool_calls` from an export, through the real llama-server and Ollama."""

import json
from contextlib import chdir
from pathlib import Path

import httpx2
import jsonschema
import openai
import pytest
import tiny
import torch
import transformers
from chats import NONE, call, calls, result, says, tool, user
from llguidance import LLMatcher
from shipping import in_ollama, needs_llama_cpp, needs_ollama, served

import afcurl
from afcurl.grading.calls import NO_CALL_IN_WORDS
from afcurl.rollout.opening import open_chat
from afcurl.runs.folder import RunFolder

DIM, STOP = call("dim", room="hall", level=3), call("stop")
AGAIN = call("dim", room="den", level=3)
# The client lists the arguments in another order than the model writes them.
TOOLS = [tool("dim", level={"type": "integer"}, room={"type": "string"}), tool("stop")]
EARLIER = [user("hall 3"), calls(DIM), result("ok"), says("Dimmed.")]
SIMPLE = [([user("hall 3")], DIM), ([user("Halt!")], STOP), ([user("Why?")], NONE)]
CASES = {
    "one call": SIMPLE,
    "conversations": [*SIMPLE, ([user("both")], [DIM, STOP]), ([*EARLIER, user("den too")], AGAIN)],
}
SERVERS = [pytest.param("llama.cpp", marks=needs_llama_cpp), pytest.param("ollama", marks=needs_ollama)]


def reply_to(gold):
    return says("Sorry.") if gold == NONE else calls(*(gold if isinstance(gold, list) else [gold]))


def as_gold(message):
    made = [call(one.function.name, **json.loads(one.function.arguments)) for one in message.tool_calls or ()]
    if not made:
        return NONE if message.content == NO_CALL_IN_WORDS else message.content
    return made if len(made) > 1 else made[0]


def tiny_model():
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    ids = {"vocab_size": len(tiny.tokenizer()), "bos_token_id": 0, "eos_token_id": 1}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("llama", initializer_range=0.1, **shape, **ids)
    return transformers.AutoModelForCausalLM.from_config(config)


def exported(rows, steps, template=tiny.CHATML, **settings):
    settings = {"validation.every": 0, "optimizer.lr": 0.01, "teach.swap": False, "teach.steps": 0} | settings
    model = tiny.save(Path("model").resolve(), tiny_model(), template)
    afcurl.train(model=model, data=rows, steps=steps, batch_size=len(rows), settings=settings)
    afcurl.export("run", format="gguf", out="m.gguf")
    return open_chat(RunFolder(Path("run")).config().for_model)


def serving(name):
    return served("m.gguf") if name == "llama.cpp" else in_ollama("m.Modelfile")


def rendered(name, server, messages, tools):
    if name == "llama.cpp":
        return server.post("apply-template", messages=messages, tools=tools)["prompt"]
    reply = server.post("v1/chat/completions", model="mine", messages=messages, tools=tools, _debug_render_only=True)
    return reply["_debug_info"]["rendered_template"]


@pytest.fixture(scope="module", params=CASES)
def trained(request, tmp_path_factory):
    cases = CASES[request.param]
    with chdir(folder := tmp_path_factory.mktemp("calls")):
        exported([{"messages": [*messages, reply_to(gold)]} for messages, gold in cases], 150)
    return folder, cases


@pytest.mark.parametrize("name", SERVERS)
def test_a_client_gets_the_calls_of_predict(trained, name):
    folder, cases = trained
    with chdir(folder), serving(name) as server:
        predicted = afcurl.predict("run", [{"messages": messages} for messages, _ in cases])
        assert [row["prediction"] for row in predicted] == [gold for _, gold in cases]
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", http_client=httpx2.Client(trust_env=False))
        for system in ([], [{"role": "system", "content": "You are an app's own prompt."}]):
            for messages, gold in cases:
                reply = client.chat.completions.create(model="mine", messages=[*system, *messages], tools=TOOLS)
                assert as_gold(reply.choices[0].message) == gold
        rows = [{"messages": [*messages, reply_to(gold)]} for messages, gold in cases]
        (measured,) = afcurl.evaluate(f"{server.url}/v1#mine", rows, recipe="run/config.toml", out=f"of-{name}")
        assert measured["accuracy"] == 1


def test_the_files_beside_an_export_describe_its_calls(trained):
    tools, schema = (json.loads((trained[0] / f"m.{name}.json").read_text()) for name in ("tools", "schema"))
    assert [one["function"]["name"] for one in tools] == ["dim", "stop"]
    validator = jsonschema.Draft202012Validator(schema)
    wrong = [call("dim", level="3"), call("dim", colour="red"), call("fly")]
    assert not LLMatcher.validate_grammar(grammar := (trained[0] / "m.grammar.lark").read_text()) and "dim" in grammar
    assert [*map(validator.is_valid, [DIM, STOP, *wrong])] == [True, True, False, False, False]


def test_a_merged_export_is_measured_as_it_was_trained(trained):
    folder, cases = trained
    rows = [{"messages": [*messages, reply_to(gold)]} for messages, gold in cases]
    merged = afcurl.export(folder / "run", format="merged", out="merged")
    (measured,) = afcurl.evaluate(str(merged), rows, recipe=folder / "run" / "config.toml")
    assert measured["accuracy"] == 1 and (merged / "tools.json").exists()


NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system turn') }}{% endif %}" + tiny.CHATML
ODD = call("dim", room='the "é" {{ .x }}', level=2)
LONG = [user("a"), calls(ODD, STOP), result('{"ok": true}'), result("2"), says("Done."), user("b"), calls(DIM)]


@pytest.mark.parametrize("name", SERVERS)
@pytest.mark.parametrize(
    ("template", "systems", "history"),
    [(tiny.CHATML, ["A {{ b", "A {{ b"], True), (NO_SYSTEM, ["A", "B"], False), (tiny.THINKING, ["", "B"], True)],
    ids=["one system prompt", "no system turn", "thinking"],
)
def test_a_server_writes_the_prompt_of_training(name, template, systems, history):
    chats = [[user("x"), calls(DIM)], LONG if history else [user("y"), calls(STOP)]]
    rows = [{"messages": chat, "system": system} for chat, system in zip(chats, systems, strict=True)]
    rows = [{"messages": [{"role": "system", "content": row["system"]}, *row["messages"]]} for row in rows]
    chat = exported(rows, 1, template)
    with serving(name) as server:
        for turns in (LONG[:1], LONG[:4], LONG[:6], [*LONG, result("3")]):
            messages = [{"role": "system", "content": systems[1]}, *turns]
            (problem,) = afcurl.data([{"prompt": messages, "answer": DIM}], recipe="run/config.toml").problems
            expected = chat.prompt_text(problem.prompt, problem.system, "").removeprefix("<|bos|>")
            assert rendered(name, server, messages, TOOLS).removeprefix("<|bos|>") == expected
            assert problem.prompt.startswith("a" if history or len(turns) < 6 else "b")


NATIVE = "{% if tools %}<{% for tool in tools %}{{ tool | tojson }};{% endfor %}>{% endif %}" + tiny.CHATML


@pytest.mark.parametrize("name", SERVERS)
@pytest.mark.parametrize("template", [tiny.CHATML, NATIVE], ids=["in words", "its own"])
def test_tools_that_differ_between_rows_are_the_clients(name, template):
    rows = [{"question": "x", "answer": DIM, "tools": TOOLS}, {"question": "y", "answer": STOP, "tools": TOOLS[1:]}]
    chat, tools = exported(rows, 1, template), [tool("a", b={"type": "string"}), tool("c", d={"type": "number"})]
    tools = [{**one, "function": one["function"] | {"description": "Does"}} for one in tools]
    with serving(name) as server:
        written, expected = rendered(name, server, [user("Q")], tools), chat.prompt_text("Q", "", json.dumps(tools))
    assert '"d"' in expected
    assert written == expected if name == "llama.cpp" else written.replace(" ", "") == expected.replace(" ", "")
