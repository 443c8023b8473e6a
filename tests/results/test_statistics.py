"""Intervals, pass@K and verdicts, against scipy or by simulation."""

from itertools import combinations
from statistics import fmean

import numpy as np
import pytest
from scipy.stats import binomtest, hypergeom, ttest_rel
from verdicts import verdict_on

from afcurl.core.attempts import Attempt, by_problem
from afcurl.core.stats import paired_difference, pass_at, wilson_interval
from afcurl.results.comparison import compare
from afcurl.results.scores import summarise
from afcurl.tasks.kind import Kind


def made(right, boxed=True, answer=""):
    return Attempt(
        "", str(answer), "", 1, True, f"x{answer}" if boxed else None, bool(right and boxed), bool(right), bool(right)
    )


def evaluation(random, chances, k=1, boxing=1.0):
    """Each problem has a chance of its own, so attempts at one problem are alike."""
    return [
        [made(random.random() < chance, random.random() < boxing, number) for _ in range(k)]
        for number, chance in enumerate(chances)
    ]


@pytest.mark.parametrize(("right", "count"), [(0, 10), (7, 30), (200, 200)])
def test_the_interval_of_a_rate_is_wilsons(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right / count, count) == pytest.approx(expected)


@pytest.mark.parametrize("right", range(9))
def test_pass_at_k_is_the_share_of_subsets_with_a_right_attempt(right):
    for k in range(1, 9):
        counted = fmean(min(subset) < right for subset in combinations(range(8), k))
        assert pass_at(k, right, 8) == pytest.approx(counted) == hypergeom(8, right, k).sf(0)


def test_with_several_attempts_the_intervals_still_cover_the_truth():
    random, covered = np.random.default_rng(0), []
    for _ in range(500):
        problems = evaluation(random, random.beta(0.5, 0.5, 40), k=4)
        scores = summarise([one for attempts in problems for one in attempts], 4, 1, Kind())
        truths = {"accuracy": 0.5, "pass_at_k": 1 - 35 / 128}
        covered.append(
            [getattr(scores, f"{key}_low") <= truth <= getattr(scores, f"{key}_high") for key, truth in truths.items()]
        )
    assert list(scores.pass_at) == ["1", "2", "4"] and scores.pass_at["1"] == pytest.approx(scores.accuracy)
    assert np.mean(covered, 0).min() > 0.93


@pytest.mark.parametrize("k", [1, 4])
def test_on_many_problems_the_paired_interval_is_scipys(k):
    random = np.random.default_rng(0)
    chances = random.random(3000)
    after, before = random.binomial(k, chances) / k, random.binomial(k, chances**2) / k
    expected = ttest_rel(after, before).confidence_interval()
    assert paired_difference(after, before, k)[1:] == pytest.approx(expected, abs=3e-4)


@pytest.mark.parametrize(("count", "k"), [(15, 1), (50, 1), (200, 1), (30, 8)])
def test_the_paired_interval_covers_a_true_difference(count, k):
    random, covered = np.random.default_rng(0), []
    for _ in range(3000):
        chances = random.random(count)
        estimate = paired_difference(random.binomial(k, chances) / k, random.binomial(k, chances**2) / k, k)
        covered.append(estimate.low <= 1 / 6 <= estimate.high)
    assert 0.93 < fmean(covered) < 0.98


@pytest.mark.parametrize(("count", "k", "boxing"), [(200, 1, 1.0), (100, 1, 0.6), (50, 4, 0.9)])
def test_one_model_against_itself_is_not_distinguishable_95_times_in_100(count, k, boxing):
    random = np.random.default_rng(0)
    chances = random.beta(1, 1.5, count)
    found = [compare(*(evaluation(random, chances, k, boxing) for _ in "ab"), Kind()) for _ in range(1000)]
    assert 0.935 <= fmean(one.verdict == "not distinguishable" for one in found) <= 0.975
    assert fmean(one.learned == "skill" for one in found) < 0.04
    assert fmean(one.lost_skill for one in found) < 0.04


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ((0.3, 0.0), (0.3, 1.0), ("better", "format", False, "ties")),
        ((0.3, 0.0), (0.9, 1.0), ("better", "skill", False, "wins")),
        ((0.2, 0.0), (0.0, 1.0), ("not distinguishable", "format", True, "loses")),
        ((0.6, 1.0), (0.2, 1.0), ("worse", "nothing shown", True, "loses")),
        ((0.6, 1.0), (0.6, 0.0), ("worse", "nothing shown", False, "loses")),
        ((0.6, 0.0), (0.6, 0.0), ("not distinguishable", "nothing shown", False, "loses")),
    ],
)
def test_the_verdict_tells_format_from_skill(before, after, expected):
    base, trained = ([[made(n < 200 * skill, boxing, str(n))] for n in range(200)] for skill, boxing in (before, after))
    found = compare(trained, base, Kind())
    assert (found.verdict, found.learned, found.lost_skill, verdict_on(trained, base, Kind()).outcome) == expected
    assert found.format_share == (pytest.approx(before[0] / after[0]) if found.verdict == "better" else None)


def test_always_giving_the_commonest_label_is_not_skill():
    golds = ["run"] * 160 + ["stop"] * 40
    base = by_problem([made(number % 3 == 0, False, gold) for number, gold in enumerate(golds)], 1)
    trained = by_problem([made(gold == "run", True, gold) for gold in golds], 1)
    found = compare(trained, base, Kind())
    assert found.gain_low > 0 and found.learned == "format" and found.format_share == 1
    assert verdict_on(trained, base, Kind()).alternatives[0].score == 0.8
