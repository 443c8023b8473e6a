"""A model set up to answer one task's problems."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from afcurl.config import Config
from afcurl.engine import make_sampler
from afcurl.errors import AfcurlError
from afcurl.policy.chat import Chat
from afcurl.policy.hardware import choose_device, choose_dtype
from afcurl.policy.loading import load_chat, load_model
from afcurl.policy.lora import Adapter
from afcurl.policy.model import Policy
from afcurl.tasks.task import Task
from afcurl.types import Completion, Problem, Request, derive_seed


def chat_for(config: Config, task: Task) -> Chat:
    return load_chat(config.model, task.system, config.prompt.template_args, config.runtime.trust_remote_code)


class Solver:
    def __init__(self, config: Config, task: Task, chat: Chat, adapter_folder: Path | None = None) -> None:
        self.config, self.task, self.chat = config, task, chat
        runtime, lora = config.runtime, config.lora
        device = choose_device(runtime.device)
        model = load_model(config.model, device, choose_dtype(runtime.dtype, device), runtime.trust_remote_code)
        adapter = Adapter(model, lora.rank, lora.alpha, lora.dropout, derive_seed(config.seed, "lora"))
        if adapter_folder:
            adapter.load(adapter_folder)
        self.policy = Policy(model, chat, adapter)
        self.sampler = make_sampler(self.policy, runtime.slots)

    def solve(self, problems: Sequence[Problem], seeds: Sequence[int]) -> Iterator[tuple[int, Completion]]:
        """One completion for each problem, as each ends, with its problem's index."""
        sampling = self.config.sampling
        requests = []
        for problem, seed in zip(problems, seeds, strict=True):
            prompt = self.chat.prompt(problem.prompt)
            if (cap := self.room(len(prompt), sampling.max_new_tokens)) < 1:
                raise AfcurlError(
                    f"The prompt of {problem.origin} has {len(prompt)} tokens, and the model reads at most "
                    f"{self.policy.context}. Shorten it, or use a model with a longer context."
                )
            requests.append(Request(prompt, cap, sampling.temperature, sampling.top_p, seed))
        for index, completion in self.sampler.sample(requests):
            yield index, self.with_tail(completion)

    def room(self, used: int, wanted: int) -> int:
        """How many of `wanted` more tokens fit the model's context."""
        return wanted if self.policy.context is None else min(wanted, self.policy.context - used)

    def with_tail(self, completion: Completion) -> Completion:
        """A region that is counted in tokens is found in text."""
        if self.config.region.kind != "tail":
            return completion
        before = self.chat.without_stop(completion.tokens)[: -self.config.region.tokens]
        return replace(completion, tail_start=self.chat.characters_in(before, completion.text))
