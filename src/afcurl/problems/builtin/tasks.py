"""The built-in tasks by name, and their splits."""

from collections.abc import Callable
from dataclasses import replace
from random import Random

from afcurl.core.types import Problem, derive_seed
from afcurl.problems.builtin import arithmetic, commands, sensors, stories

# Each makes the problem of a given number. Labels take turns by that number, which keeps them balanced.
TASKS: dict[str, Callable[[Random, int], Problem]] = {
    "arithmetic": arithmetic.word_problem,
    "commands": commands.request,
    "sensors": sensors.one_reading,
    "sensors-1": sensors.one_reading,
    "sensors-2": sensors.two_readings,
    "sensors-3": sensors.drift,
    "stories": stories.story,
}
SPLITS = {"train": 4800, "dev": 600, "test": 600}


def generate(task: str, split: str) -> tuple[Problem, ...]:
    """A question's own text decides its split, or its phrasing does, so no two splits share one."""
    make = TASKS[task]
    random = Random(derive_seed(make.__name__, split))
    problems: dict[str, Problem] = {}
    while len(problems) < SPLITS[split]:
        problem = commands.request(random, len(problems), split) if task == "commands" else make(random, len(problems))
        if task == "commands" or {0: "test", 1: "dev"}.get(derive_seed(problem.prompt) % 4, "train") == split:
            problems.setdefault(problem.prompt, replace(problem, origin=f"{task}:{split}, problem {len(problems) + 1}"))
    return tuple(problems.values())
