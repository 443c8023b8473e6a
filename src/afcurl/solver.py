"""A model set up to answer one task's problems."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from afcurl.config import Config
from afcurl.engine import make_sampler
from afcurl.errors import AfcurlError
from afcurl.planning import GB, Footprint, Work, budget_of, make_plan
from afcurl.policy.adapter import Adapter
from afcurl.policy.chat import Chat
from afcurl.policy.hardware import choose_device, choose_dtype
from afcurl.policy.loading import load_chat, load_model, load_outline
from afcurl.policy.memory import is_out_of_memory, keep_freed, release_freed
from afcurl.policy.model import Policy, context_of
from afcurl.tasks.task import Task
from afcurl.types import Completion, Grade, Plan, Problem, Request, derive_seed

log = logging.getLogger(__name__)


def chat_for(config: Config, task: Task) -> Chat:
    return load_chat(config.model, task.system, config.prompt.template_args, config.runtime.trust_remote_code)


def plan_for(config: Config, work: Work, stored: Plan | None = None) -> Plan:
    """Reads no weights. A run's `stored` plan is kept while it fits, as other sizes would round differently."""
    device = choose_device(config.runtime.device)
    release_freed(device)  # of a model that was loaded before
    if stored and stored.estimate_gb * GB <= budget_of(config, device):
        return stored
    if stored:
        log.warning("The run's memory plan needs %.1f GB, which is no longer free. Planning again.", stored.estimate_gb)
    outline = load_outline(config.model, config.runtime.trust_remote_code)
    footprint = Footprint(outline, choose_dtype(config.runtime.dtype, device), device, config.lora.rank)
    return make_plan(
        config, footprint, replace(work, tokens=min(work.tokens, context_of(outline) or work.tokens)), device
    )


class Solver:
    def __init__(
        self, config: Config, task: Task, chat: Chat, plan: Plan, trained: Mapping[str, bytes] | None = None
    ) -> None:
        self.config, self.task, self.chat, self.plan = config, task, chat, plan
        runtime, lora = config.runtime, config.lora
        device = choose_device(runtime.device)
        dtype, int8 = choose_dtype(runtime.dtype, device), runtime.quantize == "int8"
        model = load_model(config.model, runtime.trust_remote_code)
        seed = derive_seed(config.seed, "lora")
        adapter = Adapter(model, lora.rank, lora.alpha, lora.dropout, seed, device=device, dtype=dtype, int8=int8)
        if trained:
            adapter.load(trained)
        keep_freed()
        self.policy = Policy(model, chat, adapter)
        self.policy.network.checkpointing = plan.checkpointing
        self.sampler = make_sampler(self.policy, plan.slots, plan.cache_tokens)

    def solve(self, problems: Sequence[Problem], seeds: Sequence[int]) -> Iterator[tuple[int, Completion]]:
        """One completion for each problem, as each ends, with its problem's index."""
        for index, completion in self.sample([self.request(*pair) for pair in zip(problems, seeds, strict=True)]):
            yield index, self.with_tail(completion)

    def request(self, problem: Problem, seed: int) -> Request:
        sampling, prompt = self.config.sampling, self.chat.prompt(problem.prompt)
        if (cap := self.room(len(prompt), sampling.max_new_tokens)) < 1:
            raise AfcurlError(
                f"The prompt of {problem.origin} has {len(prompt)} tokens, and the model reads at most "
                f"{self.policy.context}. Shorten it, or use a model with a longer context."
            )
        return Request(prompt, cap, sampling.temperature, sampling.top_p, seed)

    def graded(self, problems: Sequence[Problem], seeds: Sequence[int]) -> Iterator[tuple[int, Completion, Grade]]:
        """As `solve`. A completion is graded while the others are still being sampled."""
        if self.task.runs_user_code:  # which may need the main thread, as signals do
            for index, completion in self.solve(problems, seeds):
                yield index, completion, self.task.grade(problems[index], completion)
            return
        grader = ThreadPoolExecutor(1)
        pending: list[tuple[int, Completion, Future[Grade]]] = []
        try:
            for index, completion in self.solve(problems, seeds):
                pending.append((index, completion, grader.submit(self.task.grade, problems[index], completion)))
                while pending and pending[0][2].done():
                    index, completion, grade = pending.pop(0)
                    yield index, completion, grade.result()
            yield from ((index, completion, grade.result()) for index, completion, grade in pending)
        finally:
            grader.shutdown(cancel_futures=True)

    def sample(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        """The sampler's, going on in fewer slots when memory runs out."""
        left = dict(enumerate(requests))
        while left:
            indices = list(left)
            try:
                for place, completion in self.sampler.sample(list(left.values())):
                    del left[indices[place]]
                    yield indices[place], completion
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            if left:
                slots = min(self.plan.slots, len(indices)) // 2
                self.shrink(replace(self.plan, slots=slots) if slots else None, f"sampling {slots} at once")

    def shrink(self, plan: Plan | None, how: str) -> None:
        """After memory ran out. None means that nothing smaller is left to try."""
        if plan is None:
            raise AfcurlError(
                "Memory ran out on a single sequence. Close other programs and run the same command again, "
                "or start anew with runtime.quantize=int8, a lower --max-new-tokens or a smaller model."
            )
        log.warning("Memory ran out. Trying again, %s.", how)
        self.plan, self.sampler.slots, self.policy.network.checkpointing = plan, plan.slots, plan.checkpointing
        release_freed(self.policy.device)

    def room(self, used: int, wanted: int) -> int:
        """How many of `wanted` more tokens fit the model's context."""
        return wanted if self.policy.context is None else min(wanted, self.policy.context - used)

    def with_tail(self, completion: Completion) -> Completion:
        """A region that is counted in tokens is found in text."""
        if self.config.region.kind != "tail":
            return completion
        before = self.chat.without_stop(completion.tokens)[: -self.config.region.tokens]
        return replace(completion, tail_start=self.chat.characters_in(before, completion.text))
