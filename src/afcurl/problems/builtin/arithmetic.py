"""Word problems of one or two operations."""

from random import Random

from afcurl.core.types import Problem

NAMES = ["Ada", "Ben", "Chen", "Dara", "Eli", "Farah", "Gus", "Hana", "Ivo", "Jun", "Kofi", "Lena"]
THINGS = ["apples", "bolts", "books", "cards", "coins", "eggs", "marbles", "pencils", "shells", "stamps"]


def word_problem(random: Random, number: int) -> Problem:
    name, things = random.choice(NAMES), random.choice(THINGS)
    many, some = random.randint(21, 60), random.randint(2, 20)
    boxes, each = random.randint(2, 9), random.randint(2, 12)
    left = f"How many {things} does {name} have now?"
    question, answer = [
        (f"{name} has {many} {things} and gets {some} more. {left}", many + some),
        (f"{name} has {many} {things} and gives away {some}. {left}", many - some),
        (f"{name} has {boxes} boxes with {each} {things} in each. How many {things} are there?", boxes * each),
        (f"{name} puts {boxes * each} {things} equally into {boxes} boxes. How many are in each box?", each),
        (f"{name} has {some} {things} and buys {boxes} packs of {each}. {left}", some + boxes * each),
        (f"{name} has {many} {things}, loses {some} and then finds {each}. {left}", many - some + each),
    ][number % 6]
    return Problem(question, str(answer))
