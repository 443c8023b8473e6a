"""The paper's Table 2: the same training with parts of the method turned off, over several seeds."""

import logging
import re
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from afcurl.config import Config, load_config, override
from afcurl.errors import AfcurlError, did_you_mean
from afcurl.evaluation import limited, load_datasets
from afcurl.files import Names, as_names
from afcurl.measuring import Subject, measure
from afcurl.progress import Progress
from afcurl.results import tables
from afcurl.results.store import check_folder
from afcurl.results.writing import write_results
from afcurl.runs import RunFolder
from afcurl.tasks.splits import load_splits
from afcurl.tasks.task import Task
from afcurl.training import train_with, with_absolute_paths

log = logging.getLogger(__name__)

_PAPERS_ARMS = {
    "plain": {"focus.enabled": False, "curriculum.enabled": False},
    "answer-only": {"focus.enabled": True, "curriculum.enabled": False},
    "curriculum-only": {"focus.enabled": False, "curriculum.enabled": True},
    "full": {"focus.enabled": True, "curriculum.enabled": True},
}
_SHARED = ("model", "data", "dev", "columns", "grader", "seed", "validation")
_MEASURES = ("accuracy", "lenient_accuracy", "forced_accuracy", "gain", "boxed_rate", "mean_chars", "mean_tokens")
_HELD_OUT = 150


def ablate(
    recipe: str | PathLike[str] = "paper",
    *,
    model: str | PathLike[str] | None = None,
    data: Names | None = None,
    dev: str | PathLike[str] | None = None,
    test: Names | None = None,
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
    progress: Progress | None = None,
) -> list[dict[str, Any]]:
    """Train and measure each arm on `seeds` seeds, or resume. One result for each data set and arm, the base first.

    `arms` adds arms to the paper's four, each a name and the settings that it changes in the recipe. `only` picks
    among them all. They are measured on `test`, or else on `dev`, or else on problems held out of each data set.
    """
    if seeds < 1:
        raise AfcurlError("--seeds must be 1 or more.")
    given = {
        "model": model and fspath(model),
        "data": data and as_names(data),
        "dev": dev and fspath(dev),
        "test": test and as_names(test),
        "steps": steps,
        "batch_size": batch_size,
        "sampling.max_new_tokens": max_new_tokens,
    }
    config = load_config(fspath(recipe), {**(settings or {}), **{k: v for k, v in given.items() if v is not None}})
    if not config.dev and not config.validation.held_out:
        config = override(config, {"validation.held_out": _HELD_OUT})
    configs = _arms(config, arms or {}, only)
    splits, folder, progress = load_splits(config), Path(out), progress or Progress()
    datasets = limited(load_datasets(test, config, splits.labels) if test else splits.dev_sets, k, limit)
    if not datasets:
        raise AfcurlError("There are too few problems to hold any out. Name others with --dev or --test.")
    plans = [
        (name, override(arm, {"seed": seed}), RunFolder(folder / name / f"seed-{seed}"))
        for seed in range(config.seed, config.seed + seeds)  # a whole seed first, so that a part is of use
        for name, arm in configs.items()
    ]
    for _, arm, run in plans:
        run.check(with_absolute_paths(arm), splits.fingerprint())
    try:
        check_folder(folder)
        base, _ = measure([Subject(config.model, with_absolute_paths(config))], datasets, k, folder, progress)
        measured: dict[str, list[dict[str, Any]]] = {"base": base}
        for number, (name, arm, run) in enumerate(plans, 1):
            log.info("Run %d of %d: %s, seed %d.", number, len(plans), name, arm.seed)
            train_with(arm, splits, run, progress)
            # An arm keeps its own prompt and marker, but all get the same random streams and budget.
            judged = with_absolute_paths(arm).model_copy(update={"seed": config.seed, "sampling": config.sampling})
            subject = Subject(str(run.path), judged, run, *run.chosen(arm.steps))
            results, _ = measure([subject], datasets, k, folder, progress)
            measured.setdefault(name, []).extend(result | {"seed": arm.seed} for result in results)
        summary = [
            _over_seeds(name, own[n :: len(datasets)]) for n in range(len(datasets)) for name, own in measured.items()
        ]
        write_results(folder, summary, tables.of_ablation(summary))
    except OSError as error:
        raise AfcurlError(f"The ablation cannot be saved: {error}. The same command resumes it.") from error
    return summary


def _arms(config: Config, own: Mapping[str, Mapping[str, Any]], only: Sequence[str] | None) -> dict[str, Config]:
    taken = {"base", "completions", *_PAPERS_ARMS}
    for name in own:
        if not re.fullmatch(r"\w[\w-]{0,60}", name) or name.lower() in taken:
            raise AfcurlError(f"An arm cannot be called '{name}'. Use a new name of letters, digits, - and _.")
        taken.add(name.lower())
    arms = {name: override(config, changes) for name, changes in {**_PAPERS_ARMS, **own}.items()}
    for name in only or ():
        if name not in arms:
            raise AfcurlError(f"There is no arm '{name}'. There are {', '.join(arms)}.{did_you_mean(name, arms)}")
    for name, arm in arms.items():
        if changed := [key for key in _SHARED if getattr(arm, key) != getattr(config, key)]:
            raise AfcurlError(f"The arm '{name}' changes {changed[0]}, which all arms share. Set that with --set.")
        Task(arm)  # a mistake in its region shows now, and not after hours
    return {name: arm for name, arm in arms.items() if not only or name in only}


def _over_seeds(arm: str, results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    summary = {"arm": arm, "data": results[0]["data"], "problems": results[0]["problems"]}
    summary["seeds"] = [result["seed"] for result in results if "seed" in result]
    for key in _MEASURES:
        values = [result[key] for result in results if key in result]
        summary |= {key: fmean(values) if values else None, f"{key}_sd": stdev(values) if len(values) > 1 else None}
    return summary | {"runs": list(results)}
