"""`train` and `eval` from end to end, on a tiny model."""

import shlex
import subprocess
import sys
from pathlib import Path

import peft
import pytest
import tiny
import torch
from folders import contents, lines, outcome, pumps

import afcurl
from afcurl.core.errors import AfcurlError

QUICK = ["--batch-size", 3, "--max-new-tokens", 24, "--save-every", 2, "--set", "validation.problems=2"]
QUICK += ["--set", "runtime.dtype=float32", "--set", "optimizer.lr=0.01", "--set", "lora.dropout=0.1"]
QUICK += ["--set", "teach.enabled=false", "--set", "validation.stratified=false", "--set", "sampling.greedy=false"]


@pytest.fixture
def train(cli, model_folder):
    pumps()
    return lambda *more, code=0: cli("train", "--model", model_folder, "--data", "a.csv", *QUICK, *more, code=code)


def test_a_run_leaves_its_logs_and_an_adapter_that_peft_loads(train):
    result = train("--steps", 3)
    metrics, rollouts = lines("run/metrics.jsonl"), lines("run/rollouts.jsonl")
    fields = {"step", "phase", "reward", "accuracy", "boxed_rate", "loss", "grad_norm", "entropy", "tokens", "seconds"}
    assert [m["step"] for m in metrics] == [1, 2, 3] and all(fields <= m.keys() for m in metrics)
    # A random model marks no answer, so all that is boxed was guided, and none of that is reported.
    assert any(r["guided"] and r["correct"] for r in rollouts) and all(r["guided"] == r["boxed"] for r in rollouts)
    assert all(m["accuracy"] == m["boxed_rate"] == 0 for m in metrics)
    assert [v["step"] for v in lines("run/validation.jsonl")] == [0, 3]
    assert "Training: 3/3  reward" in result.stderr and "Training: 2/3" in result.stderr
    assert all(words in result.stdout for words in ("Before", "After step 3", "format forgiven", "Next: "))
    ids = torch.tensor([[5, 9, 40]])
    loaded = peft.AutoPeftModelForCausalLM.from_pretrained(str(Path("run/adapter").resolve()))
    assert not loaded(ids).logits.allclose(tiny.model()(ids).logits)
    assert {p.suffix for p in Path("run").rglob("*") if p.is_file() and p.stat().st_size} == {
        ".toml",
        ".json",
        ".jsonl",
        ".safetensors",
    }


def test_the_next_command_works(train, cli):
    Path("b.csv").write_text(Path("a.csv").read_text().replace("Pump", "Fan"))
    command = shlex.split(train("--steps", 1, "--set", "test=b.csv").stdout.splitlines()[-1])
    (result,) = cli(*command[1:], "--json").records
    assert (Path(result["data"]).name, result["problems"]) == ("b.csv", 10)


def test_the_stored_settings_repeat_the_run(train, cli):
    train("--steps", 3)
    cli("train", "run/config.toml", "--out", "again")
    assert contents("again") == contents("run")


def test_a_grader_that_raises_stops_the_run_and_the_same_command_resumes_it_exactly(train):
    grader = "import itertools\ncalls = itertools.count()\ndef check(answer, problem, text):\n"
    grader += "    print('noise')\n    assert next(calls) != {}\n    return answer == problem.answer\n"
    command = [
        "--steps",
        7,
        "--set",
        "grader.function=own.py:check",
        "--set",
        "baseline.kind=ema",
        "--set",
        "guide.share=1",
    ]
    Path("own.py").write_text(grader.format(-1))
    assert "noise" not in train(*command, "--out", "unbroken").stdout
    Path("own.py").write_text(grader.format(12))
    assert "failed on the problem 'Pump" in train(*command, code=2).stderr
    assert len(lines("run/metrics.jsonl")) == 3
    Path("own.py").write_text(grader.format(-1))
    assert "Resuming after step 3" in train(*command).stderr
    assert outcome("run") == outcome("unbroken")


def test_a_finished_run_does_nothing_and_more_steps_extend_it(train):
    train("--steps", 2)
    times = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*") if path.name != "run.lock"}
    assert "already finished" in train("--steps", 2).stderr
    assert times == {path: path.stat().st_mtime_ns for path in Path("run").rglob("*") if path.name != "run.lock"}
    train("--steps", 3)
    assert [m["step"] for m in lines("run/metrics.jsonl")] == [1, 2, 3]


def test_another_run_or_a_users_folder_is_never_overwritten(train):
    train("--steps", 1)
    before = contents("run")
    assert "seed was 42 and is now 1" in train("--seed", 1, code=2).stderr
    Path("a.csv").write_text(Path("a.csv").read_text().replace("Pump 3", "Fan 3"))
    assert "data have changed" in train(code=2).stderr
    assert contents("run") == before
    assert "is not a run" in train("--out", ".", code=2).stderr
    Path("run/run.json").write_text('{"format": 99}')
    assert "newer afcurl" in train(code=2).stderr


def test_long_prompts_are_skipped_and_counted_in_training_and_kept_in_eval(train, cli):
    Path("a.csv").write_text(f"question,answer\nShort?,1\n{'~' * 500},2\n")
    shown = train("--steps", 1, "--set", "validation.every=0", "--set", "prompt.max_tokens=384").stderr
    assert "2 rows read = 1 trained + 0 validated + 1 left out.\n  1 are over prompt.max_tokens (384)." in shown
    assert {r["prompt"] for r in lines("run/rollouts.jsonl")} == {"Short?"}
    assert lines("run/validation.jsonl") == []
    assert cli("eval", "run", "--data", "a.csv", "--json").records[0]["problems"] == 2


def test_eval_gives_a_line_for_each_model_and_data_set_with_the_runs_sampling(train, cli, model_folder):
    train("--steps", 3)
    records = cli(
        "eval", model_folder, "run", "--data", "a.csv", "--data", "arithmetic", "--limit", 4, "--k", 2, "--json"
    ).records
    assert [(r["model"], r["data"], r["problems"]) for r in records] == [
        (model, data, 4) for model in (model_folder, "run") for data in ("a.csv", "arithmetic")
    ]
    assert all(r["mean_tokens"] <= 24 and r["accuracy_low"] <= r["accuracy"] < r["accuracy_high"] for r in records)
    assert records[0]["mean_chars"] != records[2]["mean_chars"]
    assert afcurl.evaluate([model_folder, "run"], ["a.csv", "arithmetic"], limit=4, k=2) == records


def test_a_completion_stops_at_the_end_of_the_models_context():
    model = tiny.save("gpt2", tiny.model("gpt2"))
    (result,) = afcurl.evaluate(model, "arithmetic", limit=2, max_new_tokens=1000)
    assert result["mean_tokens"] < 256
    with pytest.raises(AfcurlError, match="the model reads at most 256"):
        afcurl.evaluate(model, "arithmetic", limit=1, settings={"prompt.system": "~" * 300})


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--help"], 0, "train"),
        (["train", "papr"], 2, "Did you mean 'paper'?"),
        (["train", "--data", "missing.csv"], 2, "no file missing.csv"),
        (["train", "demo", "--set", "lr=1"], 2, "optimizer.lr"),
        (["eval", "some/model", "--data", "sensor"], 2, "Did you mean 'sensors'?"),
    ],
)
def test_help_and_mistakes_come_without_torch(arguments, code, message):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "afcurl", *arguments], capture_output=True, text=True
    )
    assert done.returncode == code and message in done.stdout + done.stderr
    assert "| torch" not in done.stderr.replace("  ", "") and " torch\n" not in done.stderr
    assert "Traceback" not in done.stderr and not Path("run").exists()


def test_a_terminal_gets_a_bar(train, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "━" in train("--steps", 1).stderr
