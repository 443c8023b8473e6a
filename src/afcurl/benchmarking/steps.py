"""Timing the training loop's own steps."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

import torch

from afcurl.benchmarking.limit import least_seconds, measure_machine
from afcurl.collect import as_sample, collect
from afcurl.config import Config
from afcurl.errors import AfcurlError
from afcurl.loop import gradient_within_memory, make_updater
from afcurl.planning import GB, Work
from afcurl.policy.hardware import wait_for
from afcurl.policy.memory import held_bytes, peak_bytes
from afcurl.progress import Progress
from afcurl.solver import Solver, chat_for, plan_for
from afcurl.tasks.task import Task
from afcurl.types import Problem, Request, Sample
from afcurl.update import Updater


@dataclass(frozen=True)
class Timed:
    samples: Sequence[Sample]
    sampling_seconds: float  # with grading
    update_seconds: float
    logprob_gap: float
    held_gb: float

    @property
    def tokens(self) -> int:
        return sum(len(sample.tokens) for sample in self.samples)


def measure(
    config: Config, problems: Sequence[Problem], progress: Progress, write_weights: Callable[[Path], None] | None = None
) -> dict[str, Any]:
    size = config.batch_size
    batches = [[problems[(step * size + n) % len(problems)] for n in range(size)] for step in range(config.steps)]
    solver, updater = prepare(config, [problem for batch in batches for problem in batch], write_weights)
    progress.begin("Timing steps", len(batches))
    steps = []
    for number, batch in enumerate(batches, 1):
        steps.append(timed_step(solver, updater, batch, number))
        progress.advance("Timing steps")
    return summarise(solver, steps)


def prepare(
    config: Config, problems: Sequence[Problem], write_weights: Callable[[Path], None] | None = None
) -> tuple[Solver, Updater]:
    """Loaded, and run once on a few tokens."""
    task = Task(config)
    chat = chat_for(config, task)
    longest = max(len(chat.prompt(problem.prompt)) for problem in problems)
    plan = plan_for(config, Work(config.batch_size, longest + config.sampling.max_new_tokens, trains=True))
    if write_weights:
        write_weights(Path(config.model))
    solver = Solver(config, task, chat, plan)
    updater = make_updater(solver)
    ((_, first),) = solver.sample([Request(chat.prompt(problems[0].prompt)[:16], 4)])
    updater.gradient([Sample(first.prompt, first.tokens, (1.0,) * len(first.tokens), 1.0)], 0)
    return solver, updater


def timed_step(solver: Solver, updater: Updater, problems: Sequence[Problem], step: int) -> Timed:
    """A sample without advantage would be skipped, so each is given one."""
    started = perf_counter()
    rollouts = collect(solver, problems, step)
    sampled = perf_counter()
    samples = [as_sample(solver, rollout, (-1.0) ** (step + n)) for n, rollout in enumerate(rollouts)]
    updater.apply(update := updater.clip(gradient_within_memory(solver, updater, samples, step)))
    wait_for(solver.policy.device)
    if not update.applied:
        raise AfcurlError("The gradient is not finite, so the step cannot be timed. Try runtime.dtype=float32.")
    held = held_bytes(solver.policy.device) / GB
    return Timed(samples, sampled - started, perf_counter() - sampled, update.logprob_gap or 0.0, held)


def summarise(solver: Solver, steps: Sequence[Timed]) -> dict[str, Any]:
    policy, tokens = solver.policy, sum(step.tokens for step in steps)
    sampling, update = sum(step.sampling_seconds for step in steps), sum(step.update_seconds for step in steps)
    peak = peak_bytes(policy.device) / GB  # before the machine is measured, which takes memory of its own
    machine = measure_machine(policy)
    least = sum(least_seconds(machine, policy, step.samples) for step in steps)
    return {
        "model": solver.config.model,
        "device": str(policy.device),
        "dtype": str(policy.model.dtype).removeprefix("torch."),
        "quantize": solver.config.runtime.quantize,
        "threads": torch.get_num_threads(),
        "steps": len(steps),
        "batch_size": solver.config.batch_size,
        "prompt_tokens": sum(len(sample.prompt) for step in steps for sample in step.samples),
        "tokens": tokens,
        "sampling_tokens_per_second": tokens / sampling,
        "update_tokens_per_second": tokens / update,
        "step_tokens_per_second": tokens / (sampling + update),
        "step_seconds": (sampling + update) / len(steps),
        "limit_tokens_per_second": tokens / least,
        "share_of_limit": least / (sampling + update),
        "matmul_gflops": machine.flops / 1e9,
        "bandwidth_gb_per_second": machine.bandwidth / GB,
        "logprob_gap": fmean(step.logprob_gap for step in steps),
        "peak_gb": peak,
        "held_gb": [round(step.held_gb, 3) for step in steps],
        "plan": asdict(solver.plan),
    }
