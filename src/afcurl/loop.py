"""The training loop: collect, update, log, validate, save."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from math import isfinite
from statistics import fmean
from time import perf_counter
from typing import Any

from torch import Tensor

from afcurl import objective
from afcurl.collect import Rollout, advantages_of, as_sample, collect, phase_at
from afcurl.config import Config
from afcurl.distributed import Group
from afcurl.errors import AfcurlError
from afcurl.keeping import keeping
from afcurl.planning import Work
from afcurl.policy.chat import Chat
from afcurl.policy.memory import is_out_of_memory
from afcurl.progress import Progress
from afcurl.results.attempts import summarise
from afcurl.runs import RunFolder
from afcurl.runs.checkpoints import Checkpoint
from afcurl.scoring import attempt
from afcurl.solver import Solver, chat_for, plan_for
from afcurl.tasks.splits import Splits, batch_at
from afcurl.tasks.task import Task
from afcurl.types import Problem, Sample, derive_seed
from afcurl.update import Update, Updater
from afcurl.watch import Watch

log = logging.getLogger(__name__)


def run_steps(
    config: Config,
    task: Task,
    splits: Splits,
    run: RunFolder | None,
    resumed: Checkpoint | None,
    validate_first: bool,
    group: Group,
    progress: Progress,
) -> None:
    """Only the process that leads has the `run` and its checkpoint."""
    chat = chat_for(config, task)
    problems, longest = _short_enough(splits.train, chat, config.prompt.max_tokens)
    work = Work(max(config.batch_size, len(splits.dev)), longest + config.sampling.max_new_tokens, trains=True)
    solver = Solver(config, task, chat, plan_for(config, work, run.plan(config) if run else None))
    updater = make_updater(solver)
    start = resumed or Checkpoint(0, config.baseline.start, updater.files())
    step, baseline = group.from_leader([start.step, start.baseline])
    start = Checkpoint(step, baseline, group.files_from_leader(start.files))
    updater.load(start.files)
    if run:
        run.begin(config, splits.fingerprint(), splits.labels, solver.plan)

    with keeping(run, solver, updater, start) as keeper:
        if validate_first:
            keeper.add_validation(_validation(solver, splits.dev, start.step, group, progress))
        watch = Watch(config)
        progress.begin("Training", config.steps, min(start.step, config.steps))
        for step in range(start.step + 1, config.steps + 1):
            started = perf_counter()
            rollouts = collect(solver, batch_at(step, problems, config), step, group)
            pairs = list(zip(rollouts, advantages_of(solver, rollouts, baseline), strict=True))
            samples = [as_sample(solver, *pair) for pair in group.own(pairs)]
            seed = derive_seed(config.seed, step, "dropout") + group.rank
            group.add_up(gradient := gradient_within_memory(solver, updater, samples, seed))
            if not (update := updater.clip(gradient)).applied:
                log.warning("Step %d: the gradient is not finite, so it was skipped. Try runtime.dtype=float32.", step)
            baseline = objective.moved_average(baseline, [rollout.reward for rollout in rollouts], config.baseline.rate)

            metrics = _metrics(step, config, rollouts, update)
            with keeper.stepping(baseline, metrics, [_record(step, *pair) for pair in pairs]):
                updater.apply(update)
                metrics["seconds"] = perf_counter() - started
            progress.advance("Training", metrics)
            if group.leads:
                watch.see(step, rollouts)
            if splits.dev and config.is_due(step, config.validation.every):
                keeper.add_validation(_validation(solver, splits.dev, step, group, progress))


def make_updater(solver: Solver) -> Updater:
    config = solver.config
    return Updater(
        solver.policy,
        temperature=config.sampling.temperature,
        micro_batch_tokens=solver.plan.micro_batch_tokens,
        **config.optimizer.model_dump(),
    )


def gradient_within_memory(solver: Solver, updater: Updater, samples: Sequence[Sample], seed: int) -> Tensor:
    """Smaller micro-batches, and then checkpointing, for as long as memory runs out."""
    while True:
        try:
            return updater.gradient(samples, seed, solver.config.batch_size)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        plan, lengths = solver.plan, [len(sample.prompt + sample.tokens) for sample in samples]
        if (tokens := min(plan.micro_batch_tokens, sum(lengths))) > max(lengths, default=0):
            solver.shrink(replace(plan, micro_batch_tokens=tokens // 2), f"with micro-batches of {tokens // 2} tokens")
        else:
            solver.shrink(None if plan.checkpointing else replace(plan, checkpointing=True), "with checkpointing")
        updater.micro_batch_tokens = solver.plan.micro_batch_tokens


def _short_enough(problems: Sequence[Problem], chat: Chat, most: int) -> tuple[list[Problem], int]:
    """With the tokens of the longest."""
    lengths = [len(chat.prompt(problem.prompt)) for problem in problems]
    kept = [problem for problem, length in zip(problems, lengths, strict=True) if length <= most]
    if not kept:
        raise AfcurlError(f"Every training prompt is over prompt.max_tokens ({most}). Raise it.")
    if skipped := len(problems) - len(kept):
        log.warning("Skipped %d of %d training prompts: over prompt.max_tokens (%d).", skipped, len(problems), most)
    return kept, max(length for length in lengths if length <= most)


def _validation(
    solver: Solver, problems: Sequence[Problem], step: int, group: Group, progress: Progress
) -> dict[str, Any]:
    numbered = dict(attempt(solver, problems, 1, progress, f"Validating step {step}", group=group))
    attempts = [numbered[number] for number in sorted(numbered)]
    scores = summarise(attempts, 1, solver.config.sampling.max_new_tokens)
    return {"step": step, **scores, "completions": [asdict(one) for one in attempts]}


def _metrics(step: int, config: Config, rollouts: Sequence[Rollout], update: Update) -> dict[str, Any]:
    return {
        "step": step,
        "phase": phase_at(step, config),
        "reward": fmean(rollout.reward for rollout in rollouts),
        "accuracy": fmean(rollout.own_grade.correct for rollout in rollouts),
        "boxed_rate": fmean(rollout.own_grade.boxed for rollout in rollouts),
        "finished_rate": fmean(rollout.own.finished for rollout in rollouts),
        "guided": sum(rollout.guided for rollout in rollouts),
        "loss": update.loss if isfinite(update.loss) else None,
        "grad_norm": update.grad_norm if isfinite(update.grad_norm) else None,
        "logprob_gap": update.logprob_gap,
        "entropy": fmean(rollout.own.entropy for rollout in rollouts),
        "tokens": sum(len(rollout.own.tokens) for rollout in rollouts),
    }


def _record(step: int, rollout: Rollout, advantage: float) -> dict[str, Any]:
    completion, grade = rollout.completion, rollout.grade
    return {
        "step": step,
        "prompt": rollout.problem.prompt,
        "answer": rollout.problem.answer,
        "completion": completion.text,
        "guided": rollout.guided,
        "tokens": len(completion.tokens),
        "finished": completion.finished,
        "extracted": grade.extracted,
        "boxed": grade.boxed,
        "correct": grade.correct,
        "valid": grade.valid,
        "terms": {**grade.terms, **rollout.terms._asdict()},
        "reward": rollout.reward,
        "advantage": advantage,
    }
