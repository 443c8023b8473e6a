"""From a recipe and its data to all that a run needs. A new run works it out once, and a resumed run reads it back."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from afcurl.core.config import Config, override, with_defaults
from afcurl.core.errors import AfcurlError
from afcurl.core.shape import shape_of
from afcurl.core.types import Problem
from afcurl.problems.benchmarks import BENCHMARKS
from afcurl.problems.formats.in_memory import InMemory
from afcurl.problems.layouts import Example
from afcurl.problems.rounding import unlearnable
from afcurl.problems.solutions import lessons_in
from afcurl.problems.sources import is_public
from afcurl.runs.folder import RunFolder
from afcurl.runs.initial import Parent, read_initial, with_initial
from afcurl.runs.recipes import Recipe
from afcurl.tasks.dataset import Dataset, read_test, read_training
from afcurl.tasks.prompting import prompt_defaults
from afcurl.tasks.splits import Splits, split
from afcurl.tasks.task import Task, judge_for
from afcurl.trainer.budget import for_size_of_model, picked_budget, with_budget, within_budget
from afcurl.trainer.defaults import for_solutions, with_stages
from afcurl.trainer.survey import surveyed
from afcurl.trainer.teacher import with_solutions
from afcurl.trainer.workplace import Workplace

log = logging.getLogger(__name__)

_MOST_LOST = 0.05  # of balanced accuracy, to an inherited template's rounding

Given = Mapping[str, InMemory]  # rows from Python, by the names that the settings have for them


@dataclass(frozen=True)
class Setup:
    config: Config
    sets: Sequence[Dataset]
    given: Given
    parent: Parent | None
    splits: Splits
    decay_steps: int  # by which the rate of teaching has fallen to a tenth
    recipe: str = ""

    @property
    def task(self) -> Task:
        return self.sets[0].task


class _Data(NamedTuple):
    sets: Sequence[Dataset]
    given: Given
    parent: Parent | None
    splits: Splits | None = None  # if a budget was picked on them


def new_setup(recipe: Recipe, given: Given, workplace: Workplace | None = None) -> Setup:
    config, fixed, parent = with_initial(recipe.config, recipe.fixed)
    sets = _read(config, given, parent=parent.task if parent and parent.has_same_target else None)
    _refuse_leaks(sets[0], config.columns.target)
    if parent and isinstance(sets[0].task.kind, type(parent.task.kind)):
        known = [*(problem for dataset in sets for problem in dataset.problems), *parent.train, *parent.dev]
        sets = [replace(one, task=replace(one.task, kind=one.task.kind.knowing(known))) for one in sets]
    kind = sets[0].task.kind
    if parent:
        _refuse_coarse_template(sets[0], parent, config.init)
        if kind.prompt_defaults("?") != parent.task.kind.prompt_defaults("?"):  # Its marker cannot hold these answers.
            config = config.model_copy(update={"region": recipe.config.region})
            config = override(config, {"prompt.system": recipe.config.prompt.system})
            fixed = {key for key in fixed if key in recipe.fixed or not key.startswith(("region.", "prompt.system"))}
    config = with_defaults(config, prompt_defaults(kind, sets[0].problems, config.for_judge, fixed), fixed)
    if parent and config.replay and not _can_replay(config, sets[0].task, parent):
        config = override(config, {"replay": False})
    data = _Data(sets, given, parent)
    if workplace and _needs_budget(config, data, fixed):
        splits = _split(config, data)
        data = data._replace(splits=splits)
        config = override(config, {"budget.tokens": picked_budget(config, kind, splits, fixed, workplace)})
    if config.budget.tokens:
        config = with_budget(config, sets[0].problems, fixed)
        fixed = {*fixed, "sampling.max_new_tokens"}
    setup = _planned(config, data, fixed, workplace)
    judge_for(kind, setup.config.for_judge)  # A mistake in the user's code shows before the seconds that torch takes.
    from afcurl.trainer.shaping import for_depth, new_shape, with_shape
    from afcurl.trainer.token_limits import with_token_limits

    config = with_shape(setup.config, kind, setup.splits.train, fixed)
    config, decay_steps = for_depth(config, setup.decay_steps, fixed)
    initial = read_initial(config.init).files if config.init else {}
    shape = new_shape(config, kind, setup.splits.train, shape_of(initial))
    config = with_token_limits(config, setup.splits, shape, fixed)
    return replace(setup, config=config, decay_steps=decay_steps, recipe=recipe.name)


def stored_setup(recipe: Recipe, given: Given, workplace: Workplace) -> Setup:
    """Only the leader needs the run's folder. Each process reads its own copy of the data."""
    run, _, group = workplace
    stored = group.from_leader(_stored(run) if group.leads else None)
    config, task = recipe.over(Config.model_validate(stored["config"])), Task.from_record(stored["task"])
    try:
        sets = _read(config, given, task=task)
    except AfcurlError as error:
        raise AfcurlError(f"{error}\nIt was read as the data of {run.path}. Other data needs another --out.") from error
    train, dev = ([*map(Problem.from_record, stored[name])] for name in ("init/training", "init/dev"))
    data = _Data(sets, given, Parent(task, train, dev))
    splits = _with_lessons(config, task, _split(config, data), workplace)
    return Setup(config, sets, given, data.parent, splits, stored["decay_steps"])


def _stored(run: RunFolder) -> dict[str, Any]:
    rows = {name: [*map(Problem.record, run.rows(name))] for name in ("init/training", "init/dev")}
    return {"config": run.config().model_dump(), "task": run.task().record(), "decay_steps": run.decay_steps(), **rows}


def _read(config: Config, given: Given, task: Task | None = None, parent: Task | None = None) -> list[Dataset]:
    for name in config.data:
        if name.lower().removesuffix(":test") in BENCHMARKS and is_public(name):
            log.warning("%s is a test split. Training on it spoils its scores; gsm8k:train is a training split.", name)
    if config.columns.drop and not config.reward.function:  # A reward function reads every column.
        for rows in given.values():
            rows.forget(config.columns.drop)
    return read_training([given.get(name, name) for name in config.data], config.for_reading, task, parent)


def _refuse_leaks(dataset: Dataset, target: str) -> None:
    if leaks := ",".join(dataset.leaks):
        raise AfcurlError(
            f"{', '.join(dataset.leaks)} would give '{target}' away, being empty or zero for just one label. If that "
            f"is not known when you predict, give --set 'columns.drop={leaks}'. If it is, --set 'columns.keep={leaks}'."
        )


def _refuse_coarse_template(dataset: Dataset, parent: Parent, init: str) -> None:
    template, problems = dataset.task.reader.template, dataset.problems
    if not problems[0].cells or template != parent.task.reader.template:
        return
    golds = [problem.answer for problem in problems]
    rounded, exact = unlearnable((p.prompt for p in problems), golds), unlearnable((p.cells for p in problems), golds)
    if rounded > exact + _MOST_LOST:
        raise AfcurlError(
            f"{init} writes a row as '{template}', which rounds away what decides the label in {dataset.name}. "
            "Give a template with more digits in columns.prompt, or start a run without --init."
        )


def _can_replay(config: Config, task: Task, parent: Parent) -> bool:
    """A reward function needs a row's every column, which a run does not keep."""
    is_asked_alike = not config.columns.target or task.reader.template == parent.task.reader.template
    if (
        is_asked_alike
        and parent.has_same_target
        and isinstance(task.kind, type(parent.task.kind))
        and not config.reward.function
    ):
        return True
    log.warning("The rows of %s cannot be mixed with these, so the model may forget them.", config.init)
    return False


def _rows(config: Config, data: _Data) -> int:
    replayed = len(data.parent.train) if data.parent and config.replay else 0
    return replayed + sum(len(dataset.problems) for dataset in data.sets)


def _has_working(config: Config, data: _Data) -> bool:
    """The kinds whose golds are taught have a prompt of their own, and nothing to shorten."""
    return not (config.reward.is_users or data.sets[0].task.kind.teaching(_rows(config, data)))


def _needs_budget(config: Config, data: _Data, fixed: Collection[str]) -> bool:
    """Tell whether the data has answers alone, so that the model must write solutions within some budget."""
    # A grader of the user's may pay for more than a right answer, which self-written solutions would not show.
    if config.budget.tokens or config.teach.thoughts or config.grader.function:
        return False
    if not config.teach.enabled or not _has_working(config, data):
        return False
    staged, _ = with_stages(config, data.sets, fixed, _rows(config, data))
    _refuse_untaught_cut(staged)  # Picking a budget loads the model, so a refusal comes first.
    return not staged.teach.enabled


def _planned(config: Config, data: _Data, fixed: Collection[str], workplace: Workplace | None) -> Setup:
    rows = _rows(config, data)
    staged, decay_steps = with_stages(config, data.sets, fixed, rows)
    _refuse_untaught_cut(staged)
    task, splits = data.sets[0].task, data.splits or _split(staged, data)
    if config.budget.tokens and _has_working(config, data):
        if workplace is None:
            raise AfcurlError("Only `train` takes a budget. Give --max-new-tokens instead.")
        staged = surveyed(staged, task.kind, splits, fixed, workplace)
        staged = for_size_of_model(staged, fixed)
    splits = _with_lessons(staged, task, splits, workplace)
    if staged.teach.shows_solutions and not splits.lessons:
        why = "No worked solution is left to teach: each disagrees with its gold, or is of a dev problem."
        if config.budget.tokens:
            why = f"No right solution with working fits the budget of {config.budget.tokens}, so none can be taught."
        if "teach.what" in fixed or "teach.enabled" in fixed or config.teacher.model:
            raise AfcurlError(f"{why} Mend them, or set teach.enabled=false.")
        log.warning("%s", why)
        if task.kind.teaching(rows):
            return _planned(override(config, {"teach.what": "labels"}), data, fixed, workplace)
        staged = override(staged, {"teach.enabled": False, "teach.what": config.teach.what})
        _refuse_untaught_cut(staged)
    if staged.teach.shows_solutions:
        staged, decay_steps = for_solutions(staged, len(splits.lessons), fixed)
    return Setup(staged, data.sets, data.given, data.parent, splits, decay_steps)


def _refuse_untaught_cut(config: Config) -> None:
    if config.size.is_limited and not config.init and (not config.teach.enabled or config.teaches_itself):
        raise AfcurlError(
            "A model that is cut down has to be taught anew, and this run teaches no labels, calls or solutions of "
            "the data's own. Leave out --layers, --max-mb and size.vocabulary."
        )


def _split(config: Config, data: _Data) -> Splits:
    task = data.sets[0].task

    def read(name: str, part: str) -> Dataset:
        return read_test(data.given.get(name, name), config.for_reading, task, part)

    def inherited(problems: Sequence[Problem]) -> list[Problem]:
        return [task.kind.read(Example(problem, task.kind.prediction(problem.answer))) for problem in problems]

    dev = read(config.dev, "dev") if config.dev else None
    tests = [read(name, "test") for name in config.test]
    earlier = [*map(inherited, (data.parent.train, data.parent.dev))] if data.parent and config.replay else []
    return split(data.sets, dev, tests, config.validation, *earlier)


def _with_lessons(config: Config, task: Task, splits: Splits, workplace: Workplace | None) -> Splits:
    if not config.teach.shows_solutions:
        return splits
    if config.teacher.model or config.teaches_itself:
        if workplace is None:
            raise AfcurlError("Only `train` takes a teacher. Give the solutions.jsonl of such a run as --data.")
        splits = replace(splits, train=with_solutions(config, task, splits.train, workplace))
    judge = judge_for(task.kind, config.for_judge)
    lessons = lessons_in(splits.train, judge, config.teach.thoughts)
    return replace(splits, lessons=within_budget(lessons, config, judge) if config.budget.tokens else lessons)
