"""Training a run, or resuming it."""

from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from afcurl.core.config import chosen_keys, load_config, override, with_options
from afcurl.core.distributed import joined
from afcurl.core.errors import plain_errors
from afcurl.core.files import Names
from afcurl.progress import Progress
from afcurl.runs.folder import RunFolder
from afcurl.runs.initial import with_initial
from afcurl.trainer.launch import TrainResult, train_with
from afcurl.trainer.schedule import suited
from afcurl.trainer.teacher import with_solutions


@plain_errors()
def train(
    recipe: str | PathLike[str] = "default",
    *,
    model: str | PathLike[str] | None = None,
    data: Names | None = None,
    dev: str | PathLike[str] | None = None,
    target: str | None = None,
    teacher: str | PathLike[str] | None = None,
    init: str | PathLike[str] | None = None,
    out: str | PathLike[str] = "run",
    steps: int | None = None,
    batch_size: int | None = None,
    max_new_tokens: int | None = None,
    save_every: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> TrainResult:
    """Train into the folder `out`, or resume the run that is there.

    `recipe` is a name or a TOML file. `settings` holds any other dotted keys, such as {"optimizer.lr": 1e-4}.
    With `target`, the data is a table, and the question is written from its other columns.
    `teacher` is a model or a server that writes worked solutions. `init` is a run or an adapter to start from.
    """
    settings = with_options(
        settings,
        model=model,
        data=data,
        dev=dev,
        target=target,
        teacher=teacher,
        init=init,
        steps=steps,
        batch_size=batch_size,
        max_new_tokens=max_new_tokens,
        save_every=save_every,
        seed=seed,
    )
    run = RunFolder(Path(out))
    config = load_config(recipe, settings, run.first_format)
    if run.exists and Path(recipe).resolve() == (run.path / "config.toml").resolve():
        config = override(run.config(), settings)  # whose paths follow the folder if it was moved
    with joined(config.runtime.device, config.runtime.timeout_seconds) as group:
        progress = progress if progress and group.leads else Progress()
        config, chosen = with_initial(config, chosen_keys(recipe, settings), run)
        config, splits = suited(config, chosen, partial(with_solutions, run=run, progress=progress, group=group))
        return train_with(config, splits, run, progress, group)
