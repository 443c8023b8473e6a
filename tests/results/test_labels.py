"""Scores and verdicts on labels, against scikit-learn."""

from random import Random
from statistics import fmean

import pytest
from sklearn import metrics
from verdicts import verdict_on

from afcurl.core.attempts import Attempt
from afcurl.core.types import Problem
from afcurl.results.comparison import compare
from afcurl.tasks.labels import Labels

BITS = Labels(("0", "1"))
RARE = ["1"] * 30 + ["0"] * 970


def answering(golds, answers, marked=True):
    return [
        [Attempt("", gold, "", 1, True, said if marked else None, marked and said == gold, said == gold, said == gold)]
        for gold, said in zip(golds, answers, strict=True)
    ]


def test_recall_precision_and_confusion_are_scikit_learns():
    random, labels = Random(0), ["a", "b", "c"]
    golds = random.choices(labels, [1, 5, 20], k=300)
    said = [gold if random.random() < 0.7 else random.choice(labels) for gold in golds]
    own = Labels(tuple(labels)).details(answering(golds, said))
    assert own["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(golds, said))
    precision, recall, _, count = metrics.precision_recall_fscore_support(golds, said)
    for key, expected in (("precision", precision), ("recall", recall), ("count", count)):
        assert [own["labels"][label][key] for label in labels] == pytest.approx(expected)
    matrix = [[own["confusion"][gold].get(answer, 0) for answer in labels] for gold in labels]
    assert matrix == metrics.confusion_matrix(golds, said).tolist()


def test_the_interval_of_balanced_accuracy_covers_the_truth_with_a_rare_label():
    random, golds, covered = Random(0), RARE[:230], []
    for _ in range(400):
        said = [gold if random.random() < (0.7 if gold == "1" else 0.9) else "x" for gold in golds]
        own = BITS.main_score(answering(golds, said))
        covered.append(own.low <= 0.8 <= own.high)
    assert 0.92 < fmean(covered) < 0.99


def test_one_answer_to_everything_is_called_that_first():
    sides = answering(RARE, "0" * 1000), answering(RARE, "1" * 1000, marked=False)
    found = compare(*sides, BITS)
    assert (found.verdict, found.accuracy, found.learned) == ("one answer", 0.97, "format")
    assert verdict_on(*sides, BITS).headline.startswith("It gives one answer to everything, '0'")


def test_finding_the_rare_label_is_skill_though_accuracy_is_below_guessing():
    trained = answering(RARE, "1" * 130 + "0" * 870)
    found = compare(trained, answering(RARE, "0" * 1000, marked=False), BITS)
    assert found.accuracy < found.control and (found.learned, found.lost_skill) == ("skill", False)
    against_marked = compare(trained, answering(RARE, "0" * 1000), BITS)
    assert against_marked.verdict == "better" and against_marked.difference_high < 0
    base = answering(RARE, "0" * 1000, marked=False)
    assert [verdict_on(trained, base, BITS, said).outcome for said in (RARE, ["0"] * 1000)] == ["loses", "wins"]


def test_a_table_gets_a_line_and_trees_and_text_gets_tf_idf():
    random = Random(0)
    points = [(random.uniform(-1, 1), random.uniform(-1, 1)) for _ in range(600)]
    rows = [Problem("", "ab"[x * y > 0], cells=(str(x), str(y), random.choice(["L", "M", ""]))) for x, y in points]
    scores = {
        name: fmean(said == row.answer for said, row in zip(answers, rows[500:], strict=True))
        for name, answers in BITS.baselines(rows[:500], rows[500:]).items()
    }
    assert scores["boosted trees"] > 0.9 > 0.7 > scores["logistic regression"]
    texts = [Problem(f"My {word} {n}", word[0]) for n in range(9) for word in ("lost card", "fee")]
    assert list(BITS.baselines(texts, [Problem("A fee?", ""), Problem("I lost it", "")]).values()) == [["f", "l"]]
