"""Choosing among labels a token at a time, so that a thousand cost little more than two."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import exp
from os.path import commonprefix
from statistics import fmean

from afcurl.core.types import Completion, Request, Tokens


class LabelTree:
    """`endings` are the tokens that give each label, to the end of the turn, so that none is the start of another."""

    def __init__(self, endings: Mapping[str, Tokens]) -> None:
        first = next(iter(endings.values()))
        self.lead: Tokens = first[: min(len(commonprefix([*endings.values()])), len(first) - 1)]
        self._below: dict[Tokens, list[str]] = defaultdict(list)
        self._options: dict[Tokens, list[int]] = defaultdict(list)
        self.depth = max(map(len, endings.values())) - len(self.lead)
        for label, ending in endings.items():
            rest = ending[len(self.lead) :]
            for length in range(1, len(rest) + 1):
                if rest[:length] not in self._below:
                    self._options[rest[: length - 1]].append(rest[length - 1])
                self._below[rest[:length]].append(label)

    def request(self, so_far: Tokens) -> Request:
        return Request(so_far + self.lead, self.depth, options=self._open_options)

    def label(self, completion: Completion) -> str:
        return self._below[completion.tokens][0]

    @property
    def is_flat(self) -> bool:
        """One token tells every label from the others, so one pass gives all their logits."""
        return all(len(self._below[token,]) == 1 for token in self._options[()])

    def logits(self, completion: Completion) -> dict[str, float]:
        """Return each label's logit, in a flat tree."""
        labels = (self._below[token,][0] for token in self._options[()])
        return dict(zip(labels, completion.option_logits[0], strict=True))

    def confidence(self, completion: Completion, weights: Mapping[str, float]) -> float:
        """The label's share of the probability that all labels have. `weights` scale each label's, if there are any."""
        confidence = 1.0
        for place, logits in enumerate(completion.option_logits):
            path, most = completion.tokens[:place], max(logits)
            masses = {
                token: exp(logit - most) * fmean(weights.get(label, 1.0) for label in self._below[(*path, token)])
                for token, logit in zip(self._options[path], logits, strict=True)
            }
            confidence *= masses[completion.tokens[place]] / sum(masses.values())
        return confidence

    def _open_options(self, path: Tokens) -> Sequence[int]:
        """None once a single label is left."""
        return () if path and len(self._below[path]) == 1 else self._options[path]
