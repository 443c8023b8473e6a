"""Answers as models write them: with a decimal comma, after working that names its units, or in a sentence."""

import pytest

from afcurl.core.types import Problem
from afcurl.grading.graders import NumberGrader, TextGrader
from afcurl.grading.maths.grader import MathGrader


@pytest.mark.parametrize("grader", [MathGrader(), NumberGrader(1e-6, 0)])
@pytest.mark.parametrize(
    ("answer", "gold", "is_right"),
    [
        ("8,50", "8.50", True),
        ("8{,}5 €", "8.50", True),
        ("-0,125", "-0.125", True),
        ("1.234,5", "1234.5", True),
        ("8,00", "8", True),
        ("1,500", "1500", True),
        ("1,500.25", "1500.25", True),
        ("1,234,567", "1234567", True),
        ("1,500", "1.5", False),
        ("5,5", "5", False),
        ("8,50", "850", False),
        ("8, 50", "8.50", False),
    ],
)
def test_a_comma_that_groups_no_thousands_is_a_decimal_mark(grader, answer, gold, is_right):
    assert grader.same(answer, gold) == is_right


def test_a_decimal_comma_is_one_value_and_a_list_stays_a_list():
    grader, problem = MathGrader(), Problem("And both?", "8.50")
    assert grader.fits("8,50", problem) and not grader.fits("8, 50", problem)
    assert grader.read_unmarked("Both cost 8,50 €.", problem) == "8,50"
    assert grader.read_unmarked("They are 1,2,3", problem) == "3"
    assert grader.same("50,8", "8, 50")


@pytest.mark.parametrize(
    ("answer", "gold", "is_right"),
    [
        ("2.5 litres * 3 bottles = 7.5 litres", "7.5", True),
        ("60 miles/hour * 2 hours = 120 miles", "120 miles", True),
        ("3 red apples + 4 green apples = 7 apples", "7", True),
        ("2.5 litres * 4 bottles = 7.5 litres", "7.5", False),
        ("2.5 litres * 3 bottles = 8 litres", "7.5", False),
        ("5 million = 5", "5", False),
    ],
)
def test_working_may_say_what_its_numbers_count(answer, gold, is_right):
    assert MathGrader().same(answer, gold) == is_right


@pytest.mark.parametrize("reply", ["The capital of Jordan is Amman.", "Answer: **Amman**", "Let me see.\nAmman"])
def test_without_a_gold_the_words_after_the_last_verb_are_the_answer(reply):
    assert TextGrader().read_unmarked(reply, Problem("What is the capital of Jordan?")) == "Amman"
