"""The training loop: collect, update, log, validate, save."""

import logging
from collections.abc import Sequence
from math import isfinite
from statistics import fmean
from time import perf_counter
from typing import Any

from afcurl import objective
from afcurl.collect import Rollout, advantages_of, as_sample, collect, phase_at
from afcurl.config import Config
from afcurl.errors import AfcurlError
from afcurl.policy.chat import Chat
from afcurl.progress import Progress
from afcurl.runs import RunFolder, State
from afcurl.scoring import attempt, summarise
from afcurl.solver import Solver, chat_for
from afcurl.tasks.splits import Splits, batch_at
from afcurl.tasks.task import Task
from afcurl.types import Problem, derive_seed
from afcurl.update import Update, Updater
from afcurl.watch import Watch

log = logging.getLogger(__name__)


def run_steps(config: Config, task: Task, splits: Splits, run: RunFolder, progress: Progress) -> None:
    chat = chat_for(config, task)
    problems = _short_enough(splits.train, chat, config.prompt.max_tokens)
    solver = Solver(config, task, chat)
    updater = make_updater(solver)
    checkpoint, state = run.last_checkpoint() or (None, State(0, config.baseline.start))
    if checkpoint:
        updater.load(checkpoint)
        log.info("Resuming after step %d.", state.step)
    run.begin(config, splits.fingerprint(), splits.labels, state)

    def validate(step: int) -> None:
        if splits.dev:
            run.append("validation", [_validation(solver, splits.dev, step, progress)])

    if not checkpoint:
        validate(0)
        run.save_checkpoint(0, state.baseline, updater.save)
    baseline, watch = state.baseline, Watch(config)
    progress.begin("Training", config.steps, state.step)
    for step in range(state.step + 1, config.steps + 1):
        started = perf_counter()
        rollouts = collect(solver, batch_at(step, problems, config), step)
        advantages = advantages_of(solver, rollouts, baseline)
        samples = [as_sample(solver, *pair) for pair in zip(rollouts, advantages, strict=True)]
        update = updater.step(samples, derive_seed(config.seed, step, "dropout"))
        if not update.applied:
            log.warning("Step %d: the gradient is not finite, so it was skipped. Try runtime.dtype=float32.", step)
        baseline = objective.moved_average(baseline, [rollout.reward for rollout in rollouts], config.baseline.rate)

        metrics = _metrics(step, config, rollouts, update) | {"seconds": perf_counter() - started}
        run.append("rollouts", (_record(step, *pair) for pair in zip(rollouts, advantages, strict=True)))
        run.append("metrics", [metrics])
        progress.advance("Training", metrics)
        watch.see(step, rollouts)
        if _is_due(step, config.validation.every, config):
            validate(step)
        if _is_due(step, config.save_every, config):
            run.save_checkpoint(step, baseline, updater.save)


def make_updater(solver: Solver) -> Updater:
    config = solver.config
    return Updater(
        solver.policy,
        temperature=config.sampling.temperature,
        micro_batch_tokens=config.runtime.micro_batch_tokens,
        **config.optimizer.model_dump(),
    )


def _is_due(step: int, every: int, config: Config) -> bool:
    return step == config.steps or (every > 0 and step % every == 0)


def _short_enough(problems: Sequence[Problem], chat: Chat, most: int) -> list[Problem]:
    kept = [problem for problem in problems if len(chat.prompt(problem.prompt)) <= most]
    if not kept:
        raise AfcurlError(f"Every training prompt is over prompt.max_tokens ({most}). Raise it.")
    if skipped := len(problems) - len(kept):
        log.warning("Skipped %d of %d training prompts: over prompt.max_tokens (%d).", skipped, len(problems), most)
    return kept


def _validation(solver: Solver, problems: Sequence[Problem], step: int, progress: Progress) -> dict[str, Any]:
    attempts = attempt(solver, problems, 1, progress, f"Validating step {step}")
    completions = [
        {"prompt": one.problem.prompt, "answer": one.problem.answer, "completion": one.text, "tokens": one.tokens}
        | {"extracted": one.extracted, "correct": one.correct, "lenient": one.lenient, "forced": one.forced}
        for one in attempts
    ]
    return {"step": step, **summarise(attempts, 1), "completions": completions}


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
