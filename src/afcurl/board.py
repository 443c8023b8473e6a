"""A run's metrics, copied to TensorBoard when `log.tensorboard` is on."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def board(folder: Path | None, first_step: int) -> Iterator[Callable[[str, Mapping[str, Any]], None]]:
    """What an interrupted run wrote from `first_step` on is hidden, as those steps are taken again."""
    if folder is None:
        yield lambda group, record: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder, purge_step=first_step) as writer:

        def write(group: str, record: Mapping[str, Any]) -> None:
            for name, value in record.items():
                if name != "step" and isinstance(value, int | float):
                    writer.add_scalar(f"{group}/{name}", value, record["step"])

        yield write
