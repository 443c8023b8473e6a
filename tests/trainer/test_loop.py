"""The loop's seams: any stage can feed it, and any logger can follow it."""

import folders
import pytest
from folders import lines, outcome

from afcurl.core.types import Batch, Sample
from afcurl.progress import Progress
from afcurl.trainer import assembly
from afcurl.trainer.stages.stage import Collected


@pytest.fixture
def train(model_folder):
    folders.pumps()
    return lambda *arguments, **settings: folders.train(model_folder, *arguments, **settings)


class Repeating:
    """Teaches one token for three steps, and counts them in its state."""

    name, steps = "repeat", range(1, 4)
    first_state = {"repeats": 0}  # noqa: RUF012

    def problems_at(self, step):
        return []

    def collect(self, step, problems, state):
        batch = Batch([Sample((7, 8), (9,), (1.0,), 1.0)], 1.0, 1)
        return Collected(batch, 0.01, {"repeats": state["repeats"]}, [], {"repeats": state["repeats"] + 1})


def test_another_stage_feeds_the_same_update_and_resumes_with_its_state(train, monkeypatch):
    usual = assembly.make_stages
    monkeypatch.setattr(assembly, "make_stages", lambda *parts: [Repeating(), *usual(*parts)])
    for out, steps in (("run", 2), ("run", 5), ("unbroken", 5)):
        train(out, steps=steps, **{"validation.every": 0})
    metrics = lines("run/metrics.jsonl")
    assert [line.get("repeats") for line in metrics] == [0, 1, 2, None, None] and "reward" in metrics[3]
    assert metrics[2]["loss"] < metrics[0]["loss"]
    assert outcome("run") == outcome("unbroken")


def test_progress_hears_of_each_step_and_validation_once_it_is_logged(train):
    heard = []

    class Listening(Progress):
        def advance(self, label, figures=None):
            if figures:
                heard.append(("step", figures["step"]))
                assert figures == lines("run/metrics.jsonl")[-1]

        def validated(self, figures):
            heard.append(("validation", figures["step"]))
            assert figures | {"completions": 0} == lines("run/validation.jsonl")[-1] | {"completions": 0}

    train(steps=2, progress=Listening(), **{"teach.enabled": False})
    assert heard == [("validation", 0), ("step", 1), ("step", 2), ("validation", 2)]
