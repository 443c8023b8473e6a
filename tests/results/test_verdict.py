"""The verdict: what a run must beat, what it advises, and that every table has the same figures."""

import json
from collections import defaultdict
from dataclasses import replace
from random import Random
from statistics import fmean

import pytest
from chats import call
from hypothesis import given
from hypothesis import strategies as st
from verdicts import result_of, verdict_on

from afcurl.core.attempts import Attempt
from afcurl.results import tables
from afcurl.results.judging import Circumstances
from afcurl.results.pairing import paired, shared
from afcurl.results.result import Result
from afcurl.tasks.calls.kind import Calls
from afcurl.tasks.json_values import JsonValues
from afcurl.tasks.label_set import LabelSet
from afcurl.tasks.labels import Labels
from afcurl.tasks.maths import Maths
from afcurl.tasks.options import Options
from afcurl.tasks.reward import NoGolds, UserReward
from afcurl.tasks.task import KINDS
from afcurl.tasks.text import Text

LABELS = Labels(("a", "b", "c"))
GOLDS = ["a", "b", "c"] * 100
ANSWERS = {
    "labels": (LABELS, ["a", "b", "c"]),
    "label set": (LabelSet(("a", "b"), ";"), ["a", "a, b", "none"]),
    "json": (JsonValues(), ['{"n": 1}', '{"n": 2}', "[]"]),
    "calls": (Calls(), [json.dumps(call("f", n=n)) for n in range(3)]),
    "options": (Options(), ["A", "B", "C"]),
    "text": (Text(), ["x", "y", "z"]),
    "maths": (Maths(), ["1", "2", "3"]),
    "reward": (UserReward(NoGolds()), ["x", "y", "z"]),
}


def attempt(number, gold, said, marked=True, finished=True):
    right = said == gold
    unmarked = {} if marked else {"lenient_answer": said, "forced_answer": said}
    extracted = said if marked else None
    return Attempt(f"{number}?", gold, said, 1, finished, extracted, marked and right, right, right, **unmarked)


def answers(share, golds=GOLDS):
    return [gold if n < share * len(golds) else "bca"["abc".index(gold)] for n, gold in enumerate(golds)]


def scoring(share, golds=GOLDS, **fields):
    return [[attempt(n, *pair, **fields)] for n, pair in enumerate(zip(golds, answers(share, golds), strict=True))]


def test_a_run_that_loses_only_by_its_format_is_told_so():
    unmarked = scoring(0.9, marked=False)
    verdict = verdict_on(unmarked, unmarked, Maths())
    assert verdict.outcome == "loses"
    assert "The control's format is forgiven. With its own forgiven too, the run gets 90.0%." in verdict.notes


def test_a_run_far_below_a_classical_model_is_told_to_use_that():
    verdict = verdict_on(scoring(0.5), scoring(0.1, marked=False), LABELS, answers(0.9))
    assert verdict.outcome == "loses" and verdict.lines[:3] == [
        "Worse than a tree.",
        "Balanced accuracy is 50.0% (95% interval 44.4% to 55.6%) on 300 problems of test.csv.",
        "The best cheaper alternative is a tree, at 90.0%. "
        "The run differs from it by -40.0 points (95% interval -45.3 to -34.1).",
    ]
    assert verdict.next_step.startswith("Use the classical model")


@pytest.mark.parametrize(
    ("shares", "fields", "outcome", "advice"),
    [
        ((0.9, 0.4, 0.7), {}, "wins", "Ship it, if 90.0% is enough"),
        ((1.0, 0.4, 0.7), {}, "wins", "Ship it."),
        ((0.9, 0.4, 0.9), {}, "ties", "Use the classical model"),
        ((0.7, 0.9, 0.5), {}, "loses", "Keep the untrained model"),
        ((0.7, 0.9, 0.5), {"run": Circumstances(parent="first")}, "loses", "Keep the model that it began from (first)"),
        ((0.3, 0.1, 0.1), {}, "ties", "Do not ship it."),
        ((0.9, 0.4, 0.7), {"run": Circumstances(unfinished="step 4 of 9")}, "open", "Let it finish."),
        ((0.9, 0.4, 0.7), {"trained_on": 200}, "open", "Measure it on rows that it has never met."),
        ((0.9, 0.4, 1.0), {"trained_on": 200}, "open", "Measure it on rows that it has never met."),
        ((0.9, 0.4, 0.7), {"validated_on": 200}, "wins", "Measure it on a test set"),
        ((0.9, 0.4, 0.7), {"independent_problems": 6}, "open", "Measure it on more questions that differ."),
        ((0.7, 0.4, 0.9), {"independent_problems": 6}, "open", "Measure it on more questions that differ."),
        ((0.9, 0.4, 0.7), {"independent_problems": 150}, "wins", "Ship it"),
        ((0.9, 0.4, 0.7), {"departures": "k=4"}, "wins", "Evaluate it with no setting"),
        ((0.9, None, 0.7), {}, "open", "Evaluate it without --no-base."),
    ],
)
def test_only_a_proven_win_over_every_alternative_is_green(shares, fields, outcome, advice):
    trained, base, classical = shares
    verdict = verdict_on(scoring(trained), base and scoring(base, marked=False), LABELS, answers(classical), **fields)
    assert verdict.outcome == outcome and verdict.next_step.startswith(advice)


@pytest.mark.parametrize(("kind", "lacking"), [(LABELS, "only 1 of the 3 labels"), (Text(), "only one answer")])
def test_the_start_of_a_sorted_file_proves_nothing(kind, lacking):
    golds = ["a"] * 60
    verdict = verdict_on(scoring(0.8, golds), scoring(0.1, golds), kind)
    assert (verdict.outcome, verdict.headline) == ("open", f"Not proven: these problems have {lacking}.")


def test_the_advice_names_what_holds_a_run_back():
    missing_c = [[attempt(n, gold, "a" if gold == "c" and n % 2 else gold)] for n, gold in enumerate(GOLDS)]
    assert verdict_on(missing_c, scoring(0.1), LABELS).next_step.endswith("the labels that it misses most: c.")
    cut_off = [*scoring(0.8)[:210], *scoring(0.8, finished=False)[210:]]
    verdict = verdict_on(cut_off, scoring(0.1), Maths(), run=Circumstances(budget=48))
    assert verdict.next_step.endswith("raise the budget: 30% of its replies are cut off.")
    few = GOLDS[:30]
    verdict = verdict_on(scoring(0.9, few), scoring(0.1, few), LABELS, answers(0.83, few))
    assert verdict.outcome == "ties" and verdict.next_step.startswith("Measure it on more problems")


def test_every_kind_has_answers_here():
    assert {kind.name for kind in KINDS} - {"none"} == ANSWERS.keys()


@pytest.mark.parametrize("name", ANSWERS)
@given(seed=st.integers(0, 10_000), count=st.integers(3, 40), k=st.integers(1, 3))
def test_the_verdicts_figures_are_the_tables(name, seed, count, k):
    (kind, allowed), random = ANSWERS[name], Random(seed)
    golds = random.choices(allowed, [1, 3, 12], k=count)

    def model(skill, marking):
        def made(number, gold):
            said = gold if random.random() < skill else random.choice(allowed)
            own = attempt(number, gold, said, random.random() < marking)
            return replace(own, answer="", reward=(x := random.random()), terms={"x": x}) if name == "reward" else own

        return [[made(number, gold) for _ in range(k)] for number, gold in enumerate(golds)]

    trained, base = model(random.random(), 0.9), model(0.3, 0.3)
    result = result_of(trained, base, kind)
    verdict, score = result.verdict, result.verdict.score
    cells = {title: columns for title, *columns in tables.scores("", [result]).rows}
    own = f"{score.title} is {cells[score.title][1]} (95% interval {cells['  95% interval'][1]})"
    assert verdict.figures[0].startswith(own)
    control = cells.get("  format forgiven", cells[score.title])[0]
    assert f"the untrained model, at {control}" in " ".join(verdict.figures)
    ((_, _, in_table, alternative, difference),) = tables.of_scores([result])[0].rows
    assert in_table == own.replace(" is ", " ", 1) and difference in verdict.figures[1]
    assert ", at ".join(alternative.rsplit(", ", 1)) in verdict.figures[1]
    assert all(other.lead.value == pytest.approx(score.value - other.score) for other in verdict.alternatives)
    assert verdict.outcome != "wins" or all(other.lead.low > 0 for other in verdict.alternatives)
    assert Result.from_record(json.loads(json.dumps(result.record()))).verdict.lines == verdict.lines
    if name == "labels":
        by_gold = defaultdict(list)
        for attempts in trained:
            by_gold[attempts[0].answer] += [one.correct for one in attempts]
        assert score.value == pytest.approx(fmean(map(fmean, by_gold.values())))


@pytest.mark.parametrize("name", ["labels", "label set", "json", "calls"])
def test_the_papers_measures_are_shown_only_where_there_is_working(name):
    def shown(name):
        kind, allowed = ANSWERS[name]
        attempts = [[attempt(number, gold, gold)] for number, gold in enumerate(allowed)]
        results = [result_of(attempts, attempts, kind)]
        return str([tables.scores("", results), *tables.of_evaluation(results), tables.accuracies_of(results)])

    for words in ("Boxed", "Think chars", "Table A2", "Lenient"):
        assert words in shown("maths") and words not in shown(name)


def test_two_models_are_compared_on_the_problems_that_they_share():
    first, second = scoring(0.5)[:200], scoring(0.6)[:99:-1]
    before, after = shared(first, [*second, second[-1]])
    assert [attempts[0].prompt for attempts in before] == [f"{number}?" for number in range(199, 99, -1)]
    pairing = paired(("a", "b"), before, after, Maths(), {"seed": ("1", "2")})
    assert pairing.lines == [
        "b is better than a.",
        "On the 100 problems that they share, accuracy is 80.0% for b and 50.0% for a: "
        "+30.0 points (95% interval +20.2 to +38.7).",
        "b does better on 30 of them, and worse on 0.",
        "They differ only in their seed, so this shows how much chance moves a run.",
    ]
