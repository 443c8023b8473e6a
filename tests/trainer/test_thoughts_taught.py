"""`teach.thoughts` teaches a solution whole."""

import pytest
import tiny
from folders import lines
from served import saying

import afcurl

SETTINGS = {"teach.thoughts": True, "validation.every": 0, "runtime.dtype": "float32"}
WHOLE = "<think>\n3 * 4 = 12\n</think>\n\nIt is \\boxed{12}."
CHAT = [
    {"role": "user", "content": "3 * 4?"},
    {"role": "assistant", "content": "12", "reasoning_content": "3 * 4 = 12"},
]
BARE = "<think>\n3 * 4 = 12\n</think>\n\n\\boxed{12}"


def taught(model, row, **settings):
    afcurl.train(model=model, data=[row], steps=1, batch_size=1, settings=SETTINGS | settings)
    return lines("run/rollouts.jsonl")[0]["completion"]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"question": "3 * 4?", "answer": 12, "solution": WHOLE}, WHOLE),
        ({"question": "3 * 4?", "answer": WHOLE.removeprefix("<think>\n")}, WHOLE),
        ({"question": "3 * 4?", "answer": 12, "reasoning_content": "3 * 4 = 12"}, BARE),
        ({"messages": CHAT}, BARE),
    ],
)
def test_the_thought_is_taught_however_the_row_holds_it(model_folder, row, expected):
    assert taught(model_folder, row) == expected


def test_a_template_that_opens_the_thought_does_not_get_a_second_tag():
    model = tiny.save("model", template=tiny.THINKING)
    assert taught(model, {"question": "3 * 4?", "answer": WHOLE}) == WHOLE.removeprefix("<think>\n")


def test_a_teachers_reply_is_taught_whole_in_the_runs_own_marker(model_folder, server):
    server.reply = lambda body: saying(WHOLE)
    completion = taught(
        model_folder, {"question": "3 * 4?", "answer": 12}, **{"teacher.model": server.url, "region.kind": "tag"}
    )
    assert completion == "<think>\n3 * 4 = 12\n</think>\n\nIt is 12.\n<answer>12</answer>"


def test_a_thought_comes_before_a_set_of_labels(model_folder):
    rows = [{"text": f"Q{n}", "labels": ["hot", "wet"][: n % 2 + 1], "reasoning_content": "Look."} for n in range(4)]
    afcurl.train(model=model_folder, data=rows, steps=1, settings=SETTINGS)
    expected = {f"<think>\nLook.\n</think>\n\n\\boxed{{{gold}}}" for gold in ("hot", "hot, wet")}
    assert {line["completion"] for line in lines("run/rollouts.jsonl")} == expected


def test_without_the_setting_the_thought_is_left_out(model_folder):
    row = {"question": "3 * 4?", "answer": "<think>Hm.</think>3 * 4 = 12\n\\boxed{12}"}
    assert taught(model_folder, row, **{"teach.thoughts": False}) == "3 * 4 = 12\n\\boxed{12}"


@pytest.mark.parametrize(
    ("solution", "reason"),
    [("<think>So \\boxed{12}, but wait", "its thought is cut off"), ("<think>3 + 4 = 7</think>", "comes to '7'")],
)
def test_a_thought_that_is_cut_off_or_wrong_is_not_taught(model_folder, caplog, solution, reason):
    rows = [{"question": "4 * 3?", "answer": 12, "solution": text} for text in (solution, WHOLE)]
    rows[1]["question"] = "3 * 4?"
    afcurl.train(model=model_folder, data=rows, steps=1, batch_size=2, settings=SETTINGS)
    assert {line["completion"] for line in lines("run/rollouts.jsonl")} == {WHOLE}
    assert reason in caplog.text


def test_a_data_sets_own_tags_are_not_taught(model_folder):
    thought = "<|begin_of_thought|>3 * 4 = 12<|end_of_thought|>"
    solution = thought + "<|begin_of_solution|>It is \\boxed{12}.<|end_of_solution|>"
    assert taught(model_folder, {"question": "3 * 4?", "answer": 12, "solution": solution}) == WHOLE
