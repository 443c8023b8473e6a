"""Which request sits in which slot of the cache. No tensors here."""

import random
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from afcurl.core.types import Completion, Request, Tokens
from afcurl.policy.chat import Chat
from afcurl.policy.sequences import longest_overlap


class Row:
    """A completion in the making."""

    def __init__(self, index: int, request: Request, chat: Chat) -> None:
        self.index, self.request, self._chat = index, request, chat
        self.random = random.Random(request.seed)
        self.tokens: list[int] = []
        self.done, self.slot = False, 0
        self.constraint = request.constraint() if request.constraint else None
        self.unseen = 1  # how many of its last tokens have not been through the model
        self._logprobs: list[float] = []
        self._entropy = 0.0
        self._option_logits: list[Sequence[float]] = []

    @property
    def length(self) -> int:
        return len(self.request.prompt) + len(self.tokens)

    @property
    def cached(self) -> Tokens:
        """The tokens that another row may take from it."""
        return (*self.request.prompt, *self.tokens[: -self.unseen]) if self.done else self.request.prompt

    def append(self, token: int, logprob: float, entropy: float) -> None:
        self.tokens.append(token)
        self._logprobs.append(logprob)
        self._entropy += entropy
        until = self.request.until
        self.done = (
            token in self._chat.stop_ids
            or len(self.tokens) >= self.request.max_new_tokens
            or (until is not None and until(self._chat.decode(self.tokens)))
        )
        if self.constraint and not self.done:
            self.constraint.take(token)

    def skip_forced(self) -> None:
        """Append what its grammar forces. The model then reads all of that in one step."""
        self.unseen = 1
        while self.constraint and not self.done and (forced := self.constraint.forced()):
            for token in forced:
                if not self.done:
                    self.append(token, 0.0, 0.0)
                    self.unseen += 1

    @property
    def options(self) -> Sequence[int]:
        return self.request.options(tuple(self.tokens)) if self.request.options else ()

    def choose(self, logits: Sequence[float]) -> None:
        """Append the likeliest of its options, whose logits these are."""
        self.tokens.append(self.options[logits.index(max(logits))])
        self._option_logits.append(logits)
        self.done = not self.options or len(self.tokens) >= self.request.max_new_tokens

    def completion(self) -> Completion:
        tokens = tuple(self.tokens)
        return Completion(
            text=self._chat.decode(self._chat.without_stop(tokens)),
            finished=tokens[-1] in self._chat.stop_ids,
            prompt=self.request.prompt,
            tokens=tokens,
            logprobs=tuple(self._logprobs),
            entropy=self._entropy / len(tokens),
            option_logits=tuple(self._option_logits),
        )


class Admission(NamedTuple):
    """A new row, whose first `shared` tokens are taken from `donor` instead of computed.

    A running row with several unseen tokens is admitted again, as its own donor.
    """

    row: Row
    donor: Row
    shared: int


class Scheduler:
    """Keeps the running rows in the first slots, so that a decode step works on one dense block."""

    def __init__(self, requests: Sequence[Request], slots: int, chat: Chat, prefill_tokens: int) -> None:
        self._waiting = deque(enumerate(requests))
        self._slots, self._chat, self._prefill_tokens = slots, chat, prefill_tokens
        self.running: list[Row] = []

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self.running)

    def admit(self, kept: Sequence[Row] = ()) -> list[Admission]:
        """Fill free slots. Donors make a system prompt, or K copies of a whole prompt, cost one prefill.

        `kept` are rows that have ended, and that the cache still holds.
        """
        admitted, budget = [], self._prefill_tokens
        while self._waiting and len(self.running) < self._slots and budget > 0:
            row = Row(*self._waiting.popleft(), self._chat)
            row.slot, donors = len(self.running), [*self.running, *kept]
            # The last token is run for its logits.
            best, shared = longest_overlap(row.request.prompt[:-1], [other.cached for other in donors])
            admitted.append(Admission(row, donors[best] if shared else row, shared))
            self.running.append(row)
            budget -= row.length - shared
        return admitted

    def retire(self) -> tuple[list[Row], list[tuple[int, int]]]:
        """Remove the rows that are done. Returns them, and the moves (from, to) that close the gaps."""
        done, moves = [], []
        for slot in reversed(range(len(self.running))):
            if self.running[slot].done:
                done.append(self.running[slot])
                last = self.running.pop()
                if slot < len(self.running):
                    self.running[slot], last.slot = last, slot
                    moves.append((len(self.running), slot))
        return done, moves
