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
        ("What is 50 + 1?", "51", "1 + 50", False),
        ("What is 6 minus 8?", "-2", "6 - 8", False),
        ("A pen costs $9.50. What do 2 cost?", "$19.00", "2(9.50)", False),
        ("Tea costs 3,50 and cake 5. And both?", "8.50", "3,50 + 5", False),
        ("Each of 10 lamps has 2 states. How many patterns are there?", "1024", "2^{10}", True),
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
