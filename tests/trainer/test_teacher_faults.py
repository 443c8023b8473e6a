"""A teacher that refuses, aborts or is changed, and a disk that fills while it writes."""

import errno
import os
from collections import Counter
from pathlib import Path

import pytest
import tiny
from folders import lines
from pretend import questions, reply_with
from served import number_in, saying

import afcurl

NUMBERS = range(11, 17)
SETTINGS = {"runtime.dtype": "float32", "validation.every": 0, "teach.steps": 2, "sampling.max_new_tokens": 48}


def train(model, teacher, steps=1):
    questions("a.csv", NUMBERS)
    return afcurl.train(model=model, data="a.csv", teacher=teacher, steps=steps, settings=SETTINGS)


def solving(body):
    if body["messages"][1]["content"] == "?":
        return saying("Yes?")
    return saying(f"{number_in(body) - 1} + 1 = {number_in(body)}")


def unsolved():
    return [row["answer"] for row in lines("run/solutions.jsonl") if "solution" not in row]


@pytest.mark.parametrize("fault", [(400, "no"), (413, "no"), (422, "no"), (500, "no"), saying("12 +", "abort")])
def test_a_row_that_the_teacher_never_answers_has_no_solution(model_folder, server, fault, caplog):
    server.reply = lambda body: fault if "Say 13" in str(body) else solving(body)
    train(model_folder, server.url)
    assert unsolved() == ["13"] and "a.csv, line 4" in caplog.text and "failed 1 of 6 requests" in caplog.text
    server.requests.clear()
    assert train(model_folder, server.url, steps=2).steps == 2 and not server.requests


@pytest.mark.parametrize("ending", ["abort", "error", "insufficient_system_resource", None])
def test_an_aborted_reply_is_asked_for_again(model_folder, server, ending):
    asked = Counter()

    def reply(body):
        asked[number_in(body)] += 1
        return saying("Let", ending) if asked[number_in(body)] == 1 else solving(body)

    server.reply = reply
    train(model_folder, server.url)
    assert not unsolved()


@pytest.mark.parametrize("fault", [(400, "no credit"), saying("", "abort")])
def test_a_server_that_stops_answering_costs_no_row(model_folder, server, fault):
    server.reply = lambda body: solving(body) if len(server.requests) < 3 else fault
    with pytest.raises(afcurl.AfcurlError, match=r"no credit|aborted"):
        train(model_folder, server.url)
    server.reply = solving
    train(model_folder, server.url)
    assert not unsolved()


def test_a_teacher_that_refuses_every_row_is_asked_again(model_folder, server, caplog):
    server.reply = lambda body: (400, "too long") if "Say" in body["messages"][1]["content"] else solving(body)
    with pytest.raises(afcurl.AfcurlError, match="answered no row"):
        train(model_folder, server.url)
    assert "too long" in caplog.text
    server.reply = solving
    train(model_folder, server.url)
    assert not unsolved()


def test_the_replies_of_every_teacher_stay_and_only_the_runs_own_are_taught(model_folder, server, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    server.reply = lambda body: solving(body) if body["model"] == "first" else saying("1 * 11 = 11")
    with monkeypatch.context() as patch:
        patch.setattr("afcurl.rollout.opening.load_model", interrupt)
        for name in ("first", "second"):
            with pytest.raises(KeyboardInterrupt):
                train(model_folder, f"{server.url}#{name}")
    for steps in (1, 2):
        train(model_folder, f"{server.url}#first", steps)
    assert len(server.requests) == len(lines("run/teacher.jsonl")) == 12 and not unsolved()
    assert not any("*" in line["completion"] for line in lines("run/rollouts.jsonl"))


def test_a_run_resumes_after_its_teacher_has_moved(model_folder, monkeypatch):
    reply_with(monkeypatch, lambda n: f"{n} * 1 = {n}", lambda n: "?")
    train(model_folder, tiny.save("teacher"))
    Path("teacher").rename("moved")
    assert train(model_folder, "moved", steps=2).steps == 2


@pytest.mark.parametrize("name", ["teacher.jsonl", "solutions.jsonl"])
def test_a_full_disk_is_named_and_the_same_command_resumes(model_folder, server, monkeypatch, name):
    opened = Path.open

    def full(path, mode="r", *more, **options):
        file = opened(path, mode, *more, **options)
        if path.name.startswith(name) and mode in ("a", "wb"):
            with file:
                file.write("{" if mode == "a" else b"{")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    server.reply = solving
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full)
        with pytest.raises(afcurl.AfcurlError, match=f"{name} cannot be written: No space left"):
            train(model_folder, server.url)
    train(model_folder, server.url)
    assert not unsolved()
