"""Putting the loop's parts together, and running it."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial

from afcurl.core.config import Config
from afcurl.core.config.schema import Optimizer
from afcurl.core.distributed import Group
from afcurl.core.errors import AfcurlError
from afcurl.core.shape import shape_of
from afcurl.core.types import Plan, Problem
from afcurl.grading.judge import Judge
from afcurl.grading.rewards import Rewards
from afcurl.policy.trainable import check_trainable
from afcurl.progress import Progress
from afcurl.results.classical import keep_answers_on_dev
from afcurl.rollout.local import LocalSampler
from afcurl.rollout.model import LoadedModel
from afcurl.rollout.opening import open_chat, open_model
from afcurl.runs.checkpoints import Checkpoint
from afcurl.runs.folder import RunFolder
from afcurl.runs.initial import read_initial
from afcurl.tasks.kind import Kind, MainScore
from afcurl.tasks.splits import Splits
from afcurl.trainer.base_on_dev import BaseOnDev
from afcurl.trainer.loggers.callbacks import Callback, Callbacks
from afcurl.trainer.loggers.logger import Logger, Loggers
from afcurl.trainer.loggers.progress import TRAINING, ProgressLogger
from afcurl.trainer.loggers.tensorboard import TensorBoard
from afcurl.trainer.loggers.weights_and_biases import WeightsAndBiases
from afcurl.trainer.loop import Trainer
from afcurl.trainer.saving import saving
from afcurl.trainer.setup import Setup
from afcurl.trainer.shaping import new_shape
from afcurl.trainer.stages.reward.stage import RewardStage
from afcurl.trainer.stages.stage import Stage
from afcurl.trainer.stages.teach import TeachStage, taught_tokens
from afcurl.trainer.update import Updater

log = logging.getLogger(__name__)


def run_steps(
    setup: Setup,
    judge: Judge,
    rewards: Rewards,
    run: RunFolder | None,
    resumed: Checkpoint | None,
    validate_first: bool,
    group: Group,
    progress: Progress,
    callbacks: Sequence[Callback],
) -> None:
    """Only the process that leads has the `run` and its checkpoint."""
    config, kind = setup.config, setup.task.kind
    files = group.files_from_leader(resumed.files if resumed else {})
    initial = (
        group.files_from_leader(read_initial(config.init).files if run else {}) if config.init and not files else {}
    )
    shape = shape_of(files) if files else new_shape(config, kind, setup.splits.train, shape_of(initial))
    chat = open_chat(config.for_model, shape)
    lengths = dict(zip(map(id, setup.splits.train), chat.prompt_lengths(setup.splits.train), strict=True))
    most = config.prompt.max_tokens
    splits = setup.splits.without(lambda one: lengths[id(one)] > most, f"are over prompt.max_tokens ({most})")
    step = group.from_leader(resumed.step if resumed else 0)
    validates_base = validate_first and step == 0 and not config.init and (shape or not config.grades_with_users_code)
    base = BaseOnDev(config, kind, splits.dev, run, group, progress)
    # A model of another shape is no control, so the whole base is opened first, and alone.
    of_base = base.attempts(partial(_whole_base, config, judge, kind, splits.dev)) if validates_base and shape else None
    model = open_model(
        config.for_model,
        chat,
        sequences=max(config.samples_in_step, len(splits.dev)),
        prompt_tokens=max(lengths[id(problem)] for problem in splits.train),
        trains=True,
        adapter=files,
        stored_plan=run.plan(config) if run else None,
    )
    sampler = LocalSampler(model, judge, config.sampling)
    splits = splits.without(lambda one: not sampler.has_room(lengths[id(one)]), "are longer than the model can read")
    if run:
        log.info("Data: %s", splits.in_words())
    if lost := kind.unteachable(splits.train, setup.splits.train):
        raise AfcurlError(
            f"Every row of {lost} is too long, so the model could never give it. Raise prompt.max_tokens."
        )
    if initial:
        model.policy.adapter.start_from(initial)
    if not files and not shape.is_cut:
        check_trainable(model.policy)
    stages = make_stages(setup, sampler, splits, group, rewards)
    updater = make_updater(model, config.optimizer)

    first_state = {name: value for stage in stages for name, value in stage.first_state.items()}
    start = resumed or Checkpoint(0, first_state, updater.files())
    state = group.from_leader(start.state)
    updater.load(files or group.files_from_leader(start.files))
    if run:
        _begin(run, setup, splits, model.plan)
        if config.init and not resumed:
            run.keep_initial(start.files)
    validated = group.from_leader([(own, asdict(score)) for own, score in run.scores().items()] if run else None)
    scores = {own: MainScore(**score) for own, score in validated}
    in_use = LocalSampler(model, judge, config.sampling.in_use(), kind=kind)

    with (
        closing(make_logger(config, run, step, progress, callbacks)) as logger,
        saving(run, config, model, updater, start) as saver,
    ):
        trainer = Trainer(
            config, in_use, stages, updater, splits.dev, kind, scores, saver, logger, group, progress, rewards
        )
        if validates_base:
            trainer.add_validation(0, of_base or base.attempts(in_use.untrained), base.digest)
        elif validate_first:
            trainer.validate(step)
        progress.begin(TRAINING, config.steps, min(step, config.steps))
        trainer.take_steps(step, first_state | state)


def _whole_base(config: Config, judge: Judge, kind: Kind, dev: Sequence[Problem]) -> LocalSampler:
    chat = open_chat(config.for_model)
    longest = chat.with_tools().longest_prompt(map(kind.told, dev))
    model = open_model(config.for_model, chat, sequences=len(dev), prompt_tokens=longest)
    return LocalSampler(model, judge, config.sampling.in_use(), kind=kind).untrained()


def make_stages(setup: Setup, sampler: LocalSampler, splits: Splits, group: Group, rewards: Rewards) -> list[Stage]:
    config, taught = setup.config, setup.config.taught_steps
    kind, dev = setup.task.kind, splits.dev if config.teach.dev_after and config.teach.shows_golds else []
    dev = [problem for problem in dev if sampler.model.chat.longest_prompt([problem]) <= config.prompt.max_tokens]
    lessons = _teachable(splits.lessons, sampler, config, kind) if config.teach.shows_solutions else splits.train
    return [
        TeachStage(range(1, taught + 1), sampler, lessons, config, kind, setup.decay_steps, group, dev),
        RewardStage(range(taught + 1, config.steps + 1), sampler, splits.train, config, group, rewards),
    ]


def make_logger(
    config: Config, run: RunFolder | None, resumed_after: int, progress: Progress, callbacks: Sequence[Callback]
) -> Logger:
    loggers: list[Logger] = []
    if run and config.log.tensorboard:
        loggers.append(TensorBoard(run.path / "tensorboard", resumed_after))
    if run and config.log.wandb:
        loggers.append(WeightsAndBiases(run.path, config))
    loggers.append(ProgressLogger(progress))
    if run and callbacks:
        loggers.append(Callbacks(callbacks))
    return Loggers(loggers)


def make_updater(model: LoadedModel, settings: Optimizer) -> Updater:
    return Updater(model.policy, micro_batch_tokens=model.plan.micro_batch_tokens, **settings.model_dump())


def _begin(run: RunFolder, setup: Setup, splits: Splits, plan: Plan) -> None:
    facts = {
        "recipe": setup.recipe,
        "data": setup.splits.fingerprint,
        "rows": splits.account(),
        "decay_steps": setup.decay_steps,
        "plan": asdict(plan),
    }
    kind = setup.task.kind.trained_on(splits.train) if setup.config.init else setup.task.kind
    run.begin(setup.config, replace(setup.task, kind=kind), setup.given, facts)
    run.keep_rows("training", splits.train)
    run.keep_rows("dev", splits.dev)
    if setup.parent:
        run.keep_rows("init/training", setup.parent.train)
        run.keep_rows("init/dev", setup.parent.dev)
    keep_answers_on_dev(run, setup.task.kind, splits.dev)


def _teachable(lessons: Sequence[Problem], sampler: LocalSampler, config: Config, kind: Kind) -> Sequence[Problem]:
    """A solution that is cut off would teach the model not to finish."""

    def fits(lesson: Problem) -> bool:
        prompt = sampler.model.chat.prompt(lesson.prompt, lesson.system, lesson.tools)
        reply = taught_tokens(sampler.finisher, prompt, lesson, config.teach, kind)
        room = sampler.model.room(len(prompt), config.sampling.max_new_tokens)
        return len(prompt) <= config.prompt.max_tokens and len(reply) <= room

    kept = list(filter(fits, lessons))
    limits = f"--max-new-tokens ({config.sampling.max_new_tokens}), or its prompt over prompt.max_tokens"
    if not kept:
        raise AfcurlError(f"Every worked solution is over {limits}. Raise that, or set teach.enabled=false.")
    if skipped := len(lessons) - len(kept):
        log.warning("Skipped %d of %d worked solutions: each is over %s.", skipped, len(lessons), limits)
    return kept
