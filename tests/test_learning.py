import json
from pathlib import Path
from statistics import fmean

import pytest
import tiny

import afcurl
from afcurl import objective


def rewards_of_a_run(out):
    """The paper's recipe, where an answer is any run of digits and 7 is right."""
    Path("sevens.jsonl").write_text("".join(json.dumps({"question": f"Q{n}", "answer": "7"}) + "\n" for n in range(20)))
    settings = {
        "region": {"kind": "regex", "pattern": r"\d", "example": "{answer}"},
        "curriculum": {"phase1_steps": 5, "ramp_steps": 5},
        "optimizer.lr": 0.003,  # with larger or noisier steps, phase 1 sometimes settles on a wrong digit for good
        "prompt.system": "",
        "validation.every": 0,
        "runtime.dtype": "float32",
    }
    model = tiny.save(Path("model"), tiny.model(spread=0.1))
    afcurl.train(
        "paper", model=model, data="sevens.jsonl", out=out, steps=70, batch_size=64, max_new_tokens=6, settings=settings
    )
    metrics = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    return [
        {key: fmean(m[key] for m in part) for key in ("reward", "accuracy")} for part in (metrics[:5], metrics[-5:])
    ]


def assert_it_learns():
    first, last = rewards_of_a_run("run")
    assert last["reward"] > first["reward"] + 0.5
    assert last["accuracy"] > 0.5 > 0.2 > first["accuracy"]


def test_the_reward_rises():
    assert_it_learns()


def test_it_does_not_with_the_sign_of_the_loss_flipped(monkeypatch):
    loss = objective.loss
    monkeypatch.setattr(objective, "loss", lambda *arguments: -loss(*arguments))
    with pytest.raises(AssertionError):
        assert_it_learns()
