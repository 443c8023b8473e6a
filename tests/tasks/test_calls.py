"""Function calls as a task: their schemas, their conversations, their swapped values and their scores."""

import json
from random import Random

import pytest
from chats import NONE, call, calls, result, rows_of, says, tool, user

import afcurl
from afcurl import Problem
from afcurl.api.given import as_source
from afcurl.core.attempts import Attempt
from afcurl.core.config import load_config
from afcurl.core.types import Completion
from afcurl.grading.calls import NO_CALL, NO_CALL_IN_WORDS, calls_of
from afcurl.tasks.calls.kind import Calls
from afcurl.tasks.calls.swapping import Swapper
from afcurl.tasks.dataset import read_test, read_training
from afcurl.tasks.familiarity import Familiarity
from afcurl.tasks.task import judge_for, kind_from_record

SONGS = ["blue moon", "hey jude", "so what", "purple rain", "let it be", "take five", "my way", "one love", "yellow"]
ROOMS = ["hall", "den", "attic"]
PLAY = [
    (f"play {song} in the {ROOMS[n % 3]}", call("play", room=ROOMS[n % 3], song=song)) for n, song in enumerate(SONGS)
]
LIGHT = [
    (f"{words} the {room} lamp {n}", call("light", state=state, room=room, lamp=n))
    for words, state in (("kill", "off"), ("wake", "on"))
    for n in (1, 2)
    for room in ROOMS
]
DIM = call("dim", room="hall", level=3)


def read(rows):
    (data,) = read_training([as_source("data", rows_of(rows))], load_config("default", {}).for_reading)
    return data


def test_a_call_may_be_its_name_alone_and_none_a_bare_word():
    rows = [*PLAY, ("halt", {"name": "stop"}), ("both", [{"name": "stop"}, DIM]), ("hi", "none"), ("yo", "None")]
    data = read(rows)
    assert isinstance(data.task.kind, Calls) and not data.skipped
    golds = [json.loads(problem.answer) for problem in data.problems[-4:]]
    assert golds == [call("stop"), [call("stop"), DIM], NONE, NONE]
    assert not isinstance(read([(f"who is {n}", {"name": f"N{n}"}) for n in range(9)]).task.kind, Calls)


def test_calls_that_are_written_differently_are_one_answer():
    spaced, packed = '{"name": "f", "arguments": {"a": 1, "b": 2}}', '{"name":"f","arguments":{"b":2,"a":1}}'
    assert Calls().canonical(spaced) == Calls().canonical(packed) != Calls().canonical(packed.replace("1", "3"))


def test_a_schema_is_inferred_from_the_golds():
    kind = read(PLAY + LIGHT).task.kind
    assert kind.functions["light"]["properties"] == {
        "room": {"type": "string"},
        "lamp": {"type": "number"},
        "state": {"type": "string", "enum": ["off", "on"]},
    }
    assert kind.copied == {"play": {"room": "words", "song": "words"}, "light": {"room": "words"}}
    assert kind_from_record(json.loads(json.dumps(kind.record()))) == kind


@pytest.mark.parametrize(
    ("request_", "value", "way"),
    [
        ("Ring Ann {}", "Ann {}", "words"),
        ("Ring Ann {}", "ann {}", "lowercase words"),
        ("给王{}打电话", "打电", "characters"),
        ("Ring Ann {}", "Anne {}", None),
    ],
)
def test_the_way_of_copying_is_found(request_, value, way):
    kind = read([(request_.format(n), call("ring", who=value.format(n))) for n in range(6)]).task.kind
    assert kind.copied.get("ring", {}).get("who") == way


def test_a_rare_argument_is_not_held_to_the_request_by_chance():
    assert "note" not in read([*LIGHT, ("say on", call("light", note="on"))]).task.kind.copied["light"]
    assert "note" in read([*PLAY, ("say on", call("play", note="on"))]).task.kind.copied["play"]


def test_a_test_set_tells_a_model_no_value():
    settings = load_config("default", {}).for_reading
    source = as_source("data", rows_of(LIGHT))
    alone, trained = read_test(source, settings).task.kind, read(PLAY).task
    assert not alone.copied and "enum" not in json.dumps(alone.functions)
    assert read_test(source, settings, trained).task.kind == trained.kind


@pytest.mark.parametrize(
    ("gold", "reason"),
    [
        (call("fly"), "calls 'fly', which is not among its tools"),
        (call("dim", room="hall", colour="red"), "has no argument 'colour'"),
        (call("dim", room="roof"), "'roof' is not one of"),
        (call("dim", level=1), "'room' is a required property"),
        ({"name": "dim", "arguments": [1]}, "is not a call"),
    ],
)
def test_a_gold_that_its_tools_forbid_is_reported(gold, reason):
    tools = [tool("dim", ["room"], room={"enum": ROOMS}, level={"type": "int, optional"})]
    data = afcurl.data(rows_of([*((f"Q{n}", DIM) for n in range(9)), ("Odd", gold)], tools=tools))
    assert len(data.problems) == 9 and reason in data.skipped[0]


def test_what_is_taught_is_compact_and_in_the_order_of_the_request():
    kind = read(PLAY).task.kind
    song, room = '"song":"blue moon"', '"room":"hall"'
    for request, first, last in ((PLAY[0][0], song, room), ("Hall: Blue Moon", room, song), ("hall", room, song)):
        text = kind.reply(Problem(request, json.dumps(PLAY[0][1]))).text
        assert text == f'{{"name":"play","arguments":{{{first},{last}}}}}'
    tools = json.dumps([tool("f", ["b"], a={}, b={"properties": {"x": {}, "y": {}}})])
    assert kind.reply(Problem("?", json.dumps([call("f", a=1, b={"y": 1, "x": 2})] * 2), tools=tools)).text == ",".join(
        ['{"name":"f","arguments":{"b":{"x":2,"y":1},"a":1}}'] * 2
    )
    assert kind.reply(Problem("?", NO_CALL)) == (NO_CALL_IN_WORDS, False)


# Conversations.

CHAT = [
    {"role": "system", "content": "Be brief."},
    says("Hello."),
    user("dim the hall to 3"),
    says("One moment."),
    calls(DIM),
    result("ok"),
    says("Done."),
    user("the den too, and stop"),
    calls(call("dim", room="den", level=3), call("stop")),
    result("ok"),
    result("busy"),
    calls(call("stop")),
    result("ok"),
    user("thanks"),
    says("You are welcome."),
]


def test_each_call_of_a_conversation_is_a_problem():
    data = afcurl.data([{"messages": CHAT}])
    golds = [DIM, [call("dim", room="den", level=3), call("stop")], call("stop"), NONE]
    assert [json.loads(problem.answer) for problem in data.problems] == golds
    assert data.rows == 4 and {problem.system for problem in data.problems} == {"Be brief."}
    assert data.problems[0].prompt == "dim the hall to 3"
    assert data.problems[1].prompt.split("\n\n") == [
        "dim the hall to 3",
        "Reply: One moment.",
        'Call: {"name":"dim","arguments":{"level":3,"room":"hall"}}',
        "Result: ok",
        "Reply: Done.",
        "the den too, and stop",
    ]
    assert data.problems[2].prompt.endswith("\n\nResult: ok\n\nResult: busy")


def test_sharegpt_gives_the_same_problems():
    turns = [("human", "dim"), ("function_call", json.dumps(DIM)), ("observation", "ok"), ("gpt", "Done.")]
    sharegpt = [{"from": role, "value": text} for role, text in turns * 2]
    openai = [user("dim"), calls(DIM), result("ok"), says("Done.")] * 2
    assert afcurl.data([{"conversations": sharegpt}]).problems == afcurl.data([{"messages": openai}]).problems


def test_a_chat_of_several_questions_without_calls_is_still_refused():
    with pytest.raises(afcurl.AfcurlError, match="2 user turns"):
        afcurl.data([{"messages": [user("1+1?"), says("2"), user("2+2?"), says("4")]}])


def test_a_conversation_is_held_out_whole():
    chats = [[user(f"a {n}"), calls(call("f", n=n)), user("b"), calls(call("g", n=n))] for n in range(20)]
    data = afcurl.data([{"messages": chat} for chat in chats])
    dev = data.task.kind.hold_out(Random(0).sample(list(data.problems), 40), 7)
    assert len(dev) == 6 and len({problem.prompt.split("\n")[0] for problem in dev}) == 3


# Swapping.


def swapped(problems, count=300):
    swapper = Swapper(problems)
    made = [swapper(problems[n % len(problems)], Random(n)) for n in range(count)]
    return [problem for problem in made if problem.answer != NO_CALL], made


def test_a_value_is_swapped_in_the_request_and_the_call_alike():
    made, _ = swapped(read(PLAY + LIGHT).problems)
    for problem in made:
        arguments = json.loads(problem.answer)["arguments"]
        verb = {"on": "wake", "off": "kill"}.get(arguments.get("state"))
        form = f"{verb} the {{room}} lamp {{lamp}}" if verb else "play {song} in the {room}"
        assert problem.prompt == form.format_map(arguments) and arguments["room"] in ROOMS
    songs = {calls_of(problem.answer)[0]["arguments"].get("song") for problem in made} - {None}
    assert songs > set(SONGS) and set(" ".join(songs).split()) == set(" ".join(SONGS).split())


def test_a_value_that_could_be_either_of_two_words_stays():
    rows = [("turn on the lamp on the porch", call("f", state="on")), ("turn off the lamp", call("f", state="off"))]
    assert {one.prompt for one in swapped(read(rows).problems)[0] if "porch" in one.prompt} == {rows[0][0]}


def test_a_value_from_an_earlier_turn_is_swapped_in_its_call_too():
    def chat(level, room):
        first = [user(f"hall to {level}"), calls(call("dim", room="hall", level=level)), result("ok")]
        return [*first, user(f"{room} too"), calls(call("dim", room=room, level=level))]

    problems = afcurl.data([{"messages": chat(n, room)} for n, room in ((7, "den"), (8, "attic"))]).problems
    later = [problem for problem in swapped(problems)[0] if "too" in problem.prompt]
    assert len(set(later)) > 2
    for problem in set(later):
        messages = chat(**calls_of(problem.answer)[0]["arguments"])
        assert problem == afcurl.data([{"messages": messages}]).problems[1]


def test_no_call_is_taught_after_a_result_unless_the_data_goes_on_there():
    chain = [user("find Ann"), calls(call("find")), result("7"), calls(call("ring"))]
    _, made = swapped(afcurl.data([{"messages": chain}]).problems)
    finished = {calls_of(one.prompt.split("\n\n")[-2][6:])[0]["name"] for one in made if one.answer == NO_CALL}
    assert finished == {"ring"}


# Grading and scores.


def grade(text, gold=DIM, declines=False):
    judge = judge_for(Calls(declines=declines), load_config("default", {"region.kind": "json"}).for_judge)
    return judge.grade(Problem("?", json.dumps(gold)), Completion(text))


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "dim", "parameters": {"room": "hall", "level": 3}}',
        '<tool_call>[{"name": "dim", "args": {"room": "hall", "level": 3}}]</tool_call>',
        json.dumps(calls(DIM)),
        json.dumps(calls(DIM)["tool_calls"]),
        '{"function": "dim", "arguments": {"room": "hall", "level": 3}}',
        '<function=dim>{"room": "hall", "level": 3}</function>',
        "<function=dim>\n<parameter=room>\nhall\n</parameter>\n<parameter=level>\n3\n</parameter>\n</function>",
        '[TOOL_CALLS]dim[ARGS]{"room": "hall", "level": 3}',
        "<think>dim(level=1)</think>[dim(room='hall', level=3)]",
        '```tool_code\ndim(room="hall", level=3)\n```',
    ],
)
def test_a_models_own_syntax_for_a_call_is_accepted(text):
    assert grade(text).correct
    assert not grade(text, call("dim", room="hall", level=4)).correct


@pytest.mark.parametrize(
    "text", ['{"room": "hall"}', '{"name": "Ann", "age": 3}', "dim(__import__('os'))", "dim(", " "]
)
def test_what_is_no_call_is_no_answer(text):
    assert not grade(text).boxed


def test_words_mean_that_no_call_is_due():
    assert grade(NO_CALL_IN_WORDS, NONE).correct and grade(NO_CALL, NONE).correct
    assert grade("I cannot.", NONE, declines=True).correct
    assert not grade("I cannot.", NONE).boxed
    assert not grade('{"name": "dim", "argu', NONE, declines=True).boxed


def test_fields_say_what_went_wrong():
    gold = call("play", song="so what", room="den")
    answers = [gold, call("play", song="so", room="den"), call("play", album="so what"), call("stop"), None]
    texts = [answer and json.dumps(answer) for answer in answers]
    attempts = [[Attempt("?", json.dumps(gold), "", 1, True, text, *[text == texts[0]] * 3)] for text in texts]
    fields = Calls().details(attempts)["fields"]
    assert (fields["call"], fields["name"]) == (1 / 5, 3 / 5)
    assert fields["argument_f1"] == 2 * 3 / (10 + 5)
    assert fields["arguments"]["song"] == {"count": 5, "precision": 1 / 2, "recall": 1 / 5, "f1": 2 / 7}
    assert set(fields["mistakes"]) == {
        *("song is too short", "song is given as album", "room is left out"),
        *("stop is called for play", "No call can be read"),
    }


def test_the_tagger_finds_new_values_and_classifies_those_that_are_not_copied():
    data = read(PLAY + LIGHT)
    new = [("play red rain in the den", call("play", song="red rain", room="den"))]
    new += [("kill the attic lamp 7", call("light", state="off", room="attic", lamp=7))]
    (answers,) = data.task.kind.baselines(data.problems, [Problem(question) for question, _ in new]).values()
    assert [*map(json.loads, answers)] == [gold for _, gold in new]


def test_a_request_on_another_topic_is_unfamiliar():
    data = afcurl.data("commands")
    familiarity = Familiarity(data.problems[:300], data.task.kind)
    usual = [familiarity.of(problem, problem.answer) for problem in data.problems[300:500]]
    assert 0.8 < sum(share == 1 for share in usual) / len(usual) < 0.97
    for text in ("who wrote Middlemarch", "my card was declined abroad", "量子力学とは"):
        assert familiarity.of(Problem(text), data.problems[0].answer) < 0.05
