"""Teaching worked solutions, a file's own or a teacher's, and then rewarding."""

import json
import logging
import weakref
from pathlib import Path

import pytest
import tiny
from folders import lines, outcome, pumps, saved
from pretend import questions, reply_with
from served import number_in, saying
from setups import setup_of

import afcurl
from afcurl.core.config import load_config
from afcurl.progress import Progress
from afcurl.rollout import opening
from afcurl.trainer.teacher import WRITING

SETTINGS = {"runtime.dtype": "float32", "validation.problems": 2, "teach.steps": 2, "sampling.max_new_tokens": 48}
NUMBERS = range(11, 23)


def worked(solved=NUMBERS, word="+"):
    rows = "".join(f"Say {n}.,{n},{f'{n - 1} {word} 1 = {n}' * (n in solved)}\n" for n in NUMBERS)
    Path("a.csv").write_text("question,answer,solution\n" + rows)


def train(model, out="run", steps=3, progress=None, recipe="default", **settings):
    return afcurl.train(
        recipe, model=model, data="a.csv", out=out, steps=steps, settings=SETTINGS | settings, progress=progress
    )


def taught(run="run"):
    return {line["prompt"]: line["completion"] for line in lines(f"{run}/rollouts.jsonl") if line.get("taught")}


@pytest.mark.parametrize(
    ("template", "settings", "end"),
    [
        (tiny.CHATML, {}, "\n\\boxed{12}"),
        (tiny.THINKING, {}, "\n</think>\n\n\\boxed{12}"),
        (tiny.CHATML, {"region.kind": "tag"}, "\n<answer>12</answer>"),
    ],
    ids=["boxed", "thinks", "tag"],
)
def test_it_teaches_the_rows_with_working_and_then_rewards_groups_on_all(template, settings, end):
    worked(solved=[12])
    train(tiny.save("model", template=template), **settings | {"validation.every": 0})
    assert taught() == {"Say 12.": "11 + 1 = 12" + end}
    assert [line["stage"] for line in lines("run/metrics.jsonl")] == ["teach", "teach", "reward"]
    rewarded = [line["prompt"] for line in lines("run/rollouts.jsonl") if line["step"] == 3]
    assert len(set(rewarded)) == 8 and rewarded == [prompt for prompt in rewarded[::4] for _ in range(4)]


def test_more_steps_extend_it_exactly_and_other_solutions_are_another_run(model_folder):
    worked()
    for out, steps in (("run", 1), ("run", 3), ("unbroken", 3)):
        train(model_folder, out, steps, **{"validation.every": 0})
    assert outcome("run") == outcome("unbroken")
    assert afcurl.train("run/config.toml").steps == 3
    worked(word="plus")
    with pytest.raises(afcurl.AfcurlError, match="problems in its data have changed"):
        train(model_folder, **{"validation.every": 0})


def test_the_end_of_teaching_is_kept_to_measure_the_reward_against(model_folder):
    worked()
    train(model_folder, steps=5, **{"validation.every": 0, "save_every": 1, "keep_checkpoints": 1, "batch_size": 1})
    assert saved("run") == [2, 4, 5]


def test_no_dev_problem_is_taught_and_the_card_says_what_was(model_folder):
    worked()
    train(model_folder)
    dev = {one["prompt"] for one in lines("run/validation.jsonl")[0]["completions"]}
    assert len(dev) == 2 and len(taught()) == 10 and not dev & taught().keys()
    card = afcurl.export("run", format="adapter", out="out", checkpoint="last") / "README.md"
    assert "The first 2 taught it worked solutions" in card.read_text(encoding="utf-8")


def test_a_solution_over_the_cap_is_not_taught_cut_off(model_folder, caplog):
    worked()
    Path("a.csv").write_text(Path("a.csv").read_text().replace("11 + 1", "0 + " * 40 + "11 + 1"))
    train(model_folder, steps=2, **{"validation.every": 0})
    assert "Skipped 1 of 12 worked solutions" in caplog.text and len(taught()) == 11
    with pytest.raises(afcurl.AfcurlError, match="Every worked solution is over"):
        train(model_folder, "short", **{"sampling.max_new_tokens": 4})


def planned(recipe="default", **settings):
    return setup_of(recipe, {"data": "a.csv", **settings}).config


@pytest.mark.parametrize("solved", [[12, 13], NUMBERS], ids=["few", "all"])
def test_the_recipes_steps_of_reward_follow_however_many_rows_are_solved(solved):
    worked(solved)
    assert planned().steps - planned().taught_steps == load_config("default", {}).steps


def test_what_is_taught_follows_from_the_file_and_can_be_overruled():
    worked()
    assert planned().teach.shows_solutions and 0 < planned().taught_steps < planned().steps
    assert planned("paper") == load_config("paper", {"data": "a.csv"})
    assert planned(**{"teach.enabled": False}).taught_steps == 0
    assert planned(**{"reward.samples": 2}).reward.samples == 2
    for explained, is_taught in ((2, False), (5, True)):
        rows = Path(pumps()).read_text().splitlines()[1:]
        cells = (f"{row},{'It is so.' * (n < explained)}\n" for n, row in enumerate(rows))
        Path("a.csv").write_text("question,answer,rationale\n" + "".join(cells))
        assert planned().teach.shows_solutions == is_taught != planned().teach.shows_golds
        assert planned(**{"teach.what": "labels"}).teach.shows_golds
        assert planned(**{"teach.what": "solutions"}).teach.shows_solutions
    with pytest.raises(afcurl.AfcurlError, match="no worked solutions"):
        planned(data="arithmetic", **{"teach.what": "solutions"})


def test_labels_are_taught_if_no_solution_can_be(caplog):
    rows = Path(pumps()).read_text().splitlines()[1:]
    Path("a.csv").write_text(
        "question,answer,solution\n" + "".join(f"{row},It is hot. \\boxed{{off}}\n" for row in rows)
    )
    assert planned().teach.shows_golds and "No worked solution is left" in caplog.text


def test_a_teacher_with_nothing_to_write_is_not_asked(model_folder, server, caplog):
    worked()
    train(model_folder, steps=1, **{"teacher.model": server.url, "validation.every": 0})
    assert taught() and not server.requests and "the teacher is not asked" in caplog.text


def test_a_reward_stage_that_does_harm_is_not_shipped(model_folder, monkeypatch, cli):
    worked()
    validated = []

    class Watching(Progress):
        def validated(self, figures):
            validated.append(figures)

    reply_with(monkeypatch, lambda n: "?", lambda n: f"\\boxed{{{n if len(validated) < 2 else 0}}}")
    assert train(model_folder, progress=Watching()).adapter == Path("run/checkpoints/step-2")
    assert "Step 2 of 3 validated best" in cli("train", "run/config.toml").stdout
    assert "Using step 2" in cli("export", "run", "--format", "adapter", "--out", "out").stderr
    assert "Using step 2" in cli("ask", "run", "Say 5.").stderr


def teaching(body):
    """Wrong on 13, cut off on 14, without working on 15, and longer on its greedy try."""
    number = number_in(body)
    padding = "Let us see. " * (body["temperature"] == 0) + "So " * (number % 3)
    text = {13: "10 + 1 = 11", 15: "\\boxed{15}"}.get(number, f"{padding}{number - 1} + 1 = {number}")
    return saying(text, "length" if number == 14 else "stop")


def test_a_teachers_right_solutions_are_marked_saved_and_can_be_trained_on_again(model_folder, server, caplog):
    caplog.set_level(logging.INFO, "afcurl")
    worked(solved=[11])
    server.reply, plain = teaching, {"validation.every": 0, "teacher.keep": "prose"}
    train(model_folder, **plain | {"teacher.model": server.url, "teacher.samples": 2})
    assert len(server.requests) == 22 and "The teacher solved 8 of 11 rows" in caplog.text
    rows = lines("run/solutions.jsonl")
    assert {row["answer"] for row in rows[-3:] if "solution" not in row} == {"13", "14", "15"}
    assert [len(row["solution"]) for row in rows[:-3]] == sorted(len(row["solution"]) for row in rows[:-3])
    assert {"question": "Say 12.", "answer": "12", "solution": "11 + 1 = 12\n\\boxed{12}"} in rows
    afcurl.train(model=model_folder, data="run/solutions.jsonl", out="again", steps=2, settings=SETTINGS | plain)
    assert taught("again") == taught() and len(taught()) == 9

    Path("run/solutions.jsonl").write_text("edited")
    train(model_folder, steps=4, **plain | {"teacher.model": server.url, "teacher.samples": 2})
    assert len(server.requests) == 22 and Path("run/solutions.jsonl").read_text() == "edited"
    card = afcurl.export("run", format="adapter", out="out") / "README.md"
    assert "127.0.0.1" not in card.read_text(encoding="utf-8")


def test_of_short_arithmetic_the_sums_alone_are_taught(model_folder, server):
    questions("a.csv", NUMBERS)
    server.reply = teaching
    train(model_folder, steps=2, **{"validation.every": 0, "teacher.model": server.url})
    assert taught()["Say 17."] == "16 + 1 = 17\n\\boxed{17}"


def test_the_teacher_sees_no_gold_and_no_dev_problem(model_folder, server):
    Path("a.csv").write_text("question,answer\n" + "".join(f"Say {n}.,{n * 7919}\n" for n in NUMBERS))
    server.reply = lambda body: saying(f"1 * {number_in(body) * 7919} = {number_in(body) * 7919}")
    afcurl.train(model=model_folder, data="a.csv", teacher=server.url, steps=1, settings=SETTINGS | {"teacher.rows": 7})
    sent, dev = (
        json.dumps([one["messages"] for one in server.requests]),
        lines("run/validation.jsonl")[0]["completions"],
    )
    assert len(server.requests) == 7
    assert not any(str(n * 7919) in sent for n in NUMBERS) and not any(one["prompt"] in sent for one in dev)


def test_writing_resumes_and_a_useless_teacher_can_be_replaced(model_folder, server):
    class Interrupting(Progress):
        written = 0

        def advance(self, label, figures=None):
            self.written += label == WRITING
            if self.written == 4:
                raise KeyboardInterrupt

    questions("a.csv", NUMBERS)
    own = {"teacher.model": server.url, "validation.every": 0}
    server.reply = lambda body: saying("I think", "length")
    with pytest.raises(afcurl.AfcurlError, match="solved none of 12 rows with working, and 12 of its replies were cut"):
        train(model_folder, **own | {"teacher.max_new_tokens": 2})
    server.reply = teaching
    with pytest.raises(KeyboardInterrupt):
        train(model_folder, progress=Interrupting(), **own)
    with Path("run/teacher.jsonl").open("a") as log:
        log.write('{"teacher": "hal')
    before = Path("run/teacher.jsonl").read_text().splitlines()[12:16]
    train(model_folder, **own)
    lines_kept = Path("run/teacher.jsonl").read_text().splitlines()
    assert len(lines_kept) == 24 and lines_kept[12:16] == before
    train(model_folder, "unbroken", **own)
    assert outcome("run") | {"teacher.jsonl": 0} == outcome("unbroken") | {"teacher.jsonl": 0}
    with pytest.raises(afcurl.AfcurlError, match=r"teacher\.rows was 1200"):
        train(model_folder, **own | {"teacher.rows": 5})


def test_a_local_teacher_leaves_memory_before_the_student_loads(model_folder, monkeypatch):
    loaded, load = [], opening.load_model

    def watched(name, trusted):
        assert all(earlier() is None for earlier in loaded)
        loaded.append(weakref.ref(model := load(name, trusted)))
        return model

    monkeypatch.setattr(opening, "load_model", watched)
    reply_with(monkeypatch, lambda n: f"{n} * 1 = {n}", lambda n: "?")
    questions("a.csv", NUMBERS)
    train(model_folder, steps=1, **{"teacher.model": tiny.save("teacher")})
    assert len(loaded) == 2 and taught()


def test_a_mistake_in_either_name_costs_no_writing_and_leaves_no_folder(model_folder, server):
    questions("a.csv", NUMBERS)
    for student, teacher in ((model_folder, "./nowhere"), ("./nowhere", server.url)):
        with pytest.raises(afcurl.AfcurlError, match="nowhere"):
            train(student, **{"teacher.model": teacher})
    assert not server.requests and not Path("run").exists()
    Path("run").mkdir()
    Path("run/solutions.jsonl").write_text("mine")
    with pytest.raises(afcurl.AfcurlError, match="is not a run"):
        train(model_folder, **{"teacher.model": server.url})
