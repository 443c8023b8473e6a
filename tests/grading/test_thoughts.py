"""An answer inside a thought is no answer."""

import json

import pytest
import tiny
from scripted import attempts_of, sampler_for

import afcurl
from afcurl.core.config import Config
from afcurl.core.types import Completion, Problem
from afcurl.grading.regions import make_region
from afcurl.grading.thoughts import after_prompt, split_thought

CALL = '{"name": "set_kiln", "arguments": {"degrees": 600}}'
MARKED = {"boxed": "\\boxed{12}", "delimiter": "Answer: 12\n", "tag": "<answer>12</answer>", "json": CALL}


@pytest.mark.parametrize("region", MARKED)
@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("<think>It might be MARKED but let me check whether", False),
        ("<think>It might be MARKED No.</think>\nThere are 15 mugs.", False),
        ("It might be MARKED No.</think>\nThere are 15 mugs.", False),
        ("<think>Hm.</think> Wait. <think>MARKED", False),
        ("<think>It might be \\boxed{14}, or Answer: 14, or <answer>14</answer>, or {</think>\nMARKED", True),
        ("Hm.</think>MARKED <think>Or is it", True),
    ],
)
def test_only_an_answer_outside_every_thought_counts(region, text, counts):
    row = {"completion": text.replace("MARKED", MARKED[region]), "answer": CALL if region == "json" else "12"}
    (grade,) = afcurl.grade([row], settings={"region.kind": region})
    assert (grade["correct"], grade["boxed"]) == (counts, counts)


@pytest.mark.parametrize(("template", "opening"), [(tiny.CHATML, "<think>"), (tiny.THINKING, "")])
def test_a_box_in_an_open_thought_earns_nothing_but_starts_the_answers_weights(template, opening):
    text = opening + "It is \\boxed{12}"
    sampler = sampler_for(tiny.save("model", template=template), "paper", script=lambda _: text)
    (rollout,) = sampler.stage.rollouts(300, [Problem("How many?", "12")])
    assert (rollout.terms.correct, rollout.terms.format) == (0, 0)
    assert rollout.grade.answer_start == text.index("\\boxed")
    (attempt,) = attempts_of(sampler, [Problem("How many?", "12")], 1)
    assert not attempt.correct_within and attempt.think_chars == len("It is \\boxed{12}")


def test_a_tag_in_the_question_opens_no_thought(model_folder):
    sampler = sampler_for(model_folder, script=lambda _: "\\boxed{7}")
    (attempt,) = attempts_of(sampler, [Problem("How many letters has <think> with its brackets?", "7")], 1)
    assert attempt.correct and attempt.think_chars == 0


def test_the_lenient_reading_takes_the_reply_over_the_thought(model_folder):
    sampler = sampler_for(model_folder, script=lambda _: "<think>It is 14.</think> I cannot tell.")
    assert not attempts_of(sampler, [Problem("How many?", "14")], 1)[0].lenient


@pytest.mark.parametrize("text", ["<think>\n2 + 2\n</think>\n\nIt is 4.", "2 + 2</think>It is 4."])
def test_a_thought_is_split_from_its_reply(text):
    assert split_thought(text) == ("2 + 2", "It is 4.")


def test_a_thought_is_opened_once():
    whole = "<think>\nHm.\n</think>\n\n4"
    assert after_prompt(whole, "<|assistant|>") == whole
    assert after_prompt(whole, "<|assistant|><think>\n") == "Hm.\n</think>\n\n4"
    assert after_prompt("4", "<|assistant|><think>\n") == "</think>\n\n4"
    assert after_prompt(whole, "<|assistant|><thought>\n") == "Hm.\n</thought>\n\n4"


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("<thought>", "</thought>"), ("<seed:think>", "</seed:think>"), ("<|channel>thought", "<channel|>")],
)
def test_other_models_tags_count_alike_and_are_closed_in_kind(opening, closing):
    texts = [f"{opening}\\boxed{{7}}{closing}No.", f"{opening}\\boxed{{7}}", f"{opening}Hm.{closing}\\boxed{{7}}"]
    grades = afcurl.grade([{"completion": text, "answer": "7"} for text in texts])
    assert [grade["correct"] for grade in grades] == [False, False, True]
    assert make_region(Config().region).cue_after(Completion(texts[1])).startswith(f"\n{closing}")


@pytest.mark.parametrize("thought", ["", '<think>It is 5" long, "or so.</think>'])
@pytest.mark.parametrize("text", ["use <think> tags", "end </think> here", "<think>x</think>"])
def test_a_tag_inside_a_json_string_is_only_text(thought, text):
    gold = json.dumps({"note": text})
    (grade,) = afcurl.grade([{"completion": thought + gold, "answer": gold}])
    assert grade["correct"] and json.loads(grade["extracted"]) == {"note": text}


@pytest.mark.parametrize(
    ("region", "text", "expected"),
    [
        ("delimiter", "Answer: 7<think>Answer: 9</think>", "7"),
        ("delimiter", "<think>Hm.</think>Answer: 7</think>", "7"),
        ("tail", "<think>7</think>", None),
    ],
)
def test_a_tag_is_no_part_of_an_answer(region, text, expected):
    (grade,) = afcurl.grade([{"completion": text, "answer": "7"}], settings={"region.kind": region})
    assert grade["extracted"] == expected
