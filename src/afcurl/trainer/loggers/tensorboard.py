"""A run's metrics, copied to TensorBoard when `log.tensorboard` is on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from afcurl.results.validation import Validation
from afcurl.trainer.loggers.logger import Logger, scalars


class TensorBoard(Logger):
    def __init__(self, folder: Path, resumed_after: int) -> None:
        from torch.utils.tensorboard import SummaryWriter  # an extra

        # What an interrupted run wrote after its checkpoint is hidden, as those steps are taken again.
        self._writer = SummaryWriter(folder, purge_step=resumed_after and resumed_after + 1)

    def step(self, metrics: Mapping[str, Any]) -> None:
        self._write("train", metrics)

    def validation(self, validation: Validation) -> None:
        self._write("validation", validation.figures())

    def close(self) -> None:
        self._writer.close()

    def _write(self, group: str, figures: Mapping[str, Any]) -> None:
        for name, value in scalars(group, figures).items():
            self._writer.add_scalar(name, value, figures["step"])
