"""A function as the reward, with no gold and no marker."""

import json
from pathlib import Path
from random import Random
from statistics import fmean

import folders
import numpy
import pytest
from verdicts import verdict_on

import afcurl
from afcurl import AfcurlError
from afcurl.core.attempts import Attempt
from afcurl.core.stats import paired_change, paired_difference
from afcurl.results.comparison import compare
from afcurl.tasks.reward import NoGolds, UserReward

ROWS = [{"Prompt": f"Pump {n}?", "Letter": "ae"[n % 2], "n": n} for n in range(20)]
UNSEEN = [{"Prompt": f"Fan {n}?", "Letter": "ae"[n % 2], "n": n} for n in range(30)]
SMALL = {"runtime.dtype": "float32", "optimizer.lr": 0.01, "validation.problems": 4, "validation.every": 2}
BY_REWARD = UserReward(NoGolds())
SOURCE = "def letters(completion, row):\n    return completion.count(row['Letter']) / 10\n"


def letters(completion, row):
    return completion.count(row["Letter"]) / 10


def length(completion, row):
    return numpy.float32(len(completion) + row["n"])


def train(model, out="run", settings=None, **more):
    options = {"data": ROWS, "reward": letters, "steps": 4, "batch_size": 2, "max_new_tokens": 12} | more
    return afcurl.train(model=model, out=out, settings=SMALL | (settings or {}), progress=False, **options)


def test_the_reward_is_the_weighted_sum_and_each_term_is_logged(model_folder):
    run = train(model_folder, reward=[letters, (length, -0.5)])
    rows, rollouts = {row["Prompt"]: row for row in ROWS}, folders.lines("run/rollouts.jsonl")
    for one in rollouts:
        terms = {f.__name__: f(one["completion"], rows[one["prompt"]]) for f in (letters, length)}
        assert one["terms"] == terms and one["reward"] == terms["letters"] - 0.5 * float(terms["length"])
        assert one["correct"] is None and not one["guided"]
    assert not all(one["finished"] for one in rollouts) and len(rollouts) == 4 * 2 * 4
    first = folders.lines("run/metrics.jsonl")[0]
    assert first["terms"]["length"] == fmean(one["terms"]["length"] for one in rollouts[:8])
    assert first["accuracy"] is first["boxed_rate"] is run.after["accuracy"] is None
    lengths = [len(one["completion"]) + rows[one["prompt"]]["n"] for one in run.after["completions"]]
    assert run.after["terms"]["length"] == fmean(lengths)
    assert run.after["reward"] == pytest.approx(run.after["terms"]["letters"] - 0.5 * fmean(lengths))
    best = max((line["reward"], line["step"]) for line in folders.lines("run/validation.jsonl"))[1]
    assert afcurl.evaluate(run, UNSEEN[:2], reward=[letters, length])[0]["step"] == best


def test_a_model_learns_its_reward_and_every_view_says_so(model_folder, cli):
    def vowels(completion, row):
        return sum(letter in "aeiou" for letter in completion) / 12

    sampled = {"validation.every": 20, "sampling.greedy": False, "sampling.temperature": 1, "optimizer.lr": 0.005}
    run = train(model_folder, reward=vowels, steps=20, batch_size=4, settings=sampled)
    (result,) = results = afcurl.evaluate(run, UNSEEN, reward=vowels)
    change = result["reward_change"]
    assert result["verdict"] == "better" and change["low"] > 0 and result["accuracy"] is result["gain"] is None
    assert change["difference"] == pytest.approx(result["reward"] - result["base"]["reward"])
    assert "Better than every cheaper alternative. Reward is" in repr(results) and "reward " in repr(run)
    afcurl.export(run, out="adapter")
    for page in (afcurl.report(run), "adapter/README.md", "run/eval/results.md"):
        text = Path(page).read_text(encoding="utf-8")
        assert "Reward is " in text and "Term vowels" in text and "Accuracy" not in text
    assert "term vowels" in Path("run/eval/completions.csv").read_text(encoding="utf-8")
    (predicted,) = afcurl.predict(run, UNSEEN[:1])
    assert predicted["prediction"] == cli("ask", "run", "Fan 0?", "--json").records[0]["completion"].strip()


def test_it_resumes_bit_for_bit_from_python_and_from_a_file(model_folder, cli):
    train(model_folder, "whole", steps=6)
    train(model_folder, steps=6, callbacks=[lambda event: event["step"] == 2 and "stop"])
    assert folders.saved("run")[-1] == 2
    train(model_folder)
    Path("mine.py").write_text(SOURCE)
    shown = cli("train", "run/config.toml", "--out=run", "--steps=6", "--set=reward.function=mine.py:letters").stdout
    assert folders.outcome("run") == folders.outcome("whole") and "Reward is " in shown
    assert any(line["grad_norm"] for line in folders.lines("run/metrics.jsonl")[2:])
    assert "Term letters" in cli("eval", "run", "--data", "run/data/data.jsonl", "--limit", 3).stdout


def test_other_data_or_another_reward_is_refused_and_a_missing_function_is_named(model_folder, cli):
    train(model_folder, steps=2)
    stored = folders.contents("run")
    for change, message in [
        ({"data": ROWS[1:]}, "the problems in its data have changed"),
        ({"data": [row | {"Letter": "o"} for row in ROWS]}, "the problems in its data have changed"),
        ({"reward": None}, "the Python function letters, which a run cannot store"),
        ({"reward": length}, r"reward.function was \['letters'\] and is now \['length'\]"),
        ({"reward": [(letters, 2)]}, "reward.weights was"),
    ]:
        with pytest.raises(AfcurlError, match=message):
            train(model_folder, **change)
    for command in (["train", "run/config.toml", "--steps=4"], ["eval", "run", "--data=run/data/data.jsonl"]):
        assert "the Python function letters, which a run cannot store. Pass it again" in cli(*command, code=2).stderr
    assert folders.contents("run") == stored
    cli("predict", "run", "run/data/data.jsonl")
    cli("report", "run")


def test_saved_completions_are_scored_by_the_function_as_it_is_now(model_folder):
    bonus = [0]
    options = {"reward": lambda completion, row: bonus[0], "max_new_tokens": 4}
    assert afcurl.evaluate(model_folder, UNSEEN[:3], **options)[0]["terms"] == {"reward": 0}
    bonus[0] = 0.7
    (result,) = afcurl.evaluate(model_folder, UNSEEN[:3], **options)
    assert result["reward"] == pytest.approx(0.7) and result["identity"]["settings"]["prompt.system"] == ""


def test_golds_are_measured_beside_the_reward_and_join_it_when_asked(model_folder):
    rows = [row | {"answer": row["Letter"] * 2} for row in ROWS]
    alone = train(model_folder, data=rows, steps=1)
    assert alone.after["accuracy"] == 0 and folders.lines("run/metrics.jsonl")[0]["stage"] == "reward"
    both = {"reward.with_gold": True, "teach.steps": 1, "guide.share": 1}
    run = train(model_folder, "both", both, data=rows, reward={"length": (length, 2)}, steps=2, max_new_tokens=32)
    rewarded = [one for one in folders.lines("both/rollouts.jsonl") if one["step"] == 2]
    assert rewarded and run.after["reward"] is None and run.after["terms"]["length"] > 0
    for one in rewarded:
        assert one["valid"] and one["reward"] == pytest.approx(one["correct"] + 0.3 + 2 * one["terms"]["reward.length"])
    assert "Term length" in afcurl.report([alone, run]).read_text(encoding="utf-8")


def test_a_reply_or_a_missing_gold_costs_no_row():
    settings = {"reward.function": "mine.py:letters"}
    for extra in ({"completion": "long " * 200}, {"answer": None}):
        rows = [{"prompt": "a", **dict.fromkeys(extra, "5")}, {"prompt": "b", **extra}]
        read = afcurl.data(rows, settings=settings)
        assert [(one.answer, json.loads(one.row)) for one in read.problems] == [("", row) for row in rows]


def test_grade_and_ablate_take_a_reward(model_folder):
    (graded,) = afcurl.grade([{"completion": "banana", "Letter": "a"}], reward={letters: 2})
    assert (graded["terms"], graded["reward"], graded["correct"]) == ({"letters": 0.3}, 0.6, None)
    options = {"model": model_folder, "data": ROWS, "steps": 1, "max_new_tokens": 4, "seeds": 1, "only": ["plain"]}
    base, plain = afcurl.ablate("default", reward=length, **options)
    assert base["reward"] > 0 and plain["accuracy"] is None and "Reward" in Path("ablation/results.md").read_text()


def as_in_trl(prompts, completions, **kwargs):
    return [0.0] * len(completions)


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (as_in_trl, "as in TRL. A reward is f"),
        (lambda completion: 1, "cannot be called: too many positional"),
        (0.7, "but one is a float"),
        ([], "reward is empty"),
        ([(letters, float("nan"))], "reward.weights cannot be nan"),
        (lambda completion, row: None, "returned None at <data>, row"),
        (lambda completion, row: "1", "returned '1'"),
        (lambda completion, row: float("inf"), "returned inf"),
        (lambda completion, row: row["letter"], "KeyError: 'letter'. The row has Prompt, Letter, n"),
    ],
)
def test_a_faulty_reward_is_explained(model_folder, reward, message):
    with pytest.raises(AfcurlError, match=message):
        train(model_folder, reward=reward)


def test_the_interval_of_a_change_is_that_of_accuracy_on_any_scale_and_covers_the_truth():
    after, before = [1, 1, 0, 1, 0, 1], [0, 1, 0, 0, 1, 0]
    scaled = paired_change([10 * x - 3 for x in after], [10 * x - 3 for x in before])
    assert scaled == pytest.approx([10 * end for end in paired_difference(after, before)])
    assert paired_change([5, 5], [4, 4]).low < 0 and paired_change([5] * 9, [5] * 9) == (0, 0, 0)
    random = Random(0)
    estimates = [paired_change([random.expovariate(0.5) for _ in range(40)], [0] * 40) for _ in range(1000)]
    assert fmean(one.low <= 2 <= one.high for one in estimates) > 0.93


def test_one_text_for_every_question_is_no_success():
    def attempts(text, reward):
        fields = {"terms": {"five": reward}, "reward": reward}
        return [[Attempt(f"{n}?", "", text.format(n), 5, True, None, *[False] * 3, **fields)] for n in range(20)]

    assert compare(attempts("It is {}", 1.0), attempts("{}", 0.0), BY_REWARD).verdict == "better"
    verdict = verdict_on(attempts("I do not know", 1.0), attempts("{}", 0.0), BY_REWARD)
    assert "one answer to everything, 'I do not know'" in verdict.headline


def test_a_term_that_was_given_up_is_named():
    def attempts(five, topic):
        fields = {"terms": {"five": five, "topic": topic}, "reward": 2 * five + topic}
        return [[Attempt(f"{n}?", "", str(n), 5, True, None, *[False] * 3, **fields)] for n in range(20)]

    assert verdict_on(attempts(1, 0), attempts(0, 1), BY_REWARD).notes == [
        "The term five rose from 0.000 to 1.000.",
        "The term topic fell from 1.000 to 0.000.",
    ]


def test_a_pasted_file_without_golds_gives_the_rows_of_a_clean_one():
    Path("mine.py").write_text(SOURCE)
    Path("a.csv").write_text("```csv\nPrompt ,Letter \nPump 1?,a\nPump 2?,e\n```\n")
    problems = afcurl.data("a.csv", settings={"reward.function": "mine.py:letters"}).problems
    assert [json.loads(problem.row) for problem in problems] == [
        {"Prompt": "Pump 1?", "Letter": "a"},
        {"Prompt": "Pump 2?", "Letter": "e"},
    ]
