"""Measuring models and runs on data sets."""

import gc
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from afcurl.config import Config, load_config, override
from afcurl.errors import AfcurlError
from afcurl.progress import Progress
from afcurl.runs import RunFolder
from afcurl.tasks.data import load_dataset
from afcurl.tasks.task import Task

Names = str | PathLike[str] | Sequence[str | PathLike[str]]


def as_names(names: Names) -> list[str]:
    return [fspath(names)] if isinstance(names, str | PathLike) else [fspath(name) for name in names]


def evaluate(
    models: Names,
    data: Names,
    *,
    k: int = 1,
    limit: int | None = None,
    max_new_tokens: int | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> list[dict[str, Any]]:
    """One result for each model and data set, in order. A model is a hub id, a model's folder or a run's folder.

    The prompt and the sampling are those of the first run named, or else of the `default` recipe.
    """
    if k < 1 or (limit is not None and limit < 1):
        raise AfcurlError("--k and --limit must be 1 or more.")
    names = as_names(models)
    runs = {name: run for name in names if (run := RunFolder(Path(name))).exists}
    changes = {**(settings or {}), **({} if max_new_tokens is None else {"sampling.max_new_tokens": max_new_tokens})}
    first = next(iter(runs.values()), None)
    # A run's hardware, and its trust in a model's code, do not carry over.
    shared = override(
        first.config().model_copy(update={"runtime": Config().runtime}) if first else load_config(), changes
    )
    task = Task(shared)
    datasets = [load_dataset(name, shared, labels=first.labels() if first else ()) for name in as_names(data)]
    configs = [_config_of(name, runs.get(name), shared) for name in names]

    from afcurl.planning import Work  # after the checks, as these import torch
    from afcurl.scoring import attempt, summarise
    from afcurl.solver import Solver, chat_for, plan_for

    results = []
    chats = [chat_for(config, task) for config in configs]
    for name, config, chat in zip(names, configs, chats, strict=True):
        prompts = [problem.prompt for dataset in datasets for problem in dataset.problems[:limit]]
        longest = len(chat.prompt(max(prompts, key=len))) + config.sampling.max_new_tokens
        plan = plan_for(config, Work(k * len(prompts), longest, trains=False))
        solver = Solver(config, task, chat, plan, runs[name].adapter if name in runs else None)
        for dataset in datasets:
            attempts = attempt(solver, dataset.problems[:limit], k, progress or Progress(), f"{name} on {dataset.name}")
            results.append({"model": name, "data": dataset.name, **summarise(attempts, k)})
        del solver
        gc.collect()  # a model holds cycles, and must go before the next is loaded
    return results


def _config_of(name: str, run: RunFolder | None, shared: Config) -> Config:
    if run is None:
        return override(shared, {"model": name})
    if not run.adapter.is_dir():
        raise AfcurlError(f"The run {name} has no adapter yet. Resume it with the command that started it.")
    own = run.config()
    return shared.model_copy(update={"model": own.model, "lora": own.lora})
