"""Shorthand drops tokens from working, and never a step, a unit or a meaning."""

import random
import re

import pytest

from afcurl.problems.shorthand import in_shorthand
from afcurl.problems.sums import sums_in


@pytest.mark.parametrize(
    ("working", "short"),
    [
        ("First, calculate the number of ducks: 200 hens * 2 = 400 ducks.", "Ducks: 200 hens*2=400 ducks."),
        ("Cost: 2 * $3 = $6.\n\nThen add the tax: $6 + $1 = $7.", "Cost: 2*$3=$6.\nAdd tax: $6+$1=$7."),
        ("1. **Find the rest:**\n   - Left over: 9 - 4 = 5", "Rest:\nLeft over: 9-4=5"),
        ("Step 1: We need to find the sum of both. So, 2 + 2 = 4", "Sum of both. 2+2=4"),
        ("Let \\( x \\) be it:\n\\[ x = \\frac{40}{0.4} \\times 2 \\]", "Let x be it:\nx=(40/0.4)*2"),
        ("\\[ \\text{Pay} = \\$5 \\div 2 \\]", "Pay=$5/2"),
        ("Erst die Summe: 3 + 4 = 7", "Erst die Summe: 3+4=7"),
    ],
)
def test_filler_typesetting_and_spaces_go(working, short):
    assert in_shorthand(working) == short


@pytest.mark.parametrize(
    ("working", "short"),
    [
        ("First day: 2 * 3 = 6\nNext week: 6 + 1 = 7", "First day: 2*3=6\nNext week: 6+1=7"),
        ("Power: 2**3 + 4**2 = 24", "Power: 2**3+4**2=24"),
        ("Power: 2 ** 3 + 4 ** 2 = 24", "Power: 2 ** 3+4 ** 2=24"),
        ("Cups: 3 \\div \\frac{1}{4} = 12", "Cups: 3/(1/4)=12"),
        ("Cups: 2\\frac{1}{2} * 2 = 5", "Cups: 2\\frac{1}{2}*2=5"),
        ("x = \\frac{a + 1}{2}", "x=\\frac{a+1}{2}"),
        ("Hours: 6 km / 2 km/h = 3", "Hours: 6 km / 2 km/h=3"),
        ("Left:\n9\n- 4\n= 5", "Left:\n9\n- 4\n= 5"),
        ("A prime number of cards: 3 + 4 = 7", "A prime number of cards: 3+4=7"),
        ("xy = 6\nabc = 7", "xy=6\nabc=7"),
    ],
)
def test_what_bears_on_the_meaning_stays(working, short):
    assert in_shorthand(working) == short


@pytest.mark.parametrize(
    "working",
    [
        "3 + 4 = 7\n7 * 2 = 14",
        "First, find the capital. It is The Hague.",
        '"the cat" has 3 + 3 = 6',
        "Set `a = b - c`",
    ],
)
def test_bare_sums_plain_prose_quotations_and_code_are_left_alone(working):
    assert in_shorthand(working) == working


@pytest.mark.parametrize("seed", range(20))
def test_every_sum_is_kept(seed):
    rng, result, lines = random.Random(seed), 12, []
    for step in range(1, rng.randint(2, 6)):
        sign, other = rng.choice("+-*"), rng.randint(1, 30)
        unit = rng.choice(["", " pens", " km/h"])
        new = {"+": result + other, "-": result - other, "*": result * other}[sign]
        equation = f"{result}{unit} {sign} {other} = {new}"
        opening = rng.choice(["Then, calculate the number of pens:", f"Step {step}: Find the rest:", "- **Total:**"])
        lines.append(f"{opening} " + rng.choice([f"{equation}.", f"\\( {equation} \\)".replace(" * ", " \\times ")]))
        result = new
    working = "\n\n".join(lines)
    short = in_shorthand(working)
    assert sums_in(short) == sums_in(working) != []
    assert len(short) < len(working) and len(re.findall("=", short)) == len(lines)
