"""Training a run, or resuming it."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from afcurl.api.calling import progress_of, verb
from afcurl.api.given import Data, Given, Reward, as_callbacks
from afcurl.core.config import with_options
from afcurl.core.distributed import joined
from afcurl.core.errors import AfcurlError
from afcurl.grading.rewards import Rewards
from afcurl.progress import Progress
from afcurl.runs.folder import RunFolder
from afcurl.runs.recipes import read_recipe
from afcurl.runs.settings import with_absolute_paths
from afcurl.trainer.launch import TrainResult, check_extras, train_with
from afcurl.trainer.loggers.callbacks import Callback
from afcurl.trainer.setup import new_setup, stored_setup
from afcurl.trainer.workplace import Workplace


@verb
def train(
    recipe: str | PathLike[str] = "default",
    *,
    model: str | PathLike[str] | None = None,
    data: Data | None = None,
    dev: Data | None = None,
    reward: Reward | None = None,
    target: str | None = None,
    budget: int | None = None,
    max_mb: float | None = None,
    layers: int | None = None,
    teacher: str | PathLike[str] | None = None,
    init: str | PathLike[str] | None = None,
    out: str | PathLike[str] = "run",
    steps: int | None = None,
    batch_size: int | None = None,
    max_new_tokens: int | None = None,
    save_every: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    progress: Progress | bool | None = None,
) -> TrainResult:
    """Train into the folder `out`, or resume the run that is there.

    `recipe` is a name or a TOML file. `settings` holds any other dotted keys, such as {"optimizer.lr": 1e-4}.
    `data` and `dev` are names, or rows: a list of dicts or Problems, a DataFrame or a Dataset. The run keeps a copy.
    `reward` is f(completion, row), or a list of those or of (f, weight). It needs no gold.
    Each of `callbacks` is given every step and validation, and may return "stop". `progress=False` is silent.
    With `target`, the data is a table, and the question is written from its other columns.
    With `budget`, the model learns to be right within so many tokens.
    With `max_mb`, the model is cut down so that its GGUF file has at most so many MB. `layers` keeps the first so many.
    `teacher` is a model or a server that writes worked solutions. `init` is a run or an adapter to start from.
    """
    if budget is not None and budget < 1:
        raise AfcurlError(f"--budget is a number of tokens, so it cannot be {budget}.")
    for option, value in (("--max-mb", max_mb), ("--layers", layers)):
        if value is not None and not value > 0:
            raise AfcurlError(f"{option} must be above 0, and not {value:g}.")
    given, callbacks = Given(data, dev, reward=reward), as_callbacks(callbacks)
    settings = with_options(
        settings,
        model=model,
        target=target,
        budget=budget,
        max_mb=max_mb,
        layers=layers,
        teacher=teacher,
        init=init,
        steps=steps,
        batch_size=batch_size,
        max_new_tokens=max_new_tokens,
        save_every=save_every,
        seed=seed,
    )
    told, run = read_recipe(recipe, settings | given.settings), RunFolder(Path(out))
    config = told.over(run.config()) if run.exists else told.config
    check_extras(config)
    Rewards(config.reward, given.functions)  # A missing function shows first, or the complaint would be of golds.
    with joined(config.runtime.device, config.runtime.timeout_seconds) as group:
        progress = progress_of(progress if group.leads else None)
        if group.leads:
            run.check_settings(with_absolute_paths(config), told.name)
        workplace = Workplace(run, progress, group)
        if group.from_leader(run.exists):
            setup = stored_setup(told, given.rows, workplace)
        else:
            setup = new_setup(told, given.rows, workplace)
        return train_with(setup, Rewards(setup.config.reward, given.functions), run, progress, group, callbacks)
