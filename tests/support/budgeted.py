"""A tiny run with a budget, whose model replies by a script."""

import tiny
from pretend import questions, reply_to_prompts

import afcurl

BUDGET = 40
SETTINGS = {"runtime.dtype": "float32", "validation.problems": 8, "teach.steps": 2, "budget.room": 200}
RAMBLE = "Let me think. " * 8


def without_thinking(folder):
    """Save a model whose template has no switch for thinking."""
    return tiny.save(folder, template=tiny.CHATML.replace("<think></think>", ""))


def worked(number):
    return f"{number - 1} + 1 = {number}\n\\boxed{{{number}}}"


def untrained(prompt, number):
    """Asked for calculations, it solves the even numbers. As usual, it solves all, but only after the budget."""
    if "only the calculations" in prompt:
        return worked(number if number % 2 == 0 else 2)
    if "few short steps" in prompt:
        return RAMBLE + worked(number)
    return "\\boxed{1}"


def learned(_, number):
    return worked(number)


def replying(monkeypatch, base=untrained, trained=learned):
    return reply_to_prompts(monkeypatch, base, trained)


def train(model, out="run", budget=BUDGET, progress=False, data=None, **settings):
    data = data or questions("a.csv", range(100, 160))
    return afcurl.train(
        model=model, data=data, budget=budget, out=out, steps=3, settings=SETTINGS | settings, progress=progress
    )
