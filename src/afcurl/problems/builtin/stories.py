"""Word problems with small numbers, where the hard part is to choose the operation and the numbers that it takes."""

from random import Random

from afcurl.core.types import Problem
from afcurl.problems.builtin.arithmetic import NAMES, THINGS

# Each has its question, and the name of the number that answers it.
_STORIES = [
    ("{name} has {a} {things} and finds {b} more. How many {things} does {name} have now?", "sum"),
    ("{name} has {sum} {things} and gives away {b}. How many {things} are left?", "a"),
    ("{name} has {sum} {things} and {other} has {b}. How many more does {name} have than {other}?", "a"),
    ("{name} gave away {b} {things} and has {a} left. How many did {name} have at first?", "sum"),
    ("{name} had {b} {things}, bought some more, and now has {sum}. How many did {name} buy?", "a"),
    ("{name} has {sum} {things}, which is {b} more than {other} has. How many does {other} have?", "a"),
    ("{name} has {a} {things}, which is {b} fewer than {other} has. How many does {other} have?", "sum"),
    ("{name} has {b} {things} and needs {sum}. How many more must {name} get?", "a"),
    ("{name} has {a} {things} and {c} {others}, and gets {b} more {things}. How many {things} is that?", "sum"),
    ("{name} fills {b} boxes with {a} {things} each. How many {things} is that?", "product"),
    ("{name} shares {product} {things} equally among {b} friends. How many does each get?", "a"),
    ("{name} has {product} {things}, and a bag holds {b}. How many bags does {name} fill?", "a"),
]


def story(random: Random, number: int) -> Problem:
    name, other = random.sample(NAMES, 2)
    things, others = random.sample(THINGS, 2)
    a, b, c = random.sample(range(2, 11), 3)
    numbers = {"a": a, "b": b, "c": c, "sum": a + b, "product": a * b}
    question, answer = _STORIES[number % len(_STORIES)]
    return Problem(
        question.format(name=name, other=other, things=things, others=others, **numbers), str(numbers[answer])
    )
