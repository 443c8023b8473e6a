"""From the labels' logits to probabilities that hold on the dev rows."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import log
from typing import NamedTuple

import torch

_SCALES = [2 ** (step / 8) for step in range(-24, 9)]
_POWERS = [step / 5 for step in range(8)]
# These keep a small or faultless dev set from making the model sure of everything.
_SPREAD_OF_LOG_SCALE, _SPREAD_OF_POWER = 0.4, 0.3


class Calibration(NamedTuple):
    scale: float = 1.0  # of the logits, so one over a temperature
    power: float = 1.0  # of the prior, which puts back how common each label is after balanced teaching

    def probabilities(self, logits: Mapping[str, float], prior: Mapping[str, float]) -> dict[str, float]:
        scores = [self.scale * logit + self.power * log(prior.get(label, 1)) for label, logit in logits.items()]
        return dict(zip(logits, torch.tensor(scores, dtype=torch.float64).softmax(0).tolist(), strict=True))


def calibrated(
    logits: Sequence[Mapping[str, float]], golds: Sequence[str], weights: Sequence[float], prior: Mapping[str, float]
) -> Calibration:
    """Return the calibration under which the golds are likeliest."""
    labels = list(logits[0])
    matrix = torch.tensor([[row[label] for label in labels] for row in logits])
    log_prior = torch.tensor([log(prior.get(label, 1)) for label in labels])
    targets, row_weights = torch.tensor([labels.index(gold) for gold in golds]), torch.tensor(weights)

    def loss(own: Calibration) -> float:
        losses = torch.nn.functional.cross_entropy(
            own.scale * matrix + own.power * log_prior, targets, reduction="none"
        )
        doubt = (log(own.scale) / _SPREAD_OF_LOG_SCALE) ** 2 + ((own.power - 1) / _SPREAD_OF_POWER) ** 2
        return float(losses @ row_weights / row_weights.mean()) + doubt / 2

    return min((Calibration(*pair) for pair in product(_SCALES, _POWERS)), key=loss)
