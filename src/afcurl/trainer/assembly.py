"""Putting the loop's parts together, and running it."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import closing

from afcurl.core.config import Config
from afcurl.core.config.schema import Optimizer
from afcurl.core.distributed import Group
from afcurl.core.errors import AfcurlError
from afcurl.core.packing import only
from afcurl.core.types import Problem, tools_of
from afcurl.grading.rewards import Rewards
from afcurl.grading.task import Task
from afcurl.policy.chat import Chat
from afcurl.problems.splits import Splits
from afcurl.progress import Progress
from afcurl.results.classical import keep_for_classical
from afcurl.results.validation import validations_of
from afcurl.rollout.local import LocalSampler
from afcurl.rollout.model import LoadedModel
from afcurl.rollout.opening import open_chat, open_model
from afcurl.runs.checkpoints import Checkpoint
from afcurl.runs.folder import RunFolder
from afcurl.runs.initial import read_initial
from afcurl.trainer.loggers.callbacks import Callback, Callbacks
from afcurl.trainer.loggers.logger import Logger, Loggers
from afcurl.trainer.loggers.progress import TRAINING, ProgressLogger
from afcurl.trainer.loggers.tensorboard import TensorBoard
from afcurl.trainer.loggers.weights_and_biases import WeightsAndBiases
from afcurl.trainer.loop import Trainer
from afcurl.trainer.saving import saving
from afcurl.trainer.stages.reward.stage import RewardStage
from afcurl.trainer.stages.stage import Stage
from afcurl.trainer.stages.teach import TeachStage, taught_tokens
from afcurl.trainer.stopping import Mark
from afcurl.trainer.update import Updater

log = logging.getLogger(__name__)


def run_steps(
    config: Config,
    task: Task,
    rewards: Rewards,
    splits: Splits,
    run: RunFolder | None,
    resumed: Checkpoint | None,
    validate_first: bool,
    group: Group,
    progress: Progress,
    callbacks: Sequence[Callback],
) -> None:
    """Only the process that leads has the `run` and its checkpoint."""
    chat = open_chat(config)
    problems, longest = _short_enough(splits.train, chat, config.prompt.max_tokens)
    sequences, plan = max(config.batch_size * config.reward.samples, len(splits.dev)), run.plan(config) if run else None
    files = group.files_from_leader(resumed.files if resumed else {})
    sampler = open_model(
        config, task, chat, sequences=sequences, prompt_tokens=longest, trains=True, adapter=files, stored_plan=plan
    )
    if config.init and not files:
        sampler.model.policy.adapter.start_from(group.files_from_leader(read_initial(config.init).files if run else {}))
    lessons = _teachable(splits.lessons, sampler, config) if config.teach.shows_solutions else problems
    stages = make_stages(config, sampler, lessons, problems, group, rewards)
    updater = make_updater(sampler.model, config.optimizer)

    first_state = {name: value for stage in stages for name, value in stage.first_state.items()}
    start = resumed or Checkpoint(0, first_state, updater.files())
    step, state = group.from_leader([start.step, start.state])
    state = first_state | state
    updater.load(files or group.files_from_leader(start.files))
    if run:
        counts = Counter(problem.answer for problem in problems) if splits.labels else {}
        run.begin(config, splits.fingerprint, splits.labels, counts, sampler.model.plan, tools_of(problems))
        if config.init and not resumed:
            run.keep_initial(start.files)
        if splits.labels:
            keep_for_classical(run, problems, splits.dev)
    marks = [Mark(*mark) for mark in group.from_leader(run and [*map(Mark.of, validations_of(run))])]
    in_use = LocalSampler(sampler.model, task, config.sampling.in_use())

    with (
        closing(make_logger(config, run, step, progress, callbacks)) as logger,
        saving(run, config, sampler.model, updater, start) as saver,
    ):
        trainer = Trainer(config, in_use, stages, updater, splits.dev, marks, saver, logger, group, progress, rewards)
        if validate_first:
            trainer.validate(step)
        progress.begin(TRAINING, config.steps, min(step, config.steps))
        trainer.take_steps(step, state)


def make_stages(
    config: Config,
    sampler: LocalSampler,
    lessons: Sequence[Problem],
    problems: Sequence[Problem],
    group: Group,
    rewards: Rewards,
) -> list[Stage]:
    taught = config.taught_steps
    return [
        TeachStage(range(1, taught + 1), sampler, lessons, config, group),
        RewardStage(range(taught + 1, config.steps + 1), sampler, problems, config, group, rewards),
    ]


def make_logger(
    config: Config, run: RunFolder | None, resumed_after: int, progress: Progress, callbacks: Sequence[Callback]
) -> Logger:
    loggers: list[Logger] = []
    if run and config.log.tensorboard:
        loggers.append(TensorBoard(run.path / "tensorboard", resumed_after))
    if run and config.log.wandb:
        loggers.append(WeightsAndBiases(run.path, config))
    return Loggers([*loggers, ProgressLogger(progress), *[Callbacks(callbacks)] * bool(run and callbacks)])


def make_updater(model: LoadedModel, settings: Optimizer) -> Updater:
    return Updater(model.policy, micro_batch_tokens=model.plan.micro_batch_tokens, **settings.model_dump())


def _short_enough(problems: Sequence[Problem], chat: Chat, most: int) -> tuple[Sequence[Problem], int]:
    """With the tokens of the longest."""
    lengths = chat.prompt_lengths(problems)
    kept = only(problems, (length <= most for length in lengths))
    if not kept:
        raise AfcurlError(f"Every training prompt is over prompt.max_tokens ({most}). Raise it.")
    if skipped := len(problems) - len(kept):
        log.warning("Skipped %d of %d training prompts: over prompt.max_tokens (%d).", skipped, len(problems), most)
    return kept, max(length for length in lengths if length <= most)


def _teachable(lessons: Sequence[Problem], sampler: LocalSampler, config: Config) -> Sequence[Problem]:
    """A solution that is cut off would teach the model not to finish."""

    def fits(lesson: Problem) -> bool:
        prompt = sampler.model.chat.prompt(lesson.prompt, lesson.system, lesson.tools)
        reply = taught_tokens(sampler.finisher, prompt, lesson, config.teach)
        room = sampler.model.room(len(prompt), config.sampling.max_new_tokens)
        return len(prompt) <= config.prompt.max_tokens and len(reply) <= room

    kept = only(lessons, map(fits, lessons))
    limits = f"--max-new-tokens ({config.sampling.max_new_tokens}), or its prompt over prompt.max_tokens"
    if not kept:
        raise AfcurlError(f"Every worked solution is over {limits}. Raise that, or set teach.enabled=false.")
    if skipped := len(lessons) - len(kept):
        log.warning("Skipped %d of %d worked solutions: each is over %s.", skipped, len(lessons), limits)
    return kept
