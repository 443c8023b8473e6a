"""The depth, the vocabulary and the precision with which a GGUF file has at most so many bytes."""

import logging
from bisect import bisect_right
from collections.abc import Collection
from itertools import accumulate
from math import ceil
from typing import Any

from afcurl.core.config.schema import Size
from afcurl.core.errors import AfcurlError
from afcurl.policy.chat import Chat
from afcurl.policy.precisions import is_embedding, stored_bytes
from afcurl.policy.trimming import Ranking, merges_per_token

log = logging.getLogger(__name__)

_MB = 1e6
_HEADER, _AROUND_TENSOR = 12_000, 128  # bytes, with afcurl's part of the chat template
_GENERAL_TOKENS = 2000  # beyond those of the training rows, so that a new word is not spelled letter by letter
_MOST_FOR_TOKENS = 0.25  # of the file, while it lacks layers
_ENOUGH_FOR_LABELS, _ENOUGH_FOR_TEXT = 0.5, 0.8  # of the layers; with fewer at eight bits, four bits are better


class FileSizes:
    """An upper bound on the bytes of a model's file. Without a `ranking`, its vocabulary stays whole."""

    def __init__(self, outline: Any, chat: Chat, ranking: Ranking | None, label_tokens: Collection[str]) -> None:
        self._weights, self._labels = dict(outline.named_parameters()), len(label_tokens)
        self.depth: int = outline.config.num_hidden_layers
        self.tokens: int = len(ranking.order) if ranking else outline.config.vocab_size
        self.least_tokens = ranking.least if ranking else self.tokens
        self.wanted_tokens = min(self.tokens, ranking.needed + _GENERAL_TOKENS) if ranking else self.tokens
        self._spare_rows = max(0, outline.config.vocab_size - self.tokens)
        texts = chat.tokenizer.convert_ids_to_tokens(ranking.order if ranking else range(self.tokens))
        # A token's text stands once with its type, and once more in each merge that gives it.
        copies = 1 + max(1.0, merges_per_token(chat.tokenizer) if ranking else 3.0)
        self._text_bytes = [0, *accumulate(ceil(copies * (len((text or "").encode()) + 11)) for text in texts)]
        label_bytes = sum(len(text.encode()) + 16 for text in label_tokens)
        self._fixed = _HEADER + len(str(chat.tokenizer.chat_template).encode()) + label_bytes

    def of(self, layers: int, tokens: int, precision: str) -> int:
        rows = tokens + self._labels + (self._spare_rows if tokens == self.tokens else 0)
        total = self._fixed + self._text_bytes[tokens] + 32 * (rows - tokens)
        for name, weight in self._weights.items():
            if is_embedding(name):
                total += _AROUND_TENSOR + rows * stored_bytes(name, weight, precision) // len(weight)
            elif ".layers." not in name or int(name.split(".")[2]) < layers:
                total += _AROUND_TENSOR + stored_bytes(name, weight, precision)
        return total

    def most_layers(self, limit: float, tokens: int, precision: str) -> int:
        return bisect_right(range(1, self.depth + 1), limit, key=lambda layers: self.of(layers, tokens, precision))

    def most_tokens(self, limit: float, layers: int, precision: str) -> int:
        return bisect_right(range(1, self.tokens + 1), limit, key=lambda tokens: self.of(layers, tokens, precision))


def fitting_size(sizes: FileSizes, asked: Size, has_label_tokens: bool) -> dict[str, Any]:
    """Return the settings. Those that the user has given stay. Layers come first, and tokens get what is left."""
    limit, precisions = asked.max_mb * _MB, [asked.precision] if asked.precision else ["q8_0", "q4_0"]
    given_tokens = min(asked.vocabulary, sizes.tokens)
    affordable = max(sizes.least_tokens, sizes.most_tokens(_MOST_FOR_TOKENS * limit, 0, precisions[0]))
    tokens = given_tokens or min(sizes.wanted_tokens, affordable)
    enough = asked.layers or ceil(sizes.depth * (_ENOUGH_FOR_LABELS if has_label_tokens else _ENOUGH_FOR_TEXT))
    precision = next((own for own in precisions if sizes.of(enough, tokens, own) <= limit), precisions[-1])
    layers = asked.layers or max(1, sizes.most_layers(limit, tokens, precision))
    if (smallest := sizes.of(layers, given_tokens or sizes.least_tokens, precision)) > limit:
        raise AfcurlError(
            f"No file of {asked.max_mb:g} MB can be made. The smallest has {ceil(smallest / 1e5) / 10:g} MB, with "
            f"{layers} of {sizes.depth} layers in {precision}. Raise --max-mb, or choose a smaller --model."
        )
    tokens = given_tokens or sizes.most_tokens(limit, layers, precision)
    # To write text, a model needs its last layers, and misses its middle ones least.
    keeps_end = layers < sizes.depth and not (asked.layers or has_label_tokens)
    last_layers = min(layers - 1, layers // 2 + 1) if keeps_end else asked.last_layers
    log.info(
        "For %g MB: %d of %d layers and %s of %s tokens, in %s.",
        *(asked.max_mb, layers, sizes.depth, f"{tokens:,}", f"{sizes.tokens:,}", precision),
    )
    return {
        "size.layers": layers if layers < sizes.depth else 0,
        "size.last_layers": last_layers,
        "size.vocabulary": tokens if tokens < sizes.tokens else 0,
        "size.precision": precision,
    }
