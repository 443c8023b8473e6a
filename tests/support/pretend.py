"""Real runs and evaluations of a tiny model, whose replies the test writes."""

import re
from pathlib import Path

from scripted import Scripted

from afcurl.rollout import model as loaded


def reply_with(monkeypatch, base, trained):
    """Each takes the number in the question. `trained` answers once the adapter is not zero. Returns the requests."""
    return reply_to_prompts(monkeypatch, lambda _, number: base(number), lambda _, number: trained(number))


def reply_to_prompts(monkeypatch, base, trained):
    """As `reply_with`, but each takes the whole prompt before the number."""
    requests = []

    class Decoder(Scripted):
        def __init__(self, policy, *_):
            self.policy = policy

        def sample(self, asked):
            reply = trained if any(layer.lora_b.any() for layer in self.policy.adapter.layers.values()) else base

            def script(text):
                return "0}" if text.endswith("\\boxed{") else reply(text, int(re.search(r"(?i)Say (\d+)", text)[1]))

            for index, completion in Scripted(self.policy.chat, script).sample(asked):
                requests.append(asked[index])
                yield index, completion

    monkeypatch.setattr(loaded, "make_decoder", Decoder)
    return requests


def questions(name, numbers):
    Path(name).write_text("question,answer\n" + "".join(f"Say {number}.,{number}\n" for number in numbers))
    return name


def unboxed(number):
    """Right for every fourth number, and boxed for every eighth."""
    return f"\\boxed{{{number}}}" if number % 8 == 0 else f"It is {number if number % 4 == 0 else 1}"


def boxed(number):
    """Wrong for every tenth."""
    return f"\\boxed{{{number if number % 10 else 1}}}"


SETTINGS = {
    "runtime.dtype": "float32",
    "grader.kind": "number",
    "teach.enabled": False,
    "guide.steps": 0,
    "baseline.kind": "none",
    "sampling.max_new_tokens": 64,
    "validation.problems": 20,
    "validation.every": 2,
}
