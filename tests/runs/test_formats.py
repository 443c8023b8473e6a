"""Runs of each earlier format, as its release wrote them. Never edit these folders: add one for a new format."""

import json
import shutil
from pathlib import Path

import pytest
from folders import lines, saved
from places import DATA

import afcurl
from afcurl.runs import folder
from afcurl.runs.folder import FORMAT_VERSION, RunFolder
from afcurl.trainer import defaults

# Each run with its data, its kind of task and its last step.
RUNS = {
    "format-1/run": ("pumps.csv", "labels", 3),
    "format-2/run": ("pumps.csv", "labels", 3),
    "format-2/table": ("fans.csv", "labels", 2),
    "format-2/json": ("calls.jsonl", "json", 2),
    "format-2/half": ("sums.csv", "maths", 2),
}


def unpack(name):
    """A run names its model and data by absolute paths, for which FOLDER stands."""
    source = DATA / name
    shutil.copytree(source.parent, ".", dirs_exist_ok=True)
    for path in (Path(source.name, "config.toml"), Path(source.name, "run.json")):
        path.write_text(path.read_text().replace("FOLDER", Path.cwd().as_posix()))
    return source.name


@pytest.mark.parametrize("name", RUNS)
def test_it_is_reported_measured_used_and_exported(name):
    run, (data, kind, last) = unpack(name), RUNS[name]
    assert RunFolder(Path(run)).task().kind.name == kind
    page = afcurl.report(run, out="report.html").read_text(encoding="utf-8")
    assert (data in page) == Path(run, "eval").exists() and "The best cheaper alternative" in page
    card = afcurl.export(run, out="adapter", checkpoint="last") / "README.md"
    assert "ccuracy |" in card.read_text(encoding="utf-8")
    assert [afcurl.evaluate(run, data, limit=2, checkpoint=step)[0]["step"] for step in (0, "last")] == [0, last]
    rows = afcurl.predict(run, data, checkpoint="last")
    assert len(rows) == len(afcurl.data(data, recipe=f"{run}/config.toml").problems)
    assert kind != "labels" or {row["prediction"] for row in rows} <= {"heat", "run", "stop"}


@pytest.mark.parametrize("name", RUNS)
def test_it_resumes_and_loses_nothing(name):
    run = unpack(name)
    assert afcurl.train(f"{run}/config.toml", out=run, steps=9).steps == 9
    for log in ("metrics", "rollouts", "validation"):
        assert Path(run, f"{log}.jsonl").read_bytes().startswith((DATA / name / f"{log}.jsonl").read_bytes())
    assert [line["step"] for line in lines(f"{run}/metrics.jsonl")] == list(range(1, 10))
    assert json.loads(Path(run, "run.json").read_text())["format"] == FORMAT_VERSION
    assert afcurl.train(out=run, steps=10).steps == 10
    if name.startswith("format-1"):
        assert set(saved(DATA / name)) < set(saved(run))


def test_the_command_that_began_it_goes_on_although_the_defaults_have_changed(monkeypatch):
    run = unpack("format-2/table")
    stored = RunFolder(Path(run)).config()
    monkeypatch.setattr(defaults, "_for_golds", None)
    command = {"model": "model", "data": "fans.csv", "target": "State", "out": run, "batch_size": 2}
    assert afcurl.train(**command, steps=3).steps == 3
    assert RunFolder(Path(run)).config() == stored.model_copy(update={"steps": 3})
    assert (stored.optimizer.lr, stored.lora.rank, RunFolder(Path(run)).decay_steps()) == (1.5e-3, 1, 600)
    with pytest.raises(afcurl.AfcurlError, match="batch_size was 2 and is now 3"):
        afcurl.train(**command | {"batch_size": 3})


def test_a_half_finished_run_ends_where_it_was_meant_to():
    assert afcurl.train(out=unpack("format-2/half")).steps == 4


def test_one_whose_data_reads_otherwise_says_so_and_still_opens():
    run = unpack("format-2/half")
    Path("sums.csv").write_text(Path("sums.csv").read_text().replace("What is", "Tell me"))
    with pytest.raises(afcurl.AfcurlError, match=r"or this release reads and splits them otherwise.* --init half"):
        afcurl.train(out=run)
    assert afcurl.evaluate(run, "sums.csv", limit=1, base=False)[0]["problems"] == 1


def test_opening_it_changes_no_setting_or_log():
    run = unpack("format-2/table")
    before = {path: path.read_bytes() for path in Path(run).rglob("*") if path.is_file()}
    afcurl.report(run)
    afcurl.export(run, out="adapter")
    assert before == {path: path.read_bytes() for path in Path(run).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["format-1/run", "format-2/run"])
def test_its_step_is_taken_again_alike_when_its_checkpoint_is_cut_short(name, caplog):
    unpack(name)
    Path("run/checkpoints/step-3/optimizer.safetensors").write_bytes(b"\x10" + bytes(20))
    afcurl.train("run/config.toml")
    assert "step-3 is damaged" in caplog.text
    then, now = (lines(Path(run, "metrics.jsonl"))[2] | {"seconds": 0} for run in (DATA / name, "run"))
    assert then.pop("stage", "reward") == now["stage"]
    assert then == pytest.approx({key: now[key] for key in then}, rel=1e-3, abs=1e-4)


def test_every_earlier_format_has_a_fixture():
    assert {int(name.partition("/")[0].removeprefix("format-")) for name in RUNS} == set(
        range(1, folder.FORMAT_VERSION)
    )
