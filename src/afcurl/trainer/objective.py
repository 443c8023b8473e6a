"""AF-CuRL as pure functions. docs/method.md sets each beside its equation."""

from collections.abc import Sequence
from statistics import fmean, mean, stdev
from typing import NamedTuple

from torch import Tensor


class Terms(NamedTuple):
    """The three rewards of Eq. 8, or their three coefficients."""

    correct: float
    format: float
    length: float


def token_weights(length: int, answer_start: int | None, answer: float, reasoning: float) -> tuple[float, ...]:
    """Eq. 5: `answer` from the token of the first marker on, `reasoning` before it."""
    before = length if answer_start is None else answer_start
    return (reasoning,) * before + (answer,) * (length - before)


def length_reward(length: int, cap: int, finished: bool) -> float:
    """1 up to half the cap, falling linearly to 0 at the cap; 0 if cut off."""
    return min(1.0, max(0.0, 2 * (1 - length / cap))) if finished else 0.0


def coefficients(step: int, start: Terms, end: Terms, phase1_steps: int, ramp_steps: int) -> Terms:
    """The curriculum: `start` through phase 1, then a linear ramp to `end`. Steps count from 1."""
    if step <= phase1_steps:
        return start
    if step >= phase1_steps + ramp_steps:
        return end
    progress = (step - phase1_steps) / ramp_steps
    return Terms(*(first + progress * (last - first) for first, last in zip(start, end, strict=True)))


def reward(terms: Terms, mix: Terms) -> float:
    """Eq. 8."""
    return sum(term * coefficient for term, coefficient in zip(terms, mix, strict=True))


def advantages(rewards: Sequence[float], kind: str, average: float) -> list[float]:
    """R - b of Eq. 4, where b is the moving `average` ("ema"), the batch's mean ("batch") or 0 ("none")."""
    if kind == "batch" and len(rewards) == 1:
        kind = "ema"  # a lone reward is its own mean, and would teach nothing
    if kind == "batch" and min(rewards) == max(rewards):
        # Exactly zero: Adam would scale the mean's rounding error up into a full step.
        return [0.0] * len(rewards)
    baseline = {"ema": average, "batch": fmean(rewards), "none": 0.0}[kind]
    return [value - baseline for value in rewards]


def group_advantages(rewards: Sequence[float], size: int, standardise: bool) -> list[float]:
    """Each against the mean of its problem's `size` completions, which stand together."""
    result = []
    for start in range(0, len(rewards), size):
        own = advantages(rewards[start : start + size], "batch", 0.0)
        spread = stdev(own) + 1e-4 if standardise else 1.0
        result += [value / spread for value in own]
    return result


def label_corrections(
    rewards: Sequence[float], labels: Sequence[str | None], golds: Sequence[str], balance: float
) -> list[float]:
    """What to add to each advantage so that a label is judged against the others that chose the same label.

    Otherwise most of a step only changes how often each label is given, until one has all the probability.
    `balance` then holds each label's share near its share of the golds. The corrections add up to zero.
    """
    groups: dict[str, list[float]] = {}
    for label, value in zip(labels, rewards, strict=True):
        if label is not None:
            groups.setdefault(label, []).append(value)
    if not groups:
        return [0.0] * len(rewards)
    labelled = [label for label in labels if label is not None]
    excess = {label: len(group) / len(labelled) - golds.count(label) / len(golds) for label, group in groups.items()}
    offsets = {label: mean(group) + balance * excess[label] for label, group in groups.items()}
    centre = mean(offsets[label] for label in labelled)  # exact, so that equal offsets give exactly zero
    return [0.0 if label is None else centre - offsets[label] for label in labels]


def moved_average(average: float, rewards: Sequence[float], rate: float) -> float:
    """The moving average after a step has used it."""
    return average + rate * (fmean(rewards) - average)


def loss(logprobs: Tensor, weights: Tensor, token_advantages: Tensor, batch_size: int) -> Tensor:
    """Eq. 7 for any set of the batch's tokens. The parts of a batch add up to its loss."""
    return -(token_advantages * weights * logprobs).sum() / batch_size


def drift(logprobs: Tensor, reference: Tensor) -> Tensor:
    """The KL divergence from the reference, summed over tokens, by the estimate that is never negative."""
    gap = (reference - logprobs).clamp(max=10)  # one token must not overflow
    return (gap.expm1() - gap).sum()
