"""A sum that is copied from the question does not answer it."""

import pytest

from afcurl.core.types import Problem
from afcurl.grading.maths.grader import MathGrader


@pytest.mark.parametrize(
    ("question", "gold", "answer", "is_right"),
    [
        ("What is 50 + 1?", "51", "50+1", False),
        ("What is 12 * 3?", "36", "12 \\times 3", False),
        ("Work out $2.5 - 1$.", "1.5", "2.5 - 1", False),
        ("What is 84 / 7?", "12", "84/7", False),
        ("What is 50 + 1?", "51", "51", True),
        ("What is 50 + 1?", "51", "50 + 1 = 51", True),
        ("Which is larger, 1/2 or 1/3?", "0.5", "1/2", True),
        ("Which is larger, 2^5 or 5^2?", "2^5", "2^5", True),
        ("How many subsets has a set of 10?", "1024", "2^{10}", True),
        ("Which is lower, -3 or 2?", "-3", "-3", True),
    ],
)
def test_only_a_copied_sum_is_refused(question, gold, answer, is_right):
    assert MathGrader().judge(answer, Problem(question, gold), "").correct == is_right
