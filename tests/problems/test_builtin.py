"""Each generated answer is worked out again from the question's own text."""

import re

import afcurl


def numbers(text):
    return [int(number) for number in re.findall(r"\d+", text)]


def test_sensors_level_1():
    for problem in afcurl.data("sensors").problems:
        temperature = int(re.search(r"(\d+) C", problem.prompt.splitlines()[1])[1])
        assert problem.answer == ("heat" if temperature < 40 else "run" if temperature < 70 else "cool")


def test_sensors_level_2():
    for problem in afcurl.data("sensors-2").problems:
        read = {name: int(value) for name, value in re.findall(r"(\w+) (\d+)", problem.prompt.splitlines()[1])}
        assert problem.answer == ("stop" if read["vibration"] >= 7 else "cool" if read["temperature"] >= 70 else "run")


def test_sensors_level_3():
    for problem in afcurl.data("sensors-3").problems:
        rises = {line[5]: numbers(line)[1] - numbers(line)[0] for line in problem.prompt.splitlines()[1:]}
        assert all(rise < rises[problem.answer] for unit, rise in rises.items() if unit != problem.answer)


def test_arithmetic():
    rules = {
        "gets": lambda a, b: a + b,
        "gives away": lambda a, b: a - b,
        "boxes with": lambda a, b: a * b,
        "equally": lambda a, b: a / b,
        "packs": lambda a, b, c: a + b * c,
        "loses": lambda a, b, c: a - b + c,
    }
    for problem in afcurl.data("arithmetic").problems:
        (rule,) = (rule for words, rule in rules.items() if words in problem.prompt)
        assert int(problem.answer) == rule(*numbers(problem.prompt)) > 0


def test_stories():
    rules = {
        "finds|at first|fewer": lambda a, b: a + b,
        "gives away|more does|more than": lambda a, b: a - b,
        "bought|needs": lambda a, b: b - a,
        "and gets": lambda a, _, b: a + b,
        "boxes": lambda a, b: a * b,
        "equally|a bag holds": lambda a, b: a / b,
    }
    for problem in afcurl.data("stories").problems:
        (rule,) = (rule for words, rule in rules.items() if re.search(words, problem.prompt))
        assert int(problem.answer) == rule(*numbers(problem.prompt)) > 0
