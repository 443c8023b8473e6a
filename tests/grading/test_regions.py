from pathlib import Path

import pytest
import tiny
import transformers
from hypothesis import given
from hypothesis import strategies as st
from setups import judge_of
from tokenizers import Tokenizer, decoders, models

from afcurl.core.config import load_config
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion, Problem
from afcurl.policy.chat import Chat

REGIONS = {
    "boxed": {},
    "tag": {"kind": "tag"},
    "delimiter": {"kind": "delimiter"},
    "regex": {"kind": "regex", "pattern": r"⇒ (?P<answer>[^;\n]+);", "example": "⇒ {answer};"},
}
TASKS = {
    name: judge_of(load_config("default", {"region": region, "grader.kind": "exact"}))
    for name, region in REGIONS.items()
}

prose = st.lists(st.sampled_from([*"ab 1.\n{}é€数🙂\\", "👩‍🔬", "heat ", "answer ", "box"])).map("".join)
answers = st.text("xy12é数🙂", min_size=1)


def graded(region, text, finished=True):
    task = TASKS[region] if isinstance(region, str) else judge_of(load_config("default", {"region": region}))
    return task.grade(Problem("Q?", "7"), Completion(text, finished))


@given(st.sampled_from(list(REGIONS)), prose, answers, prose, answers, prose)
def test_weights_start_at_the_first_answer_and_the_last_is_graded(name, before, first, between, last, after):
    region = TASKS[name].region
    marked = [region.opening + answer + region.closing + "\n" for answer in (first, last)]
    one = graded(name, f"{before} {marked[0]}{after}")
    assert (one.extracted, one.answer_start, one.valid) == (first, len(before) + 1, True)
    two = graded(name, f"{before} {marked[0]}{between} no, {marked[1]}{after}")
    assert (two.extracted, two.answer_start, two.valid) == (last, len(before) + 1, first == last)


@given(st.sampled_from(list(REGIONS)), prose, answers)
def test_an_answer_that_is_cut_off_is_none(name, before, answer):
    assert not graded(name, f"{before} {TASKS[name].region.opening}{answer}", finished=False).boxed


@given(st.sampled_from(list(REGIONS)), prose)
def test_text_without_a_marker_or_with_an_empty_one_has_no_region(name, text):
    region = TASKS[name].region
    for completion in (text, f"{text} {region.opening}{region.closing}"):
        result = graded(name, completion)
        assert (result.extracted, result.answer_start) == (None, None)


@given(st.recursive(answers, lambda inner: st.builds("{}{{{}}}\\{{".format, inner, inner)), prose)
def test_a_box_holds_nested_and_escaped_braces(answer, after):
    assert graded("boxed", f"\\boxed{{{answer}}}{after}").extracted == answer


def byte_fallback_tokenizer():
    """Like Llama 2's: unknown characters become bytes, and a leading space is dropped in decoding."""
    vocabulary = ["</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"ab1.{}\\ "]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(vocabulary)}, [], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")


@pytest.mark.parametrize(
    "tokenizer", [tiny.tokenizer(), byte_fallback_tokenizer()], ids=["byte level", "byte fallback"]
)
@given(pieces=st.lists(prose.filter(bool), min_size=1, max_size=3), data=st.data())
def test_a_character_maps_to_the_first_token_that_holds_part_of_it(tokenizer, pieces, data):
    """The pieces are tokenised apart, as sampled ids need not be those that their text would get."""
    chat, tokens, ends = Chat(tokenizer, "", {}), (), []
    for number, piece in enumerate(pieces):
        encoded = tokenizer(piece, add_special_tokens=False, return_offsets_mapping=True)
        tokens += tuple(encoded["input_ids"])
        ends += [len("".join(pieces[:number])) + end for _, end in encoded["offset_mapping"]]
    assert chat.decode(tokens) == "".join(pieces)
    offset = data.draw(st.integers(0, len("".join(pieces)) - 1))
    assert chat.token_at((*tokens, chat.end_id), offset) == next(n for n, end in enumerate(ends) if end > offset)


def test_broken_bytes_before_the_marker_do_not_move_it():
    chat = Chat(tiny.tokenizer(), "", {})
    before = chat.encode("🙂")[:2] + chat.encode(" a") + chat.encode("数")[1:] + chat.encode(".")
    tokens = before + chat.encode("\\boxed{7}")
    assert chat.token_at(tokens, chat.decode(tokens).index("\\boxed")) == len(before)


@pytest.mark.parametrize(
    ("region", "text", "extracted"),
    [
        ("delimiter", "**Answer:** 7.\nThanks", "7"),
        ("delimiter", "**answer**:\n7", "7"),
        ("delimiter", "Answer: Answer: 7", "7"),
        ({"kind": "delimiter", "delimiter": "####"}, "3 + 4\n#### 7", "7"),
        ({"kind": "tag", "tag": "<result>"}, "<RESULT>\n7\n</RESULT>", "7"),
        ("tag", "In <answer> tags: <answer>7</answer>", "7"),
        ("tag", "<answer>6</answer> or <answer>7</answer>", "6, 7"),
        ("boxed", "\\boxed{6}$, \\text{ or } $\\boxed{7}", "6, 7"),
        ("boxed", "\\boxed{7}, \\boxed{7}", "7"),
        ("boxed", "Put it in \\boxed format, as \\boxed{\\,} or \\boxed{\\text{ }}.", None),
        ("boxed", "$\\boxed 72$", "72"),
        ("boxed", "\\boxed\\frac{1}{2}.", "\\frac{1}{2}"),
        ("boxed", "\\boxed{oops \\boxed{7}", "7"),
        ({"kind": "tail"}, "It is 3 + 4, so 7 apples.", "7"),
    ],
)
def test_as_models_write_it(region, text, extracted):
    assert graded(region, text).extracted == extracted


def test_the_tail_is_read_alone_and_only_if_the_completion_ends():
    task, problem = judge_of(load_config("default", {"region.kind": "tail"})), Problem("Q?", "go", ("go", "stop"))
    text = "Not stop, I would say. So: go"
    result = task.grade(problem, Completion(text, tail_start=20))
    assert (result.correct, result.answer_start) == (True, 20)
    assert not task.grade(problem, Completion(text, tail_start=0)).boxed
    assert not task.grade(problem, Completion(text, finished=False, tail_start=20)).boxed


def test_the_users_rule():
    Path("rule.py").write_text(
        "def find(text):\n    return (text.index('@') + 1, len(text)) if '@' in text else None\n"
    )
    region = {"kind": "function", "function": "rule.py:find", "example": "@{answer}"}
    assert graded(region, "so @7").correct
    assert not graded(region, "so 7").boxed
    with pytest.raises(AfcurlError, match="Did you mean 'find'"):
        graded(region | {"function": "rule.py:fnd"}, "")


def test_the_prompt_names_the_regions_marker():
    assert [TASKS[name].system.rpartition("format ")[2] for name in ("boxed", "tag", "delimiter")] == [
        "\\boxed{}.",
        "<answer></answer>.",
        "Answer: ....",
    ]
