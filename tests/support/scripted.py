"""A real model opened for a test, and a decoder whose completions the test writes."""

from contextlib import nullcontext

from setups import judge_of

from afcurl.core.config import load_config
from afcurl.engine.scheduler import Row
from afcurl.progress import Progress
from afcurl.rollout.attempts import Assignment, attempts_in_order
from afcurl.rollout.local import LocalSampler
from afcurl.rollout.opening import open_chat, open_model
from afcurl.trainer.stages.reward.stage import RewardStage


def sampler_for(folder, recipe="default", settings=None, script=None):
    """It also holds its `config`, and the reward `stage` that samples from it."""
    config = load_config(
        recipe, {"model": folder, "runtime.device": "cpu", "runtime.dtype": "float32", **(settings or {})}
    )
    model = open_model(config.for_model, open_chat(config.for_model), sequences=32, prompt_tokens=64, trains=True)
    sampler = LocalSampler(model, judge_of(config), config.sampling)
    if script:
        sampler.model.decoder = Scripted(sampler.model.chat, script)
    sampler.config, sampler.stage = config, RewardStage(range(1, config.steps + 1), sampler, [], config)
    return sampler


def attempts_of(sampler, problems, k):
    return attempts_in_order(sampler, Assignment("", problems, 42, k), Progress())


class Scripted:
    """Replies with `script(text of the prompt)` and an end, as far as the request allows."""

    keeping = staticmethod(nullcontext)

    def __init__(self, chat, script):
        self._chat, self._script = chat, script
        self.requests = []

    def sample(self, requests):
        self.requests += requests
        for index, request in enumerate(requests):
            row = Row(index, request, self._chat)
            while request.options and not row.done:
                row.choose([0.0] * len(row.options))
            for token in (*self._chat.encode(self._script(self._chat.decode(request.prompt))), self._chat.end_id):
                if not row.done:
                    row.append(token, -1.0, 0.0)
            yield index, row.completion()


def rambling(prompt):
    """Never marks an answer, unless the marker is opened for it."""
    return "41}$ and so on" if prompt.endswith("{") else "It could be 7"
