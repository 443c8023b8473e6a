"""What a Python caller meets: callbacks, progress, results and mistakes."""

import logging
import subprocess
import sys
from pathlib import Path

import folders
import pytest

import afcurl
from afcurl import AfcurlError


def train(model, out="run", **more):
    return afcurl.train(model=model, data=folders.pumps(), out=out, steps=6, settings=folders.SETTINGS, **more)


def test_callbacks_get_each_line_of_the_logs_and_cannot_change_it(model_folder):
    events = []
    train(model_folder, callbacks=[lambda event: event.clear() or True, events.append])
    for name, log in (("step", "metrics"), ("validation", "validation")):
        lines = folders.lines(f"run/{log}.jsonl")
        assert [one for one in events if one["event"] == name] == [{"event": name, **line} for line in lines]
    assert [(one["event"][0], one["step"]) for one in events[:3]] == [("v", 0), ("s", 1), ("v", 1)]
    assert events[-1]["step"] == 6


def test_a_callback_stops_the_run_validated_and_it_resumes_exactly(model_folder):
    stopped = train(model_folder, callbacks=[lambda event: "stop" if event["step"] == 5 else None])
    assert (stopped.steps, stopped.after["step"], folders.saved("run")[-1]) == (5, 5, 5)
    train(model_folder)
    train(model_folder, "whole")
    resumed, whole = (folders.outcome(run) | {"validation.jsonl": None} for run in ("run", "whole"))
    assert resumed == whole


def test_a_callback_that_fails_is_named_and_costs_no_step(model_folder):
    def plot(event):
        if event["step"] == 5:
            raise OSError(28, "No space")

    with pytest.raises(AfcurlError, match="The callback plot failed on the step event of step 5: OSError"):
        train(model_folder, callbacks=plot)
    assert folders.saved("run")[-1] == 5


def test_progress_shows_on_standard_error_unless_it_is_turned_off(model_folder, capsys, monkeypatch):
    log = logging.getLogger("afcurl")
    monkeypatch.setattr(log, "propagate", False)  # as in a program without logging of its own
    monkeypatch.setattr(log, "level", logging.NOTSET)
    train(model_folder)
    out, err = capsys.readouterr()
    assert not out and "Training: 6/6" in err and "Stages: teach" in err and "Before training" in err
    assert not log.handlers and log.level == logging.NOTSET
    monkeypatch.setattr("transformers.utils.logging._tqdm_active", True)  # which a command may have turned off
    afcurl.export(train(model_folder, "quiet", progress=False), format="merged", out="merged")
    assert capsys.readouterr() == ("", "")


def test_results_have_short_reprs(model_folder):
    run = train(model_folder)
    before, after = (f"{line['balanced_accuracy']:.1%}" for line in (run.before, run.after))
    assert repr(run) == f"<Run 'run': 6 steps, balanced accuracy {before} to {after} on 2 dev problems>"
    results = afcurl.evaluate(run, "a.csv")
    assert repr(results).startswith("[<run: Not proven: it was trained on these problems. Balanced accuracy")
    assert len(repr(results)) < 700
    assert repr(afcurl.data("a.csv")) == "<Dataset 'a.csv': 10 problems, answers: labels>"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: afcurl.train(reward_funcs=[len]), "no argument 'reward_funcs'. Use reward="),
        (lambda: afcurl.train(step=3), "Did you mean 'steps'"),
        (lambda: afcurl.train([{"question": "?"}]), "recipe is a list.*Give rows as data="),
        (lambda: afcurl.train("default", "model"), "too many positional arguments. It takes recipe, model="),
        (lambda: afcurl.train(model=object()), "save_pretrained"),
        (lambda: afcurl.train(out=None), "out is a NoneType, and must be a path"),
        (lambda: afcurl.train(settings=["steps=3"]), "must be a dict"),
        (lambda: afcurl.train(settings={"lora.target_modules": []}), "Did you mean 'lora.targets'"),
        (lambda: afcurl.train(steps=2.5), "The setting steps cannot be 2.5"),
        (lambda: afcurl.train(callbacks=[object()]), r"A callback is a function f\(event\)"),
        (lambda: afcurl.train(progress="yes"), "and must be False"),
        (lambda: afcurl.evaluate("run"), "missing a required argument: 'data'"),
        (lambda: afcurl.evaluate([object()], "sensors"), "must be a name or a path"),
        (lambda: afcurl.evaluate("run", "sensors", k="2"), "must be a whole number"),
        (lambda: afcurl.report(3), "must be a name or a path"),
    ],
)
def test_a_mistake_names_its_remedy(call, message):
    with pytest.raises(AfcurlError, match=message):
        call()


def test_without_the_extras_each_is_named_where_it_is_needed(model_folder):
    folders.pumps()
    Path("a.xlsx").touch()
    Path("wandb").mkdir()  # as the library leaves in a working folder
    script = """
import afcurl, sys
sys.modules.update(dict.fromkeys(["datasets", "openpyxl", "tensorboard", "wandb", "pandas", "IPython"]))
for more in [{"data": "a.xlsx"}, {"data": "owner/name"}, {"log.tensorboard": True}, {"log.wandb": True}]:
    try:
        afcurl.train(settings={"data": "a.csv"} | more)
    except afcurl.AfcurlError as error:
        print(str(error).split()[-1])
print(afcurl.data([{"question": "1 + 1?", "answer": 2}]).kind)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    extras = [f'"afcurl[{extra}]"' for extra in ("xlsx", "hub", "tensorboard", "wandb")]
    assert done.stdout.split() == [*extras, "maths"], done.stderr
