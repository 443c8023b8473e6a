"""The paper's Table 2: the same training with parts of the method turned off, over several seeds."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from afcurl.api.calling import progress_of, verb
from afcurl.api.given import Data, Given, Reward
from afcurl.core.config import Config, override, with_options
from afcurl.core.config.loading import flatten
from afcurl.core.errors import AfcurlError
from afcurl.evals.arms import arms_of
from afcurl.evals.datasets import limited, read_datasets
from afcurl.evals.measure import measure
from afcurl.evals.subject import Subject
from afcurl.grading.rewards import Rewards
from afcurl.progress import Progress
from afcurl.results import tables
from afcurl.results.arms import ArmResult
from afcurl.results.records import Records
from afcurl.results.result import Result
from afcurl.results.store import check_folder
from afcurl.results.writing import write_results
from afcurl.runs.choosing import adapter_at
from afcurl.runs.folder import RunFolder
from afcurl.runs.initial import read_initial
from afcurl.runs.recipes import Recipe, read_recipe
from afcurl.runs.settings import with_absolute_paths
from afcurl.trainer.launch import check_extras, train_with
from afcurl.trainer.setup import new_setup

log = logging.getLogger(__name__)

_HELD_OUT = 150


@verb
def ablate(
    recipe: str | PathLike[str] = "paper",
    *,
    model: str | PathLike[str] | None = None,
    data: Data | None = None,
    dev: Data | None = None,
    test: Data | None = None,
    reward: Reward | None = None,
    init: str | PathLike[str] | None = None,
    out: str | PathLike[str] = "ablation",
    seeds: int = 3,
    arms: Mapping[str, Mapping[str, Any]] | None = None,
    only: Sequence[str] | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    max_new_tokens: int | None = None,
    k: int = 1,
    limit: int | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress | bool | None = None,
) -> Records[ArmResult]:
    """Train and measure each arm on `seeds` seeds, or resume. One result for each data set and arm, the base first.

    `arms` adds arms to the paper's four, each a name and the settings that it changes in the recipe. `only` picks
    among them all and "grpo". They are measured on `test`, or else on `dev`, or else on problems held out of each data
    set. With `init`, every run starts from that run or adapter, which is then the base.
    """
    if seeds < 1:
        raise AfcurlError("--seeds must be 1 or more.")
    given = Given(data, dev, test, reward)
    sizes = {"steps": steps, "batch_size": batch_size, "max_new_tokens": max_new_tokens}
    told = _recipe(recipe, with_options(settings, model=model, init=init, **sizes) | given.settings)
    folder, progress, rewards = Path(out), progress_of(progress), Rewards(told.config.reward, given.functions)
    check_extras(told.config)
    arms_of(told.config, arms or {}, only)  # A mistake in an arm shows before any model is looked for.
    setup = new_setup(told, given.rows)
    config, configs = setup.config, arms_of(setup.config, arms or {}, only)
    tests = [given.rows.get(name, name) for name in given.settings.get("test", ())]
    datasets = read_datasets(tests, config.for_reading, setup.task) if tests else list(setup.splits.dev_sets)
    if not datasets:
        raise AfcurlError("There are too few problems to hold any out. Name others with --dev or --test.")
    datasets, numbers = limited(datasets, k, limit), range(config.seed, config.seed + seeds)
    plans = []
    for seed in numbers:  # A whole seed comes first, so that a part is of use.
        for name, arm in configs.items():
            run = RunFolder(folder / name / f"seed-{seed}")
            own = _as_begun(run, override(arm, {"seed": seed}), config, told)
            run.check(with_absolute_paths(own), setup.splits)
            plans.append((name, own, run))
    try:
        check_folder(folder)
        initial = read_initial(config.init).files if config.init else {}
        in_use = with_absolute_paths(config).in_use(k)
        start = Subject(config.init or config.model, in_use, datasets, given.functions, None, initial)
        base, _ = measure([start], k, folder, progress)
        measured: dict[str, list[list[Result]]] = {name: [] for name in configs}  # by seed, then by data set
        for number, (name, arm, run) in enumerate(plans, 1):
            log.info("Run %d of %d: %s, seed %d.", number, len(plans), name, arm.seed)
            train_with(replace(setup, config=arm), rewards, run, progress)
            # An arm keeps its own prompt and marker, but all get the same random streams and budget.
            judged = with_absolute_paths(arm).model_copy(
                update={"seed": config.seed, "sampling": config.sampling.in_use(k)}
            )
            adapter = adapter_at(run, "auto" if arm.validation.ship_best else arm.steps)
            subject = Subject(str(run.path), judged, datasets, given.functions, run, *adapter)
            results, _ = measure([subject], k, folder, progress)
            measured[name].append(results)
        by_arm = [ArmResult("base", [result], []) for result in base]
        by_arm += [ArmResult(name, runs, numbers) for name, own in measured.items() for runs in zip(*own, strict=True)]
        summary = Records([one for n in range(len(datasets)) for one in by_arm[n :: len(datasets)]], folder)
        write_results(folder, summary, tables.of_ablation(summary.typed), [tables.accuracies_of(summary.typed[0].runs)])
    except OSError as error:
        raise AfcurlError(f"The ablation cannot be saved: {error}. The same command resumes it.") from error
    return summary


def _recipe(source: str | PathLike[str], typed: dict[str, Any]) -> Recipe:
    if not any(key.startswith("teach.") for key in typed):  # The arms differ in how they reward.
        typed["teach.enabled"] = False
    recipe = read_recipe(source, typed)
    config, changes = recipe.config, dict[str, Any]()
    if "validation.ship_best" not in recipe.fixed and not config.teach.enabled:
        changes["validation.ship_best"] = False  # The arms may be measured on the dev problems.
    if not config.dev and not config.validation.held_out:
        changes["validation.held_out"] = _HELD_OUT
    if "replay" not in recipe.fixed:  # Every arm meets the data that is named, and no other.
        changes["replay"] = False
    return replace(recipe, config=override(config, changes))


def _as_begun(run: RunFolder, arm: Config, shared: Config, recipe: Recipe) -> Config:
    """A run that has begun keeps its stored settings, but for those that the user or its arm names."""
    if not run.exists:
        return arm
    usual = flatten(shared.model_dump())
    own = {key: value for key, value in flatten(arm.model_dump()).items() if value != usual.get(key)}
    return override(recipe.over(run.config()), own)
