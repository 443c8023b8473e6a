"""Timing the training loop's own steps."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from time import perf_counter
from typing import Any

import torch

from afcurl.core.config import Config
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Batch, Problem, Request, Sample
from afcurl.policy.hardware import wait_for
from afcurl.policy.memory import held_bytes, peak_bytes
from afcurl.progress import Progress
from afcurl.rollout.local import LocalSampler
from afcurl.rollout.model import LoadedModel
from afcurl.rollout.opening import open_chat, open_model
from afcurl.rollout.planning import GB
from afcurl.tasks.task import judge_for
from afcurl.trainer.assembly import make_updater
from afcurl.trainer.stages.reward.stage import RewardStage
from afcurl.trainer.timing.limit import least_seconds, measure_machine
from afcurl.trainer.update import Updater, gradient_within_memory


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
    config: Config, problems: Sequence[Problem], progress: Progress, before_weights: Callable[[], object] | None = None
) -> dict[str, Any]:
    size, temperature = config.batch_size, config.sampling.temperature
    batches = [[problems[(step * size + n) % len(problems)] for n in range(size)] for step in range(config.steps)]
    judge, chat = judge_for(None, config.for_judge), open_chat(config.for_model)
    longest = max(len(chat.prompt(problem.prompt, problem.system)) for batch in batches for problem in batch)
    model = open_model(
        config.for_model, chat, sequences=size, prompt_tokens=longest, trains=True, before_weights=before_weights
    )
    sampler, updater = LocalSampler(model, judge, config.sampling), make_updater(model, config.optimizer)
    stage = RewardStage(range(1, config.steps + 1), sampler, problems, config)
    _warm_up(model, updater, problems[0], temperature)
    progress.begin("Timing steps", len(batches))
    steps = []
    for step, batch in zip(stage.steps, batches, strict=True):
        started = perf_counter()
        rollouts = stage.rollouts(step, batch)
        sampled = perf_counter()
        # A sample without advantage would be skipped, so each is given one.
        samples = [stage.as_sample(rollout, (-1.0) ** (step + n)) for n, rollout in enumerate(rollouts)]
        gap = _update(model, updater, Batch(samples, temperature, size), step)
        steps.append(
            Timed(samples, sampled - started, perf_counter() - sampled, gap, held_bytes(model.policy.device) / GB)
        )
        progress.advance("Timing steps")
    return _summary(config, model, steps)


def _warm_up(model: LoadedModel, updater: Updater, problem: Problem, temperature: float) -> None:
    ((_, first),) = model.complete([Request(model.chat.prompt(problem.prompt)[:16], 4)])
    updater.gradient(Batch([Sample(first.prompt, first.tokens, (1.0,) * len(first.tokens), 1.0)], temperature, 1), 0)


def _update(model: LoadedModel, updater: Updater, batch: Batch, seed: int) -> float:
    """Returns the gap between the sampler's log-probabilities and the trainer's."""
    updater.apply(update := updater.clip(gradient_within_memory(model, updater, batch, seed)))
    wait_for(model.policy.device)
    if not update.applied:
        raise AfcurlError("The gradient is not finite, so the step cannot be timed. Try runtime.dtype=float32.")
    return update.logprob_gap or 0.0


def _summary(config: Config, model: LoadedModel, steps: Sequence[Timed]) -> dict[str, Any]:
    policy, tokens = model.policy, sum(step.tokens for step in steps)
    sampling, update = sum(step.sampling_seconds for step in steps), sum(step.update_seconds for step in steps)
    peak = peak_bytes(policy.device) / GB  # before the machine is measured, which takes memory of its own
    machine = measure_machine(policy)
    least = sum(least_seconds(machine, policy, step.samples) for step in steps)
    return {
        "model": config.model,
        "device": str(policy.device),
        "dtype": str(policy.model.dtype).removeprefix("torch."),
        "quantize": config.runtime.quantize,
        "threads": torch.get_num_threads(),
        "steps": len(steps),
        "batch_size": config.batch_size,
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
        "seconds": [step.sampling_seconds + step.update_seconds for step in steps],
        "lengths": [[len(sample.tokens) for sample in step.samples] for step in steps],
        "held_gb": [round(step.held_gb, 3) for step in steps],
        "plan": asdict(model.plan),
    }
