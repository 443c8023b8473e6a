"""Constrained decoding: a random model can write nothing but calls that exist."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import folders
import jsonschema
import pytest
import tiny
import torch
from chats import NONE, call, rows_of, tool
from scripted import attempts_of, sampler_for

import afcurl
from afcurl import Problem
from afcurl.core.types import Request
from afcurl.engine.engine import Engine
from afcurl.engine.fallback import GenerateDecoder
from afcurl.engine.runner import Runner
from afcurl.evals.accepting import threshold_for
from afcurl.evals.using import open_decider
from afcurl.grading.calls import calls_of
from afcurl.policy.chat import Chat
from afcurl.policy.model import Backend
from afcurl.rollout.constraints import Grammars
from afcurl.rollout.local import LocalSampler
from afcurl.runs.choosing import adapter_at, chosen
from afcurl.runs.folder import RunFolder
from afcurl.tasks.calls.kind import Calls
from afcurl.tasks.kind import Marks
from afcurl.tasks.task import judge_for

TEXT = {"type": "string"}
TOOLS = [
    tool("dim", ["level"], room=TEXT, level={"type": "integer", "minimum": 1, "maximum": 5}, mode={"enum": ["a", 2]}),
    tool(
        "tag", names={"type": "array", "items": TEXT}, at={"$ref": "#/$defs/place"}, note={"type": ["string", "null"]}
    ),
    tool("stop"),
]
TOOLS[1]["function"]["parameters"]["$defs"] = {"place": {"type": "object", "properties": {"x": {"type": "boolean"}}}}
KIND = Calls(copied={"dim": {"room": "words"}, "tag": {"names": "words", "note": "characters"}}, makes_several=True)
REQUEST = Problem('Dim the "big" café\\bar,\nplease 🙂', tools=json.dumps(TOOLS))
NO_MARKS = Marks("", "", "")


def accepts(text, problem=REQUEST, kind=KIND):
    chat = Chat(tiny.tokenizer(), "", {})
    constraint = Grammars(chat).constraint(kind.grammar(problem, NO_MARKS))
    for token in chat.encode(text):
        try:
            constraint.take(token)
        except afcurl.AfcurlError:
            return False
    return bool(constraint.allowed()[chat.end_id])


def compact(*made):
    return ",".join(json.dumps(one, ensure_ascii=False, separators=(",", ":")) for one in made)


@pytest.mark.parametrize(
    ("text", "is_allowed"),
    [
        (compact(call("dim", level=1, room='"big" café\\bar,\nplease 🙂', mode=2)), True),
        (compact(call("tag", names=["Dim", "the"], at={"x": True}, note="afé"), call("stop")), True),
        (compact(call("tag", note=None)), True),
        (compact(call("dim", mode=2, room="the", level=1)), True),
        (compact(call("dim")), False),
        (compact(call("fly")), False),
        (compact(call("dim", room="the")), False),
        (compact(call("dim", level=6)), False),
        (compact(call("dim", level=1, mode="b")), False),
        (compact(call("dim", level=1, names=[])), False),
        (compact(call("dim", level=1, room="hall")), False),
        (compact(call("dim", level=1, room="caf")), False),
        (compact(call("dim", level=1, room=" the")), False),
        (compact(call("dim", level=1, room="")), False),
        (compact(call("tag", at={"y": True})), False),
        ('{"name":"dim","arguments":{"level":1,"level":1}}', False),
        ("No call is due.", False),
    ],
)
def test_what_the_grammar_allows(text, is_allowed):
    assert accepts(text) is is_allowed


def test_declining_and_several_calls_are_allowed_only_where_they_were_taught():
    assert accepts("No call is due.", kind=Calls(declines=True))
    assert accepts("No call is due.", replace(REQUEST, prompt=f"Go\n\nCall: {compact(call('stop'))}\n\nResult: ok"))
    assert not accepts(compact(call("stop"), call("stop")), kind=Calls())


def test_a_long_request_has_a_grammar():
    long = replace(REQUEST, prompt=" ".join(f"w{n * 7919 % 1009}" for n in range(3000)))
    assert accepts(compact(call("tag", names=["w0 w856"], note="0 w85")), long)


@pytest.mark.parametrize("example", ["", "<think>x</think><|other|> {answer}!"])
def test_a_random_model_writes_only_calls_that_exist(model_folder, example):
    settings = {"sampling.constrained": True, "sampling.temperature": 3, "sampling.max_new_tokens": 400}
    plain = sampler_for(model_folder, "paper", settings | {"region.kind": "json", "region.example": example})
    sampler = LocalSampler(plain.model, judge_for(KIND, plain.config.for_judge), plain.sampling, kind=KIND)
    completions = [one for _, one in sampler.sample([REQUEST] * 60, range(60)) if one.finished]
    made = [one for own in completions for one in calls_of(sampler.judge.extract(REQUEST, own))]
    assert len(made) > len(completions) > 40 and {one["name"] for one in made} == {"dim", "tag", "stop"}
    assert all(one.text.startswith(example.partition("{answer}")[0] + "{") for one in completions)
    schema = json.loads(KIND.files(REQUEST.tools)["schema.json"])
    for one in made:
        jsonschema.validate(one, schema)
        assert all(
            text in REQUEST.prompt for text in [one["arguments"].get("room", ""), *one["arguments"].get("names", [])]
        )


def requests_for(policy):
    constraint = partial(Grammars(policy.chat).constraint, KIND.grammar(REQUEST, NO_MARKS))
    prompts = tiny.prompts([5, 9, 7, 12, 6, 8])
    limits = [90, 90, 20, 11, 90, 90]
    return [
        Request(prompt, limit, constraint=constraint if n else None)
        for n, (prompt, limit) in enumerate(zip(prompts, limits, strict=True))
    ]


@pytest.mark.parametrize("backend", Backend)
def test_forced_tokens_cost_no_step_and_change_nothing(backend, monkeypatch):
    policy, steps = tiny.policy(backend=backend), []
    requests = requests_for(policy)
    expected = dict(GenerateDecoder(tiny.policy(), 1).sample(requests))
    step = Runner.step
    monkeypatch.setattr(Runner, "step", lambda *given: steps.append(1) or step(*given))
    assert {n: one.tokens for n, one in Engine(policy, 4).sample(requests)} == {
        n: one.tokens for n, one in expected.items()
    }
    steps.clear()
    ((_, alone),) = Engine(policy, 1).sample(requests[1:2])
    assert len(steps) == sum(logprob != 0 for logprob in alone.logprobs) < len(alone.tokens) / 2
    with torch.no_grad():
        logits = policy.likelihoods(alone.prompt, [alone.tokens[:1]])
    assert alone.logprobs[0] == pytest.approx(logits[0], abs=1e-3)


def test_tokens_that_the_model_never_read_are_not_taken_from_its_cache():
    policy = tiny.policy()
    engine, requests = Engine(policy, 4, 4096), requests_for(policy)
    with engine.keeping():
        again = [Request(one.prompt + one.tokens, 5) for _, one in engine.sample(requests)]
        kept = dict(engine.sample(again))
    assert {n: one.tokens for n, one in engine.sample(again)} == {n: one.tokens for n, one in kept.items()}


# In a run.

ROWS = [(f"dim {room} {n}", call("dim", room=room, level=n)) for room in ("hall", "den") for n in range(10)]
QUICK = {"teach.steps": 0, "runtime.dtype": "float32", "batch_size": 64}


def test_the_control_is_told_the_functions_and_the_run_is_not(model_folder):
    data = afcurl.data(rows_of(ROWS))
    kind = data.task.kind
    plain = sampler_for(model_folder, "default", {"region.kind": "json", "prompt.tools": False})
    sampler = LocalSampler(plain.model, judge_for(kind, plain.config.for_judge), plain.sampling, kind=kind)
    told = replace(data.problems[0], tools=kind.tools(data.problems[0]))
    assert "room" not in plain.model.chat.decode(sampler.prompt(told))
    assert '"room": {"type": "string"}' in plain.model.chat.decode(sampler.untrained().prompt(data.problems[0]))
    (attempt,) = attempts_of(sampler.untrained(), data.problems[:1], 1)
    assert not attempt.boxed and (attempt.forced_answer is None or calls_of(attempt.forced_answer)[0]["name"] == "dim")


@pytest.fixture
def small_run(model_folder):
    rows = rows_of([*ROWS, *((f"why {n}", NONE) for n in range(5))])
    return afcurl.train(model=model_folder, data=rows, settings=QUICK | {"optimizer.lr": 0.02}), rows


def test_a_small_file_teaches_its_dev_rows_last_and_says_so(small_run, cli):
    run, rows = small_run
    folder = RunFolder(run.out)
    after, dev = folder.config().teach.dev_after, {problem.prompt for problem in folder.rows("dev")}
    steps = {
        line["step"] for line in folders.lines("run/rollouts.jsonl") if line.get("made_from", line["prompt"]) in dev
    }
    assert max(folder.scores()) == after == min(steps) - 1 and chosen(folder, "auto")[1] == run.steps > after
    assert f"This is step {after}. The file" in (afcurl.export(run, out="out") / "README.md").read_text()
    (result,) = afcurl.evaluate(run, rows)
    assert result["trained_on"] == len(rows) and result["classical"]["name"] == "TF-IDF with a word tagger"
    assert result["fields"]["call"] == result["accuracy"] and result["fields"]["arguments"].keys() == {"room", "level"}
    assert "Its name" in cli("eval", "run", "--data", "run/data/data.jsonl").stdout


def test_accepting_is_fitted_on_a_step_that_never_saw_dev(small_run, monkeypatch, cli):
    run, rows = small_run
    folder, opened, real = RunFolder(run.out), [], open_decider
    monkeypatch.setattr("afcurl.api.predict.open_decider", lambda *given: opened.append(given[2]) or real(*given))
    monkeypatch.setattr("afcurl.api.predict.threshold_for", lambda share, answers: 0)
    predicted = afcurl.predict(run, rows, accept=0.5, out="p.csv")
    assert opened == [adapter_at(folder, "best")[0], adapter_at(folder, "last")[0]] and opened[0] != opened[1]
    assert [row["accepted"] for row in predicted] == [row["prediction"] not in (NONE, None) for row in predicted]
    assert '"prediction","confidence","accepted"' in Path("p.csv").read_text()
    assert "accepted" not in afcurl.predict(run, rows[:1], out="p.csv")[0]
    assert "a share above 0" in cli("predict", "run", "run/data/data.jsonl", "--accept", "95", code=2).stderr


@pytest.mark.parametrize(("share", "threshold"), [(1, 0.9), (0.75, 0.5), (0.6, 0.2), (0.5, 0.1)])
def test_the_threshold_is_the_lowest_that_gives_the_share(share, threshold):
    answers = [(0.9, True), (0.8, True), (0.8, False), (0.5, True), (0.2, False), (0.1, False)]
    assert threshold_for(share, answers) == threshold
    assert threshold_for(share, [(1.0, False)]) > 1


def test_a_run_that_goes_on_from_another_still_knows_its_functions(model_folder):
    settings = QUICK | {"validation.every": 0}
    afcurl.train(model=model_folder, data=rows_of(ROWS), steps=1, settings=settings)
    afcurl.train(init="run", out="next", data=rows_of([("halt", call("stop"))]), steps=1, settings=settings)
    assert RunFolder(Path("next")).task().kind.functions.keys() == {"dim", "stop"}
