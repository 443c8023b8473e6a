"""Measuring models and runs on data sets. All that can be checked without a model is checked first."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from afcurl.api.calling import progress_of, verb
from afcurl.api.given import Data, Given, Reward, as_sources
from afcurl.core.config import Config, override, override_for_use, with_defaults, with_options
from afcurl.core.config.loading import flatten
from afcurl.core.distributed import joined
from afcurl.core.errors import AfcurlError
from afcurl.core.files import Names, as_names, is_forbidden
from afcurl.evals.datasets import limited, read_datasets
from afcurl.evals.measure import measure
from afcurl.evals.subject import Subject, subject_named
from afcurl.problems.formats.readers import Source
from afcurl.progress import Progress
from afcurl.results import tables
from afcurl.results.records import Records
from afcurl.results.result import Result, with_bases
from afcurl.results.store import check_folder
from afcurl.results.writing import write_completions, write_results
from afcurl.runs.folder import RunFolder
from afcurl.runs.recipes import read_recipe
from afcurl.tasks.dataset import Dataset
from afcurl.tasks.prompting import prompt_defaults


@verb
def evaluate(
    models: Names,
    data: Data,
    *,
    reward: Reward | None = None,
    k: int = 1,
    limit: int | None = None,
    max_new_tokens: int | None = None,
    checkpoint: str | int = "auto",
    base: bool = True,
    recipe: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress | bool | None = None,
) -> Records[Result]:
    """One result for each model and data set, in order.

    A model is a hub id, a model's or a run's folder, or the address of an OpenAI-compatible server.
    Each run is asked as it was trained to be, and any other model as the first run is, or else as in `default`.
    All are graded as the first run is. A `recipe` decides all of that instead.
    A run is measured at `checkpoint` ("last", "best", a step, or "auto" for the one that it ships).
    With `base` it is compared with its base.
    A run that was trained with Python functions as its `reward` needs them again.
    Completions and results are saved in `out`, and the same call resumes from there.
    """
    hardware = {key: value for key, value in flatten(settings or {}).items() if key.startswith("runtime.")}
    runtime = override(Config(), hardware).runtime
    with joined(runtime.device, runtime.timeout_seconds) as group:
        if not group.leads:
            from afcurl.evals.workers import follow

            follow(group)
            sent, place = group.from_leader(None)
            return Records([Result.from_record(record) for record in sent], Path(place))
        names, sources = as_names(models), as_sources("data", data)
        if not names or not sources:
            raise AfcurlError("Name at least one model and one data set.")
        runs = {name: run for name in names if (run := RunFolder(Path(name))).exists}
        first = next(iter(runs.values()), None)
        given = Given(reward=reward)
        typed = with_options(settings, max_new_tokens=max_new_tokens) | given.settings

        def asked_as(run: RunFolder | None) -> Subject:
            if run and first and recipe is None:
                config, datasets = _as_run(run, first, typed, sources, k)
            else:
                config, datasets = _as_recipe(recipe or "default", typed, sources, k)
            return Subject("", config, limited(datasets, k, limit), given.functions)

        usual = asked_as(first)
        later = {name: asked_as(run) for name, run in runs.items() if run is not first and recipe is None}
        moved = usual.config.model if "model" in flatten(settings or {}) else None
        if moved and not runs:
            raise AfcurlError("The setting model says where a run's base is now. Name any other model as an argument.")
        subjects = [subject_named(name, runs.get(name), later.get(name, usual), checkpoint, moved) for name in names]
        folder = Path(out) if out is not None else first.evaluations if first else Path("afcurl-eval")
        try:
            for own in (folder, *(run.evaluations for run in runs.values())):
                check_folder(own)
            results, stores = measure(subjects, k, folder, progress_of(progress), base, group)
            records, everyone = Records(results, folder), with_bases(results)
            words = [tables.accuracies_of(results), *(result.brief() for result in results if result.verdict)]
            words += [" ".join(result.pairing.lines) for result in results if result.pairing]
            write_results(folder, records, [*tables.of_evaluation(results), *tables.by_budget(everyone)], words)
            write_completions(folder, everyone, stores)
        except OSError as error:
            remedy = (
                "Name a folder that can be written with --out" if is_forbidden(error) else "The same command resumes it"
            )
            raise AfcurlError(f"The evaluation cannot be saved: {error}. {remedy}.") from error
        group.from_leader(None)  # no assignment is left
        group.from_leader([records, str(folder)])
        return records


def _as_run(
    run: RunFolder, first: RunFolder, typed: Mapping[str, Any], sources: Sequence[Source], k: int
) -> tuple[Config, list[Dataset]]:
    """A run's own task reads the data, unless a setting says what the answers are instead."""
    own, judge = run.config_for_use(), first.config()
    # Scores compare only if they have one yardstick.
    yardstick = {"grader": judge.grader, "reward": judge.reward, "seed": judge.seed}
    config, task = override_for_use(own.model_copy(update=yardstick), typed, k), run.task()
    is_regraded = (config.grader.kind, config.grader.choices) != (own.grader.kind, own.grader.choices)
    return config, read_datasets(sources, config.for_reading, task.without_kind() if is_regraded else task)


def _as_recipe(
    recipe: str | PathLike[str], typed: Mapping[str, Any], sources: Sequence[Source], k: int
) -> tuple[Config, list[Dataset]]:
    told = read_recipe(recipe, typed)
    config = override_for_use(told.config, typed, k)
    datasets = read_datasets(sources, config.for_reading, told.task)
    # The model is asked as training would ask it, where all the data sets agree on that.
    first, *others = (prompt_defaults(own.task.kind, own.problems, config.for_judge, told.fixed) for own in datasets)
    return with_defaults(config, first if all(other == first for other in others) else {}, told.fixed), datasets
