"""What a logger hears. The run's own logs are not loggers: resuming depends on them, so saving.py writes those."""

from collections.abc import Mapping, Sequence
from typing import Any

from afcurl.results.validation import Validation


class Logger:
    """Each call comes once its line is in the run's logs."""

    @property
    def asks_to_stop(self) -> bool:
        return False

    def step(self, metrics: Mapping[str, Any]) -> None:
        """A line of metrics.jsonl."""

    def validation(self, validation: Validation) -> None:
        """A line of validation.jsonl."""

    def close(self) -> None:
        """However the run ended."""


class Loggers(Logger):
    def __init__(self, loggers: Sequence[Logger]) -> None:
        self._loggers = loggers

    @property
    def asks_to_stop(self) -> bool:
        return any(logger.asks_to_stop for logger in self._loggers)

    def step(self, metrics: Mapping[str, Any]) -> None:
        for logger in self._loggers:
            logger.step(metrics)

    def validation(self, validation: Validation) -> None:
        for logger in self._loggers:
            logger.validation(validation)

    def close(self) -> None:
        for logger in self._loggers:
            logger.close()


def scalars(group: str, figures: Mapping[str, Any]) -> dict[str, float]:
    """The numbers of a log's line, named for a dashboard."""
    named = {**figures, **{f"terms/{name}": value for name, value in figures.get("terms", {}).items()}}
    return {f"{group}/{name}": own for name, own in named.items() if name != "step" and isinstance(own, int | float)}
