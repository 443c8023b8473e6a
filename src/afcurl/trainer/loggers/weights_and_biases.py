"""A run's metrics, sent to Weights & Biases when `log.wandb` is on. No row or completion is."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

from afcurl.core.config import Config
from afcurl.core.errors import AfcurlError, first_line
from afcurl.core.files import read_text, write_whole
from afcurl.results.validation import Validation
from afcurl.runs.settings import without_folders
from afcurl.trainer.loggers.logger import Logger, scalars


class WeightsAndBiases(Logger):
    def __init__(self, run: Path, config: Config) -> None:
        import wandb  # an extra

        (run / "wandb").mkdir(exist_ok=True)
        if not (kept_id := run / "wandb" / "id").exists():
            write_whole(kept_id, uuid4().hex[:16])
        settings = wandb.Settings(
            console="off",  # The console has our warnings, and the rows that they quote.
            # These four hold the paths of the program, its arguments, its repository and its packages.
            x_disable_meta=True,
            disable_git=True,
            save_code=False,
            x_save_requirements=False,
        )
        try:
            self._run = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "afcurl"),
                name=run.resolve().name,
                id=read_text(kept_id),
                resume="allow",
                reinit="create_new",  # a notebook may have a run of its own open
                dir=run,
                config=without_folders(config).model_dump(),
                settings=settings,
            )
        except wandb.Error as error:
            raise AfcurlError(
                f"Weights & Biases cannot start: {first_line(error)}\nRun `wandb login`, or set WANDB_MODE=offline."
            ) from error
        # Its own counter drops a step that is not new, and a resumed run takes some again.
        self._run.define_metric("*", step_metric="step")

    def step(self, metrics: Mapping[str, Any]) -> None:
        self._run.log({"step": metrics["step"], **scalars("train", metrics)})

    def validation(self, validation: Validation) -> None:
        self._run.log({"step": validation.step, **scalars("validation", validation.figures())})

    def close(self) -> None:
        self._run.finish()
