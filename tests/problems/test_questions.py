"""What belongs to a question reaches the model: its options, its system turn, and the names of its labels."""

import csv
import json
from pathlib import Path

import datasets
import folders
import pytest
from places import DATA
from pretend import reply_with
from setups import judge_of, setup_of

import afcurl
from afcurl.core.config import load_config
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion
from afcurl.rollout.opening import open_chat

FAULTS = DATA / "faults"
TEXTS, LETTERED = ["chalk", "glass", "copper"], "Metal?\nA) chalk\nB) glass\nC) copper"


def read(*records, name="a.jsonl", **settings):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return afcurl.data(name, settings=settings)


def is_right(problem, answer):
    return judge_of(load_config()).grade(problem, Completion(f"\\boxed{{{answer}}}")).correct


@pytest.mark.parametrize(
    "record",
    [
        {"question": "Metal?", "choices": TEXTS, "answer": "copper"},
        {"question": "Metal?", "choices": TEXTS, "answer": 3},
        {"question": "Metal?", "choices": TEXTS, "answer": "(c)"},
        {"question": "Metal?", "options": ["A)chalk", "B)glass", "C)copper"], "rationale": "So.", "correct": "C"},
        {"question": "Metal?", "choices": {"text": TEXTS, "label": ["1", "2", "3"]}, "answerKey": "3"},
        {
            "question": {
                "stem": "Metal?",
                "choices": [{"text": t, "label": n} for t, n in zip(TEXTS, "ABC", strict=True)],
            },
            "answerKey": "C",
        },
        {"passage": "", "question": "Metal?", "options": ["(A)chalk", "(B)glass", "(C)copper"], "label": "C"},
        {"question": "Metal?", "options": "A) chalk B) glass C) copper", "answer": "C) copper"},
        {"question": "Metal?", "options": dict(zip("ABC", TEXTS, strict=True)), "answer": "C"},
        {"question": "Metal?", "choices": "['chalk' 'glass' 'copper']", "answer": "C"},
        {"Question": "Metal?", "A": "chalk", "B": "glass", "C": "copper", "D": "", "Answer": "c"},
        {"question": "Metal?", "Option 1": "chalk", "Option 2": "glass", "Option 3": "copper", "answer": "Copper"},
        {"question": LETTERED, "choices": TEXTS, "answer": "C"},
    ],
)
def test_options_are_lettered_in_the_question(record):
    (problem,) = read(record).problems
    assert (problem.prompt, problem.answer, problem.choices) == (LETTERED, "C", ("A", "B", "C"))
    answers = ["c", "C) copper", "copper", "B", "C) glass", "glass"]
    assert [is_right(problem, answer) for answer in answers] == [True] * 3 + [False] * 3


def test_the_whole_file_says_whether_a_number_is_an_index_and_doubt_is_refused():
    assert [problem.answer for problem in afcurl.data(FAULTS / "options-index.jsonl").problems] == ["C", "C", "A"]
    record = {"question": "Legs?", "choices": ["4", "3", "2"], "answer": 2}
    with pytest.raises(AfcurlError, match=r"item 1: the answer '2' may be.*columns\.option_by="):
        read(record)
    ways = ("index0", "index1", "text")
    assert [read(record, columns={"option_by": way}).problems[0].answer for way in ways] == ["C", "B", "C"]
    dataset = read(record | {"answer": "B"}, record | {"answer": "E"})
    assert dataset.skipped == ("a.jsonl, line 2: its answer 'E' names none of its 3 options",)


def test_what_only_looks_like_options_is_not_lettered():
    shared = read(*({"question": f"Q{n}", "choices": TEXTS, "answer": TEXTS[n]} for n in range(2))).problems[1]
    assert (shared.prompt, shared.answer, shared.choices) == ("Q1", "glass", tuple(TEXTS))
    sums = read({"question": "Sum?", "a": 10, "b": 20, "c": 30, "answer": 60})
    assert (sums.problems[0].prompt, sums.task.reader.unused) == ("Sum?", ("a", "b", "c"))


def test_a_system_turn_reaches_the_model_in_every_command(model_folder, cli, monkeypatch):
    shown = cli("data", FAULTS / "system-turn.jsonl", "--json").records[0]
    assert (shown["system"], shown["prompt"]) == (
        "Stop the belt above 70 C. Otherwise run it.",
        "The bearing is at 81 C.",
    )
    read(*({"system": f"Say {n}.", "question": "Well?", "answer": n} for n in range(20)))
    requests = reply_with(monkeypatch, *[lambda number: f"\\boxed{{{number}}}"] * 2)
    afcurl.train(
        model=model_folder, data="a.jsonl", steps=1, settings={"prompt.system": "Box it.", "teach.enabled": False}
    )
    (result,) = afcurl.evaluate("run", "a.jsonl", base=False)
    assert (result["problems"], result["accuracy"], result["trained_on"]) == (20, 1, 8)
    assert afcurl.predict("run", "a.jsonl")[7]["prediction"] == "7"
    assert next(afcurl.ask("run", afcurl.data("a.jsonl").problems[9:10])).extracted == "9"
    sent = open_chat(load_config("run/config.toml").for_model).decode(requests[-1].prompt)
    assert sent.startswith("<|start|>system\nSay 9.\n\nBox it.<|end|>\n<|start|>user\nWell?")


def test_a_chat_with_a_picture_is_reported():
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is it?"}]}
    with pytest.raises(AfcurlError, match=r"a part that is not text \(image\)"):
        read({"prompt": [turn], "answer": "cat"})


def test_any_of_several_golds_is_right_but_a_list_of_roots_is_one():
    problem = afcurl.data(FAULTS / "several-golds.jsonl").problems[0]
    assert [is_right(problem, a) for a in ("bearing", "Main bearing", "bearing, main bearing")] == [True, True, False]
    roots = read({"question": "Roots?", "answer": [2, 3]}).problems[0]
    assert [is_right(roots, answer) for answer in ("3, 2", "2")] == [True, False]
    assert read({"question": "Q", "answers": {"text": ["7", "8"], "answer_start": [0, 4]}}).problems[0].also == ("8",)


def test_a_class_label_gives_its_names_from_the_hub_and_from_its_parquet_file(monkeypatch):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"]))
    table = datasets.Dataset.from_dict({"text": list("abcde"), "label": [0, 1, 0, 1, -1]}, features)
    table.to_parquet("a.parquet")
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: table)
    for dataset in map(afcurl.data, ("someone/moods", "a.parquet")):
        assert dataset.labels == {"neg": 2, "pos": 2} and dataset.skipped[0].endswith("row 5: it is unlabelled")


@pytest.mark.parametrize(("name", "count"), [("many-labels.csv", 25), ("hindi-labels.csv", 2), ("stray-label.csv", 2)])
def test_labels_are_found_and_the_kind_is_shown(name, count, cli):
    assert len(afcurl.data(FAULTS / name).labels) == count
    assert "Kind of answer: labels" in cli("data", FAULTS / name).stdout


def test_labels_that_are_numbers_can_be_listed(cli):
    read({"question": "Q", "answer": 0})
    assert cli("data", "a.jsonl", "--set", "grader.choices=0,1", "--json").records[0]["choices"] == ["0", "1"]


@pytest.mark.parametrize(
    ("parts", "labels"),
    [
        ((["heat", "run"] * 2, ["Run", "cool"] * 2), ("cool", "heat", "run")),
        ((["heat"] * 3, ["cool"] * 3), ("cool", "heat")),
        ((["heat", "run"] * 2, [3, 14, 15]), ()),
    ],
)
def test_the_labels_of_several_files_are_their_union(parts, labels):
    for name, golds in zip("ab", parts, strict=True):
        with Path(f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("question", "answer"), *((f"{name}{n}", g) for n, g in enumerate(golds))])
    assert setup_of("default", {"data": ["a.csv", "b.csv"]}).task.kind.choices == labels


def test_training_names_the_columns_that_the_model_is_not_shown(model_folder, cli):
    read(*({"question": f"Q{n}", "hint": "Look.", "answer": n} for n in range(3)))
    flags = folders.flags(steps=1, **{"teach.enabled": False})
    shown = cli("train", "--model", model_folder, "--data", "a.jsonl", *flags).stderr
    assert "not shown these columns: hint" in shown
