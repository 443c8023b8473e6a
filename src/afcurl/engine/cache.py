"""What the decode loop asks of a store of keys and values."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from afcurl.engine.scheduler import Admission, Row
from afcurl.policy.attention import Attend


class Cache(Protocol):
    @property
    def kept(self) -> Sequence[Row]:
        """Rows that have ended, whose tokens it still holds."""

    def prefill(self, admitted: Sequence[Admission]) -> Attend:
        """Attention for the unshared prompt tokens of new rows, laid end to end."""

    def decode(self, rows: Sequence[Row], positions: Tensor) -> Attend:
        """Attention for the last token of each running row."""

    def retire(self, done: Sequence[Row], moves: Sequence[tuple[int, int]]) -> None:
        """With the moves from slot to slot that close the gaps."""
