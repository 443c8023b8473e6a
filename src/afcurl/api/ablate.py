"""The paper's Table 2: the same training with parts of the method turned off, over several seeds."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from afcurl.api.calling import progress_of, verb
from afcurl.api.given import Data, Reward, as_settings
from afcurl.core.config import chosen_keys, load_config, override, with_options
from afcurl.core.errors import AfcurlError
from afcurl.evals.arms import arms_of
from afcurl.evals.datasets import limited, load_datasets
from afcurl.evals.measure import measure
from afcurl.evals.subject import Subject
from afcurl.progress import Progress
from afcurl.results import tables
from afcurl.results.arms import ArmResult
from afcurl.results.records import Records
from afcurl.results.result import Result
from afcurl.results.store import check_folder
from afcurl.results.writing import write_results
from afcurl.runs.folder import RunFolder
from afcurl.runs.initial import read_initial, with_initial
from afcurl.runs.settings import with_absolute_paths
from afcurl.trainer.launch import train_with
from afcurl.trainer.schedule import suited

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
    given = as_settings(data, dev, test, reward)
    sizes = {"steps": steps, "batch_size": batch_size, "max_new_tokens": max_new_tokens}
    settings, tests = with_options(settings, model=model, init=init, **sizes) | given, given.get("test")
    folder, progress = Path(out), progress_of(progress)
    begun = next((run.first_format for path in folder.glob("*/seed-*") if (run := RunFolder(path)).exists), None)
    if not any(key.startswith("teach.") for key in settings):  # the arms differ in how they reward
        settings["teach.enabled"] = False
    config, chosen = load_config(recipe, settings, begun), chosen_keys(recipe, settings)
    if "validation.ship_best" not in chosen and not config.teach.enabled:
        config = override(config, {"validation.ship_best": False})  # arms may be measured on the dev problems
    config, chosen = with_initial(config, chosen, RunFolder(folder))
    if not config.dev and not config.validation.held_out:
        config = override(config, {"validation.held_out": _HELD_OUT})
    config, splits = suited(config, chosen)
    configs = arms_of(config, arms or {}, only)
    datasets = limited(load_datasets(tests, config, splits.labels) if tests else splits.dev_sets, k, limit)
    if not datasets:
        raise AfcurlError("There are too few problems to hold any out. Name others with --dev or --test.")
    numbers = range(config.seed, config.seed + seeds)
    plans = [
        (name, override(arm, {"seed": seed}), RunFolder(folder / name / f"seed-{seed}"))
        for seed in numbers  # a whole seed first, so that a part is of use
        for name, arm in configs.items()
    ]
    for _, arm, run in plans:
        run.check(with_absolute_paths(arm), splits.fingerprint)
    try:
        check_folder(folder)
        initial = read_initial(config.init).files if config.init else {}
        start = Subject(config.init or config.model, with_absolute_paths(config).in_use(k), None, initial)
        base, _ = measure([start], datasets, k, folder, progress)
        measured: dict[str, list[list[Result]]] = {name: [] for name in configs}  # by seed, then by data set
        for number, (name, arm, run) in enumerate(plans, 1):
            log.info("Run %d of %d: %s, seed %d.", number, len(plans), name, arm.seed)
            train_with(arm, splits, run, progress)
            # An arm keeps its own prompt and marker, but all get the same random streams and budget.
            judged = with_absolute_paths(arm).model_copy(
                update={"seed": config.seed, "sampling": config.sampling.in_use(k)}
            )
            subject = Subject(
                str(run.path), judged, run, *run.adapter_at("auto" if arm.validation.ship_best else arm.steps)
            )
            results, _ = measure([subject], datasets, k, folder, progress)
            measured[name].append(results)
        by_arm = [ArmResult("base", [result], []) for result in base]
        by_arm += [ArmResult(name, runs, numbers) for name, own in measured.items() for runs in zip(*own, strict=True)]
        summary = Records([one for n in range(len(datasets)) for one in by_arm[n :: len(datasets)]], folder)
        write_results(folder, summary, tables.of_ablation(summary.typed))
    except OSError as error:
        raise AfcurlError(f"The ablation cannot be saved: {error}. The same command resumes it.") from error
    return summary
