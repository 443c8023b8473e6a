"""Measuring models and runs on data sets. All that can be checked without a model is checked first."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

from afcurl.config import Config, override
from afcurl.config.loading import flatten
from afcurl.distributed import joined
from afcurl.endpoint import find_endpoint, is_address
from afcurl.errors import AfcurlError
from afcurl.files import Names, as_names, write_whole
from afcurl.measuring import Subject, measure
from afcurl.progress import Progress
from afcurl.results import tables
from afcurl.results.store import Store, check_folder
from afcurl.results.writing import as_csv, write_results
from afcurl.runs import RunFolder, settings_for
from afcurl.tasks.data import Dataset, load_dataset
from afcurl.tasks.data.benchmarks import PAPER


def evaluate(
    models: Names,
    data: Names,
    *,
    k: int = 1,
    limit: int | None = None,
    max_new_tokens: int | None = None,
    checkpoint: str | int = "last",
    base: bool = True,
    recipe: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> list[dict[str, Any]]:
    """One result for each model and data set, in order.

    A model is a hub id, a model's or a run's folder, or the address of an OpenAI-compatible server.
    The prompt and the sampling are those of `recipe`, or else of the first run named, or else of `default`.
    A run is measured at `checkpoint` ("last", "best" or a step), and with `base` it is compared with its base.
    Completions and results are saved in `out`, and the same call resumes from there.
    """
    hardware = {key: value for key, value in flatten(settings or {}).items() if key.startswith("runtime.")}
    runtime = override(Config(), hardware).runtime
    with joined(runtime.device, runtime.timeout_seconds) as group:
        if not group.leads:
            from afcurl.assignments import follow

            follow(group)
            return list(group.from_leader(None))
        names = as_names(models)
        if not names or not as_names(data):
            raise AfcurlError("Name at least one model and one data set.")
        runs = {name: run for name in names if (run := RunFolder(Path(name))).exists}
        first = next(iter(runs.values()), None)
        shared = settings_for(first, recipe, max_new_tokens, settings)
        datasets = limited(load_datasets(data, shared, first.labels() if first else ()), k, limit)
        subjects = [_subject(name, runs.get(name), shared, checkpoint) for name in names]
        folder = results_folder(models, out)
        try:
            for own in (folder, *(run.evaluations for run in runs.values())):
                check_folder(own)
            results, stores = measure(subjects, datasets, k, folder, progress or Progress(), base, group)
            everyone = tables.with_bases(results)
            write_results(folder, results, [*tables.of_evaluation(results), tables.by_budget(everyone)])
            _write_completions(folder, everyone, stores)
        except OSError as error:
            raise AfcurlError(f"The evaluation cannot be saved: {error}. The same command resumes it.") from error
        group.from_leader(None)  # no assignment is left
        return list(group.from_leader(results))


def results_folder(models: Names, out: str | PathLike[str] | None) -> Path:
    runs = (run for name in as_names(models) if (run := RunFolder(Path(name))).exists)
    return Path(out) if out is not None else next((run.evaluations for run in runs), Path("afcurl-eval"))


def load_datasets(data: Names, config: Config, labels: Sequence[str]) -> list[Dataset]:
    """`paper` stands for the paper's ten benchmarks."""
    groups = (PAPER if name.lower() == "paper" and not Path(name).is_file() else [name] for name in as_names(data))
    return [load_dataset(name, config, labels=labels) for group in groups for name in group]


def limited(datasets: Sequence[Dataset], k: int, limit: int | None) -> list[Dataset]:
    if k < 1 or (limit is not None and limit < 1):
        raise AfcurlError("--k and --limit must be 1 or more.")
    return [replace(dataset, problems=dataset.problems[:limit]) for dataset in datasets]


def _subject(name: str, run: RunFolder | None, shared: Config, checkpoint: str | int) -> Subject:
    if is_address(name):
        endpoint = find_endpoint(name, shared.runtime)
        return Subject(name, override(shared, {"model": f"{endpoint.url}#{endpoint.model}"}), endpoint=endpoint)
    if run is None:
        return Subject(name, override(shared, {"model": name}))
    own = run.config()
    return Subject(name, shared.model_copy(update={"model": own.model, "lora": own.lora}), run, *run.chosen(checkpoint))


def _write_completions(folder: Path, results: Sequence[tables.Result], stores: Mapping[str, Store]) -> None:
    records = [
        {"model": result["model"], "data": result["data"], "problem": number // result["k"] + 1}
        | {key: value for key, value in asdict(one).items() if not isinstance(value, list)}
        for result in results
        for number, one in enumerate(stores[result["completions"]].in_order())
    ]
    write_whole(folder / "completions.csv", "\ufeff" + as_csv(records))  # the mark tells Excel that it is UTF-8
