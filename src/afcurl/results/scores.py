"""The scores of one model on one set of problems."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any, Self

from afcurl.results.attempts import Attempt, budgets, by_problem, guess_accuracy, only_answer
from afcurl.results.label_scores import LabelScores, label_scores
from afcurl.results.records import part_of
from afcurl.results.reward_scores import RewardScores, only_completion, reward_scores
from afcurl.results.stats import pass_at, wilson_interval

_OF_GOLDS = ("accuracy", "pass_at", "boxed", "correct")  # in the name of every score that needs them


@dataclass(frozen=True)
class Scores:
    """Stored as JSON under these names, which docs/evaluation.md explains. A mean over no completions is None."""

    problems: int
    k: int
    max_new_tokens: int
    accuracy: float
    accuracy_low: float
    accuracy_high: float
    pass_at_k: float
    pass_at_k_low: float
    pass_at_k_high: float
    lenient_accuracy: float
    forced_accuracy: float
    guess_accuracy: float
    boxed_rate: float
    finished_rate: float
    mean_chars: float
    mean_tokens: float
    mean_think_chars: float
    samples: int
    lenient_correct: int
    boxed_rate_correct: float | None
    boxed_rate_incorrect: float | None
    mean_chars_correct: float | None
    mean_chars_incorrect: float | None
    pass_at: Mapping[str, float]
    accuracy_by_budget: Mapping[str, float]
    only_answer: str | None = None
    on_labels: LabelScores | None = None  # whose fields are stored beside these
    on_rewards: RewardScores | None = None  # likewise

    @property
    def has_golds(self) -> bool:
        return self.guess_accuracy > 0

    @property
    def reward(self) -> float | None:
        """Where the user's functions are all of it. A model is then judged by this."""
        return self.on_rewards.reward if self.on_rewards else None

    def record(self) -> dict[str, Any]:
        record = asdict(self)
        parts = (record.pop("on_labels") or {}) | (record.pop("on_rewards") or {})
        unknown = [] if self.has_golds else [name for name in record if any(word in name for word in _OF_GOLDS)]
        return record | parts | dict.fromkeys(unknown)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        if record["accuracy"] is None:
            record = {name: 0.0 if any(word in name for word in _OF_GOLDS) else own for name, own in record.items()}
            record |= {"pass_at": {}, "accuracy_by_budget": {}}
        return replace(
            part_of(record, cls),
            on_labels=part_of(record, LabelScores) if "confusion" in record else None,
            on_rewards=part_of(record, RewardScores) if "terms" in record else None,
        )


def summarise(attempts: Sequence[Attempt], k: int, cap: int, labels: Sequence[str] = ()) -> Scores:
    problems, accuracy = by_problem(attempts, k), fmean(one.correct for one in attempts)
    low, high = wilson_interval(accuracy, len(problems))
    rights = [sum(one.correct for one in own) for own in problems]
    sizes = [*(2**power for power in range((k - 1).bit_length())), k]
    passes = {str(size): fmean(pass_at(size, right, k) for right in rights) for size in sizes}
    pass_low, pass_high = wilson_interval(passes[str(k)], len(problems))
    # The paper's Table A2 credits unmarked answers.
    right, wrong = [one for one in attempts if one.lenient], [one for one in attempts if not one.lenient]
    return Scores(
        problems=len(problems),
        k=k,
        max_new_tokens=cap,
        accuracy=accuracy,
        accuracy_low=low,
        accuracy_high=high,
        pass_at_k=passes[str(k)],
        pass_at_k_low=pass_low,
        pass_at_k_high=pass_high,
        lenient_accuracy=len(right) / len(attempts),
        forced_accuracy=fmean(one.forced for one in attempts),
        guess_accuracy=guess_accuracy(problems) if attempts[0].answer else 0.0,
        boxed_rate=fmean(one.boxed for one in attempts),
        finished_rate=fmean(one.finished for one in attempts),
        mean_chars=fmean(len(one.completion) for one in attempts),
        mean_tokens=fmean(one.tokens for one in attempts),
        mean_think_chars=fmean(one.think_chars for one in attempts),
        samples=len(attempts),
        lenient_correct=len(right),
        boxed_rate_correct=_mean(right, lambda one: one.boxed),
        boxed_rate_incorrect=_mean(wrong, lambda one: one.boxed),
        mean_chars_correct=_mean(right, lambda one: len(one.completion)),
        mean_chars_incorrect=_mean(wrong, lambda one: len(one.completion)),
        pass_at=passes,
        accuracy_by_budget={str(b): fmean(b in one.correct_within for one in attempts) for b in budgets(cap)},
        only_answer=only_answer(problems) if attempts[0].reward is None else only_completion(problems),
        on_labels=label_scores(problems, labels) if labels else None,
        on_rewards=reward_scores(problems),
    )


def _mean(attempts: Iterable[Attempt], measure: Callable[[Attempt], float]) -> float | None:
    return fmean(values) if (values := [measure(one) for one in attempts]) else None
