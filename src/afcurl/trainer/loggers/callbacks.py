"""The caller's callbacks, as a logger."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from afcurl.core.errors import AfcurlError
from afcurl.results.validation import Validation
from afcurl.trainer.loggers.logger import Logger

Callback = Callable[[Mapping[str, Any]], object]


class Callbacks(Logger):
    """One stops the run by returning "stop". True would be too easy to return by accident."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._callbacks, self._stops = callbacks, False

    @property
    def asks_to_stop(self) -> bool:
        return self._stops

    def step(self, metrics: Mapping[str, Any]) -> None:
        self._tell("step", metrics)

    def validation(self, validation: Validation) -> None:
        self._tell("validation", validation.record())

    def _tell(self, event: str, line: Mapping[str, Any]) -> None:
        for callback in self._callbacks:
            try:
                reply = callback(json.loads(json.dumps({"event": event, **line})))  # its own copy, as in the log
            except Exception as error:
                raise AfcurlError(
                    f"The callback {getattr(callback, '__name__', type(callback).__name__)} failed on the {event} "
                    f"event of step {line['step']}: {type(error).__name__}: {error}\n"
                    "The run is saved. Mend it, and the same call goes on."
                ) from error
            self._stops |= isinstance(reply, str) and reply == "stop"
