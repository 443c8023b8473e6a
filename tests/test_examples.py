"""The examples run, on a tiny model."""

import json
import runpy
from pathlib import Path

import folders
import nbclient
import nbformat
import pytest
from places import ROOT


@pytest.fixture(autouse=True)
def _small(model_folder, monkeypatch):
    monkeypatch.setenv("MODEL", model_folder)
    monkeypatch.setenv("STEPS", "2")


def by_name(source):
    """Two steps leave the tiny model below its control, so its step must be named."""
    return source.replace('test.drop(columns="action"))', 'test.drop(columns="action"), checkpoint=2)')


def example(name):
    Path(name).write_text(by_name((ROOT / "examples" / name).read_text(encoding="utf-8")), encoding="utf-8")
    return runpy.run_path(name)


def test_a_dataframe_gets_predictions():
    predictions = example("dataframe.py")["predictions"]
    assert len(predictions) == 100 and set(predictions["prediction"]) <= {"run", "service"}


def test_a_reward_without_a_gold_gets_a_verdict(capsys):
    assert set(example("reward.py")["run"].after["terms"]) == {"five_words", "nearly_five", "on_topic"}
    assert "on 80 problems" in capsys.readouterr().out


def test_function_calls_are_taught(capsys):
    example("function_call.py")
    assert set(json.loads(folders.lines("runs/calls/rollouts.jsonl")[0]["completion"])) == {"name", "arguments"}
    assert "on 60 problems" in capsys.readouterr().out


def test_the_notebook_runs_in_a_kernel_and_shows_one_bar_for_each_call():
    notebook = nbformat.read(ROOT / "examples" / "dataframe.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = by_name(cell.source)
    nbclient.execute(notebook, cwd=str(Path.cwd()))
    training, _, predicting = (cell.outputs for cell in notebook.cells[5::2])
    (bar,) = (output.data["text/html"] for output in training if output.output_type == "display_data")
    assert bar.startswith("<progress") and "Validating step 2" in bar
    assert "Stages: teach" in "".join(output.get("text", "") for output in training)
    assert training[-1].data["text/plain"].startswith("<Run 'runs/pumps': 2 steps, balanced accuracy")
    assert "confidence" in predicting[-1].data["text/plain"]
