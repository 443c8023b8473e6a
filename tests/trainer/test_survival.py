"""Whatever happens to a run, the same command ends it as if nothing had."""

import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import chdir
from functools import cache
from itertools import count
from pathlib import Path

import faults
import folders
import psutil
import pytest
from folders import contents, lines, outcome, saved

import afcurl
from afcurl.core.errors import AfcurlError
from afcurl.progress import Progress
from afcurl.runs.choosing import chosen
from afcurl.runs.folder import RunFolder
from afcurl.trainer import saving
from afcurl.trainer.update import Updater

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@pytest.fixture
def train(model_folder):
    folders.pumps()
    return lambda *arguments, **settings: folders.train(model_folder, *arguments, **settings)


@pytest.fixture(scope="module")
def unbroken(model_folder, tmp_path_factory):
    """The outcome of a run that nothing happened to. Several tests compare with the same one."""

    @cache
    def outcome_of(**settings):
        with chdir(tmp_path_factory.mktemp("unbroken")):
            folders.pumps()
            folders.train(model_folder, **settings)
            return outcome("run")

    return outcome_of


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_twenty_kills_at_random_moments_change_no_bit(train, model_folder):
    chance, half_written = random.Random(0), 0
    for number in range(20):
        if number % 2:  # a new checkpoint is whole by the fifth change, however slow the machine
            moment = {"part": "metrics", "count": chance.randint(5, 7), "delay": chance.uniform(0.001, 0.06)}
        else:
            moment = {"part": chance.choice(["checkpoints", "checkpoints", "adapter"]), "count": chance.randint(1, 16)}
        assert faults.run(model_folder, "run", signal.SIGKILL, steps=1000, **moment) == -signal.SIGKILL
        half_written += any(Path("run").rglob("*partial"))
    assert half_written >= 3 and saved("run")[-1] >= 10
    steps = saved("run")[-1] + 7
    assert [faults.run(model_folder, out, steps=steps) for out in ("run", "unbroken")] == [0, 0]
    assert contents("run") == contents("unbroken")
    assert [line["step"] for line in lines("run/metrics.jsonl")] == list(range(1, steps + 1))


def test_a_kill_at_any_write_of_a_new_run_leaves_nothing_in_the_way(train, model_folder):
    train("unbroken", steps=1)
    for moment in count(1):
        assert faults.run(model_folder, "run", signal.SIGKILL, count=moment, steps=1) == -signal.SIGKILL
        began = saved("run") == [0]
        train(steps=1)
        assert contents("run") == contents("unbroken")
        shutil.rmtree("run")
        if began:
            break


@pytest.mark.parametrize(
    ("number", "part", "delay"),
    [
        (signal.SIGINT, "rollouts", 0),  # between a step's weights and its lines
        (signal.SIGTERM, "rollouts", 0),
        (signal.SIGTERM, "metrics", 0.03),
        (signal.SIGHUP, "metrics", 0.01),
    ],
)
def test_a_signal_saves_the_last_whole_step(train, unbroken, model_folder, number, part, delay):
    settings = {"steps": 30, "save_every": 0}
    assert faults.run(model_folder, "run", number, part, 5, delay, **settings) == 128 + number
    assert 3 <= saved("run")[-1] == len(lines("run/metrics.jsonl")) < 30
    train(**settings)
    assert outcome("run") == unbroken(**settings)


@pytest.mark.parametrize("label", ["Validating step 0", "Validating step 3", "Validating step 5"])
def test_a_validation_that_was_cut_short_is_made_up_for(train, unbroken, label):
    class Impatient(Progress):
        def advance(self, shown, figures=None):
            if shown == label:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(steps=5, progress=Impatient())
    assert saved("run")[-1] == int(label[-1])
    train(steps=5)
    assert outcome("run") == unbroken(steps=5)


@pytest.mark.parametrize("after", [3, 4, 5])
def test_a_kill_around_the_change_of_stage_changes_no_bit(train, unbroken, model_folder, after):
    settings = {"steps": 7, "teach.steps": 4, "save_every": 1}
    assert faults.run(model_folder, "run", signal.SIGKILL, "rollouts", 2 * after + 2, **settings) == -signal.SIGKILL
    assert saved("run")[-1] == after
    train(**settings)
    assert [line["stage"] for line in lines("run/metrics.jsonl")] == ["teach"] * 4 + ["reward"] * 3
    assert outcome("run") == unbroken(**settings)


def test_weights_that_are_ahead_of_the_logs_are_never_saved(train, monkeypatch):
    apply, calls = Updater.apply, count(1)

    def failing(self, *arguments):
        apply(self, *arguments)
        assert next(calls) != 4

    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(Updater, "apply", failing)
        train(steps=5, save_every=0, **{"validation.every": 0})
    assert saved("run") == [0]


def test_the_programs_own_signal_handlers_stay_and_a_thread_can_train(train):
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    train(steps=1)
    assert handlers == {number: signal.getsignal(number) for number in handlers}
    thread = threading.Thread(target=train, kwargs={"steps": 2})
    thread.start()
    thread.join()
    assert saved("run")[-1] == 2


@pytest.mark.parametrize(("part", "moment"), [("optimizer", 3), ("digests", 3), ("metrics", 6), ("run/adapter/", 4)])
def test_a_full_disk_stops_with_the_last_checkpoint_whole(train, unbroken, model_folder, part, moment):
    assert faults.run(model_folder, "run", "full", part, moment, steps=8) == 2
    last = RunFolder(Path("run")).checkpoints.newest().step
    assert "The disk is full" in (message := Path("error.txt").read_text()) and f"step {last} is whole" in message
    assert not any(Path("run").rglob("*partial"))
    train(steps=8)
    assert outcome("run") == unbroken(steps=8)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-3] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "optimizer.safetensors", "state.json"])
@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(train, caplog, name, damage):
    train(steps=6)
    shutil.copytree("run", "unbroken")
    damage(Path("run/checkpoints/step-6", name))
    train(steps=6)
    assert "step-6 is damaged" in caplog.text and Path("run/checkpoints/damaged-6").is_dir()
    assert outcome("run") == outcome("unbroken")


def test_a_damaged_adapter_is_never_measured(train, caplog):
    train(steps=4)
    run = RunFolder(Path("run"))
    flip_a_bit(Path("run/checkpoints/step-4/adapter_model.safetensors"))
    assert chosen(run, "last") == (Path("run/adapter"), 4)
    flip_a_bit(Path("run/adapter/adapter_model.safetensors"))
    assert chosen(run, "last")[1] == saved("run")[-2] and "step 4 is damaged" in caplog.text
    with pytest.raises(AfcurlError, match="damaged"):
        chosen(run, 4)


@pytest.mark.parametrize("lost", ["checkpoints/*/state.json", "checkpoints"])
def test_a_run_without_a_whole_checkpoint_is_not_started_over(train, lost):
    train(steps=2)
    for path in list(Path("run").glob(lost)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    before = contents("run")
    with pytest.raises(AfcurlError, match="no whole checkpoint"):
        train(steps=4)
    assert contents("run") == before and afcurl.evaluate("run", "a.csv", limit=1, base=False)[0]["step"] == 2


def test_torn_and_deleted_logs_do_not_stop_a_run(train, caplog):
    train(steps=2)
    with Path("run/metrics.jsonl").open("ab") as log:
        log.write(b'\0\0\0\n{"step": 3, "pha')
    Path("run/rollouts.jsonl").unlink()
    train(steps=3)
    assert [line["step"] for line in lines("run/metrics.jsonl")] == [1, 2, 3] and "lost lines" not in caplog.text
    Path("run/metrics.jsonl").unlink()
    train(steps=4)
    assert "it has 0 for 3 steps" in caplog.text


def test_checkpoints_are_pruned_but_for_the_best(train, monkeypatch):
    monkeypatch.setattr("afcurl.trainer.saving.best_step", lambda *_: 3)
    train(steps=13)
    assert saved("run") == [3, 8, 10, 12, 13]
    train("all", steps=9, keep_checkpoints=0)
    assert saved("all") == [0, 2, 3, 4, 6, 8, 9]


def test_the_timer_saves_and_pushes_out_no_scheduled_checkpoint(train, monkeypatch):
    seen = []

    class Clock(Progress):
        def advance(self, label, figures=None):
            seen.append(saved("run"))

    monkeypatch.setattr(saving, "monotonic", lambda: 40.0 * len(seen))
    train(steps=12, save_every=5, save_minutes=1, progress=Clock(), **{"validation.every": 0})
    assert [steps[-1] for steps in seen] == [0, 0, 3, 3, 5, 5, 7, 7, 9, 10, 10, 12]
    assert saved("run") == [0, 5, 10, 12]


def test_a_second_process_is_refused_and_a_killed_one_leaves_no_lock(train, model_folder):
    first = faults.start(model_folder, "run", signal.SIGSTOP, "metrics", 4, steps=6)
    try:
        wait_until(lambda: psutil.Process(first.pid).status() == psutil.STATUS_STOPPED)
        before = contents("run")
        with pytest.raises(AfcurlError, match="Another process is training in run"):
            train(steps=6)
        assert contents("run") == before
    finally:
        first.kill()
        first.join()
    assert train(steps=6).steps == saved("run")[-1] == 6


@pytest.mark.parametrize("answer", ["x+1", "9^{9^{9^{9}}}+x"])
def test_a_killed_process_leaves_no_grader_behind(answer):
    script = (
        "import time; from afcurl.grading.maths import child\n"
        "child.same_by_algebra('x', 'x', 0, 60); print(flush=True)\n"
        f"child.same_by_algebra({answer!r}, 'x+2', 0, 60); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (grader,) = psutil.Process(parent.pid).children()
        time.sleep(0.5)
        parent.kill()

    def is_gone():
        try:
            return grader.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(is_gone, 30)


def test_a_run_that_cannot_start_leaves_no_folder(train):
    with pytest.raises(AfcurlError, match="cannot be loaded"):
        folders.train("./no such model")
    assert not Path("run").exists()


def test_other_data_is_refused_by_name(train, model_folder):
    train(steps=1)
    with pytest.raises(AfcurlError, match=r"data was '.*a\.csv' and is now 'sensors'"):
        afcurl.train(model=model_folder, data="sensors", settings=folders.SETTINGS)


def test_a_run_is_compared_only_with_what_is_typed_and_resumes_with_its_stored_settings(train):
    train("unbroken", steps=4)
    train(steps=2)
    with pytest.raises(AfcurlError, match=r"focus\.answer was 1\.0 and is now 2\.0"):
        train(steps=4, **{"focus.answer": 2})
    with pytest.raises(AfcurlError, match="the recipe was 'default' and is now 'paper'"):
        afcurl.train("paper")
    afcurl.train(steps=4)
    assert len({Path(run, "adapter", "adapter_model.safetensors").read_bytes() for run in ("run", "unbroken")}) == 1
