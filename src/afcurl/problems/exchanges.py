"""Rows that hold conversations, as rows that each hold one question."""

from collections.abc import Iterable, Iterator, Sequence

from afcurl.core.errors import BadRow
from afcurl.problems.calls import CALL_COLUMNS
from afcurl.problems.chats import ASSISTANT, USER, Turn, is_chat, role_of, turns_by
from afcurl.problems.conversations import History, as_question, exchanges, has_calls, next_question, origin_of_turn
from afcurl.problems.formats.rows import Row
from afcurl.problems.layouts import Layout, cell_of


class Exchanges:
    """The rows of a file, with one for each reply that is due in a conversation. `more` counts those that this adds."""

    def __init__(self, rows: Iterable[Row], layout: Layout, history: History) -> None:
        self._rows, self._layout, self._history = rows, layout, history
        self.more = 0

    def __iter__(self) -> Iterator[Row]:
        for row in self._rows:
            try:
                rows = self._split(row) or [row]
            except BadRow as reason:
                rows = [row._replace(fault=str(reason))]
            self.more += len(rows) - 1
            yield from rows

    def _split(self, row: Row) -> list[Row]:
        if not self._history or not (chat := _chat_of(row, self._layout)):
            return []
        (column,) = self._layout.fields
        if column != self._layout.answer:
            is_whole = role_of(chat[-1]) not in ASSISTANT
            return [_with(row, column, as_question(chat, self._history))] if is_whole else []
        found = list(exchanges(chat, self._history))
        return [
            _with(row, column, own)._replace(origin=origin_of_turn(row.origin, turn) if len(found) > 1 else row.origin)
            for turn, own in found
        ]


def history_of(sample: Sequence[Row], layout: Layout, known: History, is_training: bool) -> History:
    """A model reads earlier turns only if it is taught with some. Otherwise they would only confuse it."""
    if known == "all" or (known and not is_training):
        return known
    chats = [chat for row in sample if (chat := _chat_of(row, layout))]
    if not (known or layout.answer in CALL_COLUMNS or any(map(has_calls, chats))):
        return ""
    return "all" if any(len(turns_by(chat, USER)) > 1 for chat in chats) else "last"


def next_exchange(row: Row, layout: Layout, history: History) -> Row:
    """Return the row with the one question that `predict` answers."""
    if not history or not (chat := _chat_of(row, layout)):
        return row
    return _with(row, layout.fields[0], next_question(chat, history))


def _chat_of(row: Row, layout: Layout) -> Sequence[Turn]:
    value = cell_of(row, layout.fields[0]) if len(layout.fields) == 1 and not row.fault else None
    return value if value and is_chat(value) else []


def _with(row: Row, column: str, chat: Sequence[Turn]) -> Row:
    return row._replace(values={**row.values, column: chat})
