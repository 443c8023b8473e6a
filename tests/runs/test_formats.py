"""A run of each format version, as that version wrote it. Never edit these folders: add one for a new version."""

import shutil
from pathlib import Path

import pytest
from folders import lines, saved
from places import DATA

import afcurl
from afcurl.core.config.loading import flatten, load_config
from afcurl.runs.folder import FORMAT_VERSION, RunFolder


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request):
    """A run names its model and data by absolute paths, for which FOLDER stands."""
    source = DATA / f"format-{request.param}"
    shutil.copytree(source, ".", dirs_exist_ok=True)
    settings = Path("run/config.toml")
    settings.write_text(settings.read_text().replace("FOLDER", Path.cwd().as_posix()))
    return source / "run"


def test_it_is_reported_with_its_evaluation_and_measured_at_every_checkpoint(stored):
    page = afcurl.report("run", out="report.html").read_text(encoding="utf-8")
    assert "pumps.csv" in page and "Pump 0?" in page
    results = [afcurl.evaluate("run", "pumps.csv", limit=2, checkpoint=step)[0] for step in (0, 2, "last")]
    assert [result["step"] for result in results] == [0, 2, 3]


def test_it_resumes_and_loses_nothing(stored):
    assert afcurl.train("run/config.toml").steps == 3
    assert afcurl.train("run/config.toml", steps=12).steps == 12
    for name in ("metrics", "rollouts", "validation"):
        assert Path(f"run/{name}.jsonl").read_bytes().startswith((stored / f"{name}.jsonl").read_bytes())
    assert [line["step"] for line in lines("run/metrics.jsonl")] == list(range(1, 13))
    is_prunable = any(stored.glob("checkpoints/*/digests.json"))
    assert is_prunable or set(saved(stored)) < set(saved("run"))


def test_the_command_that_began_it_goes_on_with_its_stored_settings(stored):
    """The recipe has changed since, and the command names none of what changed."""
    old = RunFolder(Path("run")).config()
    recipe = flatten(load_config("default", run_format=int(stored.parent.name[-1])).model_dump())
    own = {key: value for key, value in flatten(old.model_dump()).items() if value != recipe[key]}
    for steps in (4, 5):
        assert afcurl.train(settings=own, steps=steps).steps == steps
    assert load_config("run/config.toml", {"steps": old.steps}) == old
    with pytest.raises(afcurl.AfcurlError, match="holds a different run"):
        afcurl.train("paper", settings=own)


def test_its_step_is_taken_again_alike_when_its_checkpoint_is_cut_short(stored, caplog):
    Path("run/checkpoints/step-3/optimizer.safetensors").write_bytes(b"\x10" + bytes(20))
    afcurl.train("run/config.toml")
    assert "step-3 is damaged" in caplog.text
    then, now = (lines(Path(run, "metrics.jsonl"))[2] | {"seconds": 0} for run in (stored, "run"))
    assert then.pop("stage", "reward") == now["stage"]
    assert then == pytest.approx({key: now[key] for key in then}, rel=1e-3, abs=1e-4)
