"""Several processes do what one does. Each stands in a folder of its own, as on hosts that share no disk."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import faults
import folders
import pytest
import torch
from folders import lines, saved
from pretend import questions
from safetensors.torch import load_file
from served import saying
from shipping import free_port

import afcurl

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="forks, and sends POSIX signals")

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
TORCHRUN += ["--nproc-per-node=2", "-m", "afcurl"]
EXACT = {"lora.dropout": 0, "optimizer.lr": 1e-3, "optimizer.eps": 1e-4, "steps": 6, "teach.steps": 2}


@pytest.fixture
def job(model_folder):
    """Starts a process for each dict of options, the first in this folder. Returns their exit codes."""
    folders.pumps()

    def run(*own, **shared):
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        processes = []
        for rank, options in enumerate(own):
            host = Path(f"host-{rank}" if rank else ".")
            if not host.exists():
                host.mkdir()
                shutil.copy("a.csv", host)
            place = (host, address | {"RANK": str(rank), "WORLD_SIZE": str(len(own))})
            processes.append(faults.start(model_folder, "run", place=place, **EXACT | shared | options))
        for process in processes:
            process.join(120 if process is processes[0] else 10)
        for process in processes:
            process.kill()
        return [process.exitcode for process in processes]

    return run


def assert_same_steps(run, alone):
    """Adam turns the rounding of a gradient near its epsilon into whole steps, hence EXACT's large one."""
    ours, theirs = (load_file(f"{name}/adapter/adapter_model.safetensors") for name in (run, alone))
    assert max(value.abs().max() for name, value in theirs.items() if "lora_B" in name) > 1e-3
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5)
    for name in ("rollouts", "validation"):
        assert lines(f"{run}/{name}.jsonl") == lines(f"{alone}/{name}.jsonl")
    for ours, theirs in zip(lines(f"{run}/metrics.jsonl"), lines(f"{alone}/metrics.jsonl"), strict=True):
        for key in (ours.keys() | theirs.keys()) - {"seconds"}:
            is_rounded = isinstance(theirs[key], float)
            assert ours[key] == (pytest.approx(theirs[key], rel=1e-3, abs=1e-4) if is_rounded else theirs[key]), key


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        (2, {"batch_size": 5}),
        (2, {"batch_size": 8, "baseline.kind": "batch", "curriculum.enabled": False}),
        (3, {"batch_size": 2}),
        (2, {"batch_size": 2, "reward.samples": 3, "reward.kl": 0.1}),
    ],
    ids=["uneven", "baselines by label", "one idles", "groups"],
)
def test_processes_take_the_steps_of_one(job, model_folder, size, settings):
    assert job(*[{}] * size, **settings) == [0] * size
    folders.train(model_folder, "alone", **EXACT | settings)
    assert_same_steps("run", "alone")
    assert [path.name for path in Path("host-1").iterdir()] == ["a.csv"]


def test_processes_share_out_a_reward_function(job, model_folder):
    Path("own.py").write_text("def length(completion, row):\n    return len(completion) / len(row['question'])\n")
    settings = {"reward.function": f"{Path('own.py').resolve()}:length", "teach.enabled": False, "reward.samples": 2}
    assert job({}, {}, **settings) == [0, 0]
    folders.train(model_folder, "alone", **EXACT | settings)
    assert_same_steps("run", "alone")


def test_processes_share_out_a_budgets_survey_and_its_own_solutions(job, model_folder):
    questions("a.csv", range(100, 112))
    settings = {"budget.tokens": 24, "budget.room": 32, "teacher.max_new_tokens": 32}
    # A random model earns nothing by itself, and so would take no step.
    Path("own.py").write_text("def length(completion, row):\n    return len(completion) / 50\n")
    settings |= {
        "reward.function": f"{Path('own.py').resolve()}:length",
        "reward.with_gold": True,
        "reward.strict": False,
    }
    assert job({}, {}, **settings) == [0, 0]
    folders.train(model_folder, "apart/alone", **EXACT | settings)
    assert_same_steps("run", "apart/alone")
    assert Path("run/survey/survey.json").read_text() == Path("apart/alone/survey/survey.json").read_text()
    written = [sorted(Path(run, "teacher.jsonl").read_text().splitlines()) for run in ("run", "apart/alone")]
    assert written[0] == written[1] and len(written[0]) > 12
    assert [path.name for path in Path("host-1").iterdir()] == ["a.csv"]


def test_a_run_resumes_with_another_number_of_processes(job, model_folder):
    folders.train(model_folder, **EXACT | {"steps": 3})
    assert job({}, {}) == [0, 0]
    assert job({}, {}) == [0, 0]  # finished
    folders.train(model_folder, **EXACT | {"steps": 9})
    folders.train(model_folder, "alone", **EXACT | {"steps": 9})
    assert_same_steps("run", "alone")


def test_when_the_leader_dies_the_others_exit(job):
    assert job({"fault": signal.SIGKILL, "part": "metrics", "count": 5}, {}, {}) == [-signal.SIGKILL, 2, 2]
    assert "Another process of this job has stopped" in Path("host-1/error.txt").read_text()


@pytest.mark.parametrize(("fault", "message"), [("SIGKILL", "has stopped"), ("SIGSTOP", "gave no answer for 10 s")])
def test_when_a_follower_dies_or_hangs_the_leader_saves_and_exits(job, fault, message):
    Path("own.py").write_text(
        "import itertools, os, signal\ncalls = itertools.count()\ndef check(answer, problem, text):\n"
        f"    if os.environ['RANK'] == '1' and next(calls) == 8:\n        os.kill(os.getpid(), signal.{fault})\n"
        "    return answer == problem.answer\n"
    )
    settings = {"grader.function": f"{Path('own.py').resolve()}:check", "runtime.timeout_seconds": 10}
    assert job({}, {}, steps=50, save_every=0, **settings)[0] == 2
    assert message in Path("error.txt").read_text()
    assert 0 < saved("run")[-1] == len(lines("run/metrics.jsonl")) < 50


def test_hosts_that_disagree_are_refused(job):
    Path("host-1").mkdir()
    Path("host-1/a.csv").write_text(Path("a.csv").read_text().replace("Pump 3", "Fan 3"))
    assert job({}, {"seed": 1}) == [2, 2]
    message = Path("error.txt").read_text()
    assert "seed is 42 in process 0 and 1 in process 1" in message and "hash of the problems" in message
    assert not Path("run").exists()


@pytest.mark.parametrize("workers", "12")
def test_a_killed_torchrun_leaves_no_process_training(model_folder, workers):
    command = [
        *(word.replace("node=2", f"node={workers}") for word in TORCHRUN),
        "train",
        "--model",
        model_folder,
        "--data",
        folders.pumps(),
        *folders.flags(steps=500),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        assert any("Training: 3/" in line for line in launcher.stderr)
        launcher.kill()
        assert "torchrun was killed" in launcher.stderr.read()  # which ends when no process is left
    assert 3 <= saved("run")[-1] == len(lines("run/metrics.jsonl")) < 500


def test_torchrun_trains_and_evaluates(model_folder):
    def torchrun(*arguments):
        done = subprocess.run([*TORCHRUN, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    done = torchrun("train", "--model", model_folder, "--data", folders.pumps(), *folders.flags(**EXACT))
    assert done.stdout.count("The adapter is in") == done.stderr.count("Training: 6/6") == 1
    folders.train(model_folder, "alone", **EXACT)
    assert_same_steps("run", "alone")
    data, runtime = ["a.csv", "arithmetic"], {"runtime.dtype": "float32", "runtime.slots": 1}
    options = [*(f"--data={name}" for name in data), *(f"--set={key}={value}" for key, value in runtime.items())]
    shared = map(json.loads, torchrun("eval", "run", *options, "--limit=7", "--k=3", "--json").stdout.splitlines())
    shutil.rmtree("run/eval")
    assert list(shared) == afcurl.evaluate("run", data, limit=7, k=3, settings=runtime)


def test_processes_share_a_teachers_writing(job, model_folder, server):
    server.reply = lambda body: saying("Cold: run")
    own = {"teacher.model": server.url, "steps": 3}
    assert job({}, {}, **own) == [0, 0] and len(server.requests) == len(lines("run/teacher.jsonl")) == 8
    folders.train(model_folder, "alone", **EXACT | own)
    assert lines("run/solutions.jsonl") == lines("alone/solutions.jsonl") and not Path("host-1/run").exists()
    assert_same_steps("run", "alone")
