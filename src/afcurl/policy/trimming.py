"""A BPE tokenizer with fewer tokens, or with one more for each label."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from afcurl.core.shape import Shape

_ROLES = ("bos_token", "eos_token", "pad_token", "unk_token")


def can_trim(tokenizer: Any) -> bool:
    """Only a vocabulary with every byte can lose words and still write any text."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        return False
    pipeline = _pipeline(tokenizer)
    has_bytes = pipeline["model"].get("byte_fallback") or "ByteLevel" in json.dumps(pipeline["pre_tokenizer"])
    return pipeline["model"]["type"] == "BPE" and bool(has_bytes)


def reshaped_tokenizer(tokenizer: Any, shape: Shape) -> Any:
    if not (shape.tokens or shape.labels):
        return tokenizer
    pipeline = _trimmed(_pipeline(tokenizer), shape.tokens) if shape.tokens else _pipeline(tokenizer)
    backend = Tokenizer.from_str(json.dumps(pipeline))
    backend.add_tokens([AddedToken(text, normalized=False) for text in shape.labels])
    if "ByteLevel" in json.dumps(pipeline["decoder"]):
        mended = [*map(_as_bytes, (text for text in shape.labels if not text.isascii()))]
        backend.decoder = decoders.Sequence([*mended, backend.decoder]) if mended else backend.decoder
    roles = {role: token for role in _ROLES if (token := getattr(tokenizer, role))}
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=tokenizer.chat_template, **roles)


class Ranking:
    """The tokens in the order in which they are worth keeping. Any start of it is a whole vocabulary."""

    def __init__(self, tokenizer: Any, counts: Counter[int], required: Sequence[int]) -> None:
        pipeline = _pipeline(tokenizer)
        vocabulary, self._seen = pipeline["model"]["vocab"], set[int]()
        self._parts: dict[int, tuple[int, int]] = {}
        for left, right in _merges(pipeline):
            self._parts.setdefault(vocabulary[left + right], (vocabulary[left], vocabulary[right]))
        # With byte fallback, a rare character can be written in bytes too.
        falls_back = pipeline["model"].get("byte_fallback")
        characters = [number for text, number in vocabulary.items() if number not in self._parts and len(text) == 1]
        rare = {number for text, number in vocabulary.items() if falls_back and len(text) == 1 and not text.isascii()}
        rare -= {vocabulary.get("▁")}
        single_bytes = [number for text, number in vocabulary.items() if falls_back and text.startswith("<0x")]
        added = [token["id"] for token in pipeline["added_tokens"]]
        self.order = self._new([*single_bytes, *(n for n in characters if n not in rare), *added, *required])
        self.least = len(self.order)
        # A word that training has once is split as a new word will be, so the model learns to read such pieces.
        self.order += self._new([token for token, count in counts.most_common() if count > 1])
        self.needed = len(self.order)
        self.order += self._new([*self._parts, *sorted(vocabulary.values())])

    def _new(self, tokens: Sequence[int]) -> list[int]:
        return list(chain.from_iterable(map(self._with_parts, tokens)))

    def _with_parts(self, token: int) -> Iterator[int]:
        if token not in self._seen:
            self._seen.add(token)
            for part in self._parts.get(token, ()):
                yield from self._with_parts(part)
            yield token


def merges_per_token(tokenizer: Any) -> float:
    return len(_merges(_pipeline(tokenizer))) / len(tokenizer)


def _as_bytes(text: str) -> Any:
    """The byte-level decoder would take an added token's é for one byte, so it is first given the token in bytes."""
    ((in_bytes, _),) = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)
    return decoders.Replace(Regex(rf"\A{re.escape(text)}\z"), in_bytes)


def _trimmed(pipeline: dict[str, Any], kept: Sequence[int]) -> dict[str, Any]:
    new_ids = {old: new for new, old in enumerate(kept)}
    vocabulary = {text: new_ids[old] for text, old in pipeline["model"]["vocab"].items() if old in new_ids}
    merges = [pair for pair in _merges(pipeline) if all(text in vocabulary for text in (*pair, "".join(pair)))]
    pipeline["model"] |= {"vocab": vocabulary, "merges": merges}
    for token in pipeline["added_tokens"]:
        token["id"] = new_ids[token["id"]]
    after = pipeline["post_processor"] or {}
    for step in after.get("processors", [after]):
        for token in step.get("special_tokens", {}).values():
            token["ids"] = [new_ids[old] for old in token["ids"]]
    return pipeline


def _pipeline(tokenizer: Any) -> dict[str, Any]:
    return dict(json.loads(tokenizer.backend_tokenizer.to_str()))


def _merges(pipeline: dict[str, Any]) -> list[list[str]]:
    return list(pipeline["model"]["merges"])
