"""The paper's recipe teaches a random model to mark an answer, and to let that answer depend on the question."""

import json
from pathlib import Path
from statistics import fmean

import tiny
import torch
from folders import lines

import afcurl
from afcurl.trainer import objective

DIGITS = {"heat": "3", "cool": "7"}


def questions(name, numbers):
    rows = ({"question": f"{n}: {word}", "answer": gold} for n in numbers for word, gold in DIGITS.items())
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def learn():
    """Return the share of marked answers at the start and at the end, and the scores on unseen questions."""
    settings = {
        "region": {"kind": "regex", "pattern": "[37]", "example": "{answer}"},
        "curriculum": {"phase1_steps": 3, "ramp_steps": 3},
        "sampling": {"temperature": 1.0, "top_p": 1.0},
        "optimizer.lr": 0.003,
        "prompt.system": "",
        "validation.every": 0,
        "runtime": {"dtype": "float32", "slots": 64},
    }
    base = tiny.model(spread=0.1)
    # The digits start alike, and likely enough to be drawn. Otherwise the format reward settles on one for good.
    digits, apart = tiny.tokenizer().convert_tokens_to_ids([*DIGITS.values()]), base.lm_head.weight[50]
    base.lm_head.weight[digits] = 3 * base.lm_head.weight[digits[1]] + torch.stack([apart, -apart])
    model, data = (
        tiny.save("model", base, template="{{ messages[-1].content }}"),
        questions("train.jsonl", "abcdefghij"),
    )
    afcurl.train("paper", model=model, data=data, steps=100, batch_size=64, max_new_tokens=1, settings=settings)
    metrics = lines("run/metrics.jsonl")
    first, last = (fmean(line["boxed_rate"] for line in part) for part in (metrics[:3], metrics[-3:]))
    (unseen,) = afcurl.evaluate("run", questions("test.jsonl", "klmnopqrst"), k=5, base=False)
    return first, last, unseen


def test_it_learns_an_answer_for_each_kind_of_question():
    first, last, unseen = learn()
    assert first < 0.2 and last > 0.8
    assert unseen["accuracy"] > 0.75 and unseen["guess_accuracy"] == 0.5


def test_it_unlearns_the_marker_with_the_sign_of_the_loss_flipped(monkeypatch):
    loss = objective.loss
    monkeypatch.setattr(objective, "loss", lambda *arguments: -loss(*arguments))
    first, last, unseen = learn()
    assert first > 0.03 and last < first / 4 and unseen["accuracy"] < first / 4
