"""Each label's probability: calibrated on dev, and with a threshold for a rare one."""

import logging
from math import exp, inf, log
from pathlib import Path
from random import Random
from statistics import fmean

import pytest
from chats import rows_of

import afcurl
from afcurl.evals.recalling import threshold_for_recall
from afcurl.rollout.calibration import calibrated


def test_calibration_undoes_overconfidence_and_balanced_teaching():
    random, prior, logits, golds = Random(0), {"ok": 90, "bad": 10}, [], []
    for _ in range(4000):
        evidence = random.gauss(0, 2)
        logits.append({"ok": 0.0, "bad": 2 * evidence})
        golds.append("bad" if random.random() < 1 / (1 + exp(-evidence - log(1 / 9))) else "ok")
    assert calibrated(logits, golds, [1.0] * 4000, prior) == pytest.approx((0.5, 1), abs=0.05)
    # A dev set with every rare row and a fifth of the others gives the same, by its weights.
    kept = [n for n, gold in enumerate(golds) if gold == "bad" or n % 5 == 0]
    weights = [1.0 if golds[n] == "bad" else 5.0 for n in kept]
    stratified = calibrated([logits[n] for n in kept], [golds[n] for n in kept], weights, prior)
    assert stratified == pytest.approx((0.5, 1), abs=0.05)


@pytest.mark.parametrize(
    ("share", "threshold", "said"),
    [(0.25, inf, "1 of its 4"), (0.5, 0.4, "precision of 100%"), (0.75, 0.2, "precision of 43%"), (1, 0.05, "4 of")],
)
def test_the_threshold_is_the_highest_that_gives_the_recall(share, threshold, said, caplog):
    rows = [{"bad": p, "ok": 1 - p} for p in (0.9, 0.4, 0.2, 0.05, 0.3, 0.1)]
    with caplog.at_level(logging.INFO, "afcurl"):
        assert threshold_for_recall("bad", share, rows, ["bad"] * 4 + ["ok"] * 2, [1] * 4 + [4] * 2) == threshold
    assert said in caplog.text


def test_a_rare_label_is_predicted_only_where_it_is_likeliest_or_asked_for(model_folder, cli):
    random = Random(0)
    rows = [{"Heat": n, "Noise": random.randrange(99), "State": "bad" if n % 10 == 0 else "ok"} for n in range(300)]
    random.shuffle(rows)
    afcurl.train(model=model_folder, data=rows, target="State", steps=30, settings={"optimizer.lr": 0.01})
    predicted = afcurl.predict("run", rows)
    assert min(row["confidence"] for row in predicted) >= 0.5
    right = fmean(row["prediction"] == row["State"] for row in predicted)
    assert right > 0.85 and fmean(row["confidence"] for row in predicted) == pytest.approx(right, abs=0.07)
    stamp = Path("run/calibration.json").stat().st_mtime_ns
    eager = [row["prediction"] for row in afcurl.predict("run", rows, recall="BAD=0.9") if row["State"] == "bad"]
    assert eager.count("bad") >= 0.6 * len(eager) and Path("run/calibration.json").stat().st_mtime_ns == stamp
    for given, complaint in (("bad", "a label and a share"), ("bad=9", "a label and a share"), ("ko=1", "not one of")):
        assert complaint in cli("predict", "run", "run/data/data.jsonl", "--recall", given, code=2).stderr


def test_a_run_that_spells_its_labels_has_no_recall(model_folder):
    rows = rows_of((f"Q{n}", ["run", "run slowly", "cool"][n % 3]) for n in range(30))
    afcurl.train(model=model_folder, data=rows, steps=1, settings={"teach.label_tokens": False})
    with pytest.raises(afcurl.AfcurlError, match="needs every label's probability"):
        afcurl.predict("run", rows, recall="run=0.9")
