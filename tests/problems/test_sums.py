"""Taking the arithmetic out of a teacher's prose."""

import random

import pytest
from setups import judge_of

from afcurl.core.config import load_config
from afcurl.core.types import Problem
from afcurl.problems.replies import lessons_from
from afcurl.problems.sums import sums_in


@pytest.mark.parametrize(
    ("prose", "sums"),
    [
        (
            "It has 38 red jars + 25 jars = 63 jars.\nThen 63 jars - 45 jars = 18 are left.",
            ["38 + 25 = 63", "63 - 45 = 18"],
        ),
        ("32 (Ada's bolts) + 31 (Bo's bolts) = 63 bolts", ["32 + 31 = 63"]),
        ("615 nails ÷ 15 nails per pack = 41 packs", ["615 / 15 = 41"]),
        ("That is 3 x $1,200.50 = $3,601.50.", ["3 * 1200.50 = 3601.50"]),
        ("60 miles/hour × 2 hours = 120 miles", ["60 * 2 = 120"]),
        (r"So $4 \times \frac{3}{2} = \boxed{6}$.", ["4 * (3 / 2) = 6"]),
        (r"\(12 \text{ eggs} \div 4 = 3\)", ["12 / 4 = 3"]),
        ("Total = (2+3)*4 = 5*4 = 20", ["(2 + 3) * 4 = 5 * 4 = 20"]),
        ("She has more (5 + 3 = 8).", ["5 + 3 = 8"]),
        ("It falls to 2 − 5 = -3, and then -3 + 1 = -2.", ["2 - 5 = -3", "-3 + 1 = -2"]),
        ("Total = buses * seats\nTotal = 8 * 45\n\nTotal = 360", ["8 * 45 = 360"]),
        ("Speed = 10 miles / 5 hours\n= 2 miles an hour", ["10 / 5 = 2"]),
        ("Red = 1 + 2\nBlue = 3", []),
        (r"\[ \frac{42 \text{ jars}}{7 \text{ crates}} = 6 \]", ["42 / 7 = 6"]),
        ("0.1 + 0.2 = 0.30000000000000004", ["0.1 + 0.2 = 0.30000000000000004"]),
        ("- 5 + 3 = 8", ["5 + 3 = 8"]),
        ("10 / 3 = 3.33", ["10 / 3 = 3.33"]),
        ("2 + 2 = 4. Again, 2 + 2 = 4.", ["2 + 2 = 4"]),
        ("Hens: 2 + 2 = 5. Cows: 7 + 1 = 8, and 8 * 2 = 16 horns.", ["7 + 1 = 8", "8 * 2 = 16"]),
        ("18 - 44 = 22", []),
        ("2 + 2 = 5, and 5 + 1 = 6", []),
        ("7 / 2 = 3", []),
        ("1 / 0 = 0", []),
        ("(1 + 2 = 3) + (4 = 7", []),
        ("x + 5 = 12, so x = 7", []),
        ("20% * 50 = 10", []),
        ("2^3 + 1 = 9", []),
        ("There are 5.", []),
        ("1 + " * 5000 + "1 = 5001", []),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_sums_that_lead_to_the_result(prose, sums):
    assert sums_in(prose) == sums


def test_whatever_the_text_only_true_sums_come_out():
    generator, found = random.Random(0), 0
    pieces = [*"0122+++--**//===().,x$ \n", " jars", "1.5", "٢", " 2 + 2 = 4", "\\frac{1}{2}", "\\frac{.}{2}", "02"]
    for _ in range(5000):
        for line in sums_in("".join(generator.choices(pieces, k=generator.randint(1, 12)))):
            *sides, result = line.split(" = ")
            found += 1
            assert sides and all(eval(side) == pytest.approx(float(result), abs=0.05) for side in sides), line
    assert found > 100


def kept(replies, keep="auto"):
    problems = {Problem(f"Say {number}.", "12"): texts for number, texts in enumerate(replies)}
    return [one.solution for one in lessons_from(problems, judge_of(load_config("default")), keep).values()]


def test_sums_are_taught_if_most_replies_come_to_a_few():
    short, in_words = ["She has 3 * 4 = 12 jars."], ["Three fours make 12."]
    long = ["2 + 1 = 3, 3 + 3 = 6, 6 + 3 = 9, 9 + 3 = 12"]
    assert kept([short] * 3 + [in_words]) == ["3 * 4 = 12"] * 3
    assert kept([short, in_words]) == short + in_words
    assert kept([short, long]) == short + long
    assert kept([short, in_words], "sums") == ["3 * 4 = 12"]
    assert kept([short], "prose") == short


def test_sums_that_miss_the_gold_or_reach_it_falsely_are_not_taught():
    replies = [["3 + 4 = 12"], ["2 + 4 = 6, and twice that is 12."], ["3 + 4 = 12", "It is then 10 + 2 = 12"]]
    assert kept(replies, "sums") == ["10 + 2 = 12"]
