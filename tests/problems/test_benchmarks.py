"""The named data sets: from local copies where they are present, and through `datasets` in the hub's layouts."""

import json
import re
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
from places import ROOT
from setups import judge_of

import afcurl
from afcurl.core.config import Config
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion

ROWS = {"gsm8k": 1319, "math500": 500, "minerva": 272, "olympiadbench": 674, "amc23": 40}
ROWS |= {"aime24": 30, "aime25": 30, "brumo25": 30, "cmimc25": 40, "hmmt25": 30}
# Neighbours in a benchmark that are one value in two spellings.
SPELLINGS = {("5", "x=5")}


@pytest.mark.parametrize(("name", "rows"), ROWS.items())
def test_every_gold_is_right_against_itself_and_wrong_against_another(public_data, name, rows):
    problems, task = afcurl.data(name).problems, judge_of(Config())
    assert len(problems) == rows
    for problem, other in zip(problems, problems[1:] + problems[:1], strict=True):
        own = task.grade(problem, Completion(f"So it is \\boxed{{\\displaystyle {problem.answer}}}."))
        assert own.correct and own.valid, problem.answer
        if re.sub(r"[$ ]", "", problem.answer) != re.sub(r"[$ ]", "", other.answer):
            same = task.grade(problem, Completion(f"\\boxed{{{other.answer}}}")).correct
            assert same == ((problem.answer, other.answer) in SPELLINGS), (problem.answer, other.answer)


def test_the_training_sets_and_two_files_of_users(public_data):
    assert len(afcurl.data("gsm8k:train").problems) == 7473
    math = afcurl.data("math:train")
    assert (len(math.problems), len(math.skipped)) == (7470, 4)
    svamp, raw = afcurl.data(public_data / "svamp/test.jsonl"), (public_data / "svamp/test.jsonl").read_text()
    first = json.loads(raw.splitlines()[0])
    assert (len(svamp.problems), svamp.problems[0].prompt) == (1000, f"{first['Body']} {first['Question']}")
    assert [len(afcurl.data(public_data / f"mawps/{s}.jsonl").problems) for s in ("train", "dev", "test")] == [
        1100,
        250,
        500,
    ]


SOLUTION = "First \\boxed{1}, and so \\boxed{27}."
HUB = [
    ("gsm8k:train", ("openai/gsm8k", "main", "train"), {"question": "Q?", "answer": "9 * 3 = 27\n#### 27"}),
    ("math:train", ("DigitalLearningGmbH/MATH-lighteval", None, "train"), {"problem": "Q?", "solution": SOLUTION}),
    ("math500", ("HuggingFaceH4/MATH-500", None, "test"), {"problem": "Q?", "solution": "Long.", "answer": "27"}),
    ("minerva", ("math-ai/minervamath", None, "test"), {"question": "Q?", "answer": "27"}),
    (
        "olympiadbench",
        ("Hothan/OlympiadBench", "OE_TO_maths_en_COMP", "train"),
        {"question": "Q?", "context": None, "solution": ["Long."], "final_answer": ["27"]},
    ),
    ("amc23", ("math-ai/amc23", None, "test"), {"question": "Q?", "answer": 27.0}),
    ("aime24", ("HuggingFaceH4/aime_2024", None, "train"), {"problem": "Q?", "solution": "Long.", "answer": "027"}),
    ("aime25", ("MathArena/aime_2025", None, "train"), {"problem_idx": 1, "problem": "Q?", "answer": 27}),
    ("brumo25", ("MathArena/brumo_2025", None, "train"), {"problem": "Q?", "answer": "27"}),
    ("cmimc25", ("MathArena/cmimc_2025", None, "train"), {"problem": "Q?", "answer": "27"}),
    ("hmmt25", ("MathArena/hmmt_feb_2025", None, "train"), {"problem": "Q?", "answer": "27"}),
    ("someone/sums:easy:dev", ("someone/sums", "easy", "dev"), {"input": "Q?", "target": "27"}),
]


@pytest.mark.parametrize(("name", "address", "row"), HUB, ids=[name for name, _, _ in HUB])
def test_the_hub_path_on_a_local_copy(name, address, row, monkeypatch, tmp_path):
    datasets.Dataset.from_list([row]).to_parquet("copy.parquet")

    def load_dataset(hub_id, config, split):
        assert (hub_id, config, split) == address
        return datasets.Dataset.from_parquet("copy.parquet", cache_dir=tmp_path / "cache")

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    (problem,) = afcurl.data(name).problems
    assert (problem.prompt, float(problem.answer)) == ("Q?", 27)


def test_a_name_is_first_looked_up_locally_and_a_failure_says_how(monkeypatch, tmp_path):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(datasets, "load_dataset", offline)
    with pytest.raises(AfcurlError, match=r"(?s)openai/gsm8k.*no route.*AFCURL_DATA"):
        afcurl.data("gsm8k")
    Path("gsm8k").mkdir()
    Path("gsm8k/test.csv").write_text("question,answer\nQ?,1\n")
    monkeypatch.setenv("AFCURL_DATA", str(tmp_path))
    assert afcurl.data("GSM8K").problems[0].prompt == "Q?"


def test_the_splits_of_mawps_are_rebuilt_from_one_file_of_all_its_rows(public_data):
    def split():
        return subprocess.run([sys.executable, ROOT / "benchmarks" / "mawps.py", "all.jsonl"], capture_output=True)

    names = [f"mawps/{name}.jsonl" for name in ("train", "dev", "test")]
    rows = sorted(line for name in names for line in (public_data / name).read_text().splitlines(keepends=True))
    Path("all.jsonl").write_text("".join(rows))
    assert split().returncode == 0
    assert all(afcurl.data(name).problems == afcurl.data(public_data / name).problems for name in names)
    ours, theirs = (afcurl.data(folder / "mawps/train-worked.jsonl").problems for folder in (Path(), public_data))
    assert [(one, one.solution) for one in ours] == [(one, one.solution) for one in theirs]
    assert afcurl.data("mawps/train-50.jsonl").solutions == 50
    Path("all.jsonl").write_text("".join(rows[1:]))
    assert b"does not hold the problems" in split().stderr
