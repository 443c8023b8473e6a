"""A grammar in llguidance's Lark, as a constraint on one model's tokens."""

import json
import re
from collections.abc import Sequence
from functools import cached_property

from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer

from afcurl.core.errors import AfcurlError, first_line
from afcurl.policy.chat import Chat

_REMEDY = "To decode without one, set sampling.constrained=false."


class Grammars:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    def constraint(self, lark: str) -> "Matcher":
        return Matcher(LLMatcher(self._tokenizer, lark, log_level=0), self._chat.end_id)

    def literal(self, text: str) -> str:
        """Return Lark for exactly this text. llguidance never spells an added token, so that is named by its id."""
        added = self._added
        marks = sorted((mark for mark in added if mark in text), key=len, reverse=True)
        pieces = re.split(f"({'|'.join(map(re.escape, marks))})", text) if marks else [text]
        return " ".join(f"<[{added[piece]}]>" if piece in added else json.dumps(piece) for piece in pieces if piece)

    @cached_property
    def _added(self) -> dict[str, int]:
        return dict(self._chat.tokenizer.get_added_vocab())

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        try:
            return from_tokenizer(self._chat.tokenizer, self._chat.vocabulary_size, self._chat.end_id)
        except ValueError as error:
            raise AfcurlError(f"This model's tokenizer cannot follow a grammar: {error}. {_REMEDY}") from error


class Matcher:
    def __init__(self, matcher: LLMatcher, end_id: int) -> None:
        self._matcher, self._end_id = matcher, end_id

    def allowed(self) -> bytes:
        allowed = self._matcher.compute_logit_bias()
        self._check()
        return allowed

    def take(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def forced(self) -> Sequence[int]:
        return [self._end_id] if self._matcher.is_stopped() else self._matcher.compute_ff_tokens()

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = first_line(ValueError(self._matcher.get_error()))
            raise AfcurlError(f"The grammar of the tools cannot be followed: {cause}. {_REMEDY}")
