"""The scores of one model on one set of problems."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any, Self

from afcurl.core.attempts import Attempt, budgets, by_problem
from afcurl.core.stats import pass_at, wilson_interval
from afcurl.results.records import part_of
from afcurl.results.reward_scores import RewardScores, reward_scores
from afcurl.tasks.kind import Kind, MainScore
from afcurl.tasks.task import kind_from_record

_OF_GOLDS = ("accuracy", "pass_at", "boxed", "correct")  # in the name of every score that needs them


@dataclass(frozen=True)
class Scores:
    """Stored as JSON under these names, which docs/reference.md explains. A mean over no completions is None."""

    kind: Kind
    score: MainScore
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
    details: Mapping[str, Any] = field(default_factory=dict)  # of its kind, stored beside these fields
    on_rewards: RewardScores | None = None  # likewise

    @property
    def has_golds(self) -> bool:
        return self.guess_accuracy > 0

    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = asdict(self) | {"kind": self.kind.record()}
        parts: dict[str, Any] = record.pop("details") | (record.pop("on_rewards") or {})
        unknown = [] if self.has_golds else [name for name in record if any(word in name for word in _OF_GOLDS)]
        return record | parts | dict.fromkeys(unknown)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        if record["accuracy"] is None:
            record = {name: 0.0 if any(word in name for word in _OF_GOLDS) else own for name, own in record.items()}
            record |= {"pass_at": {}, "accuracy_by_budget": {}}
        kind = kind_from_record(record["kind"])
        return replace(
            part_of(record, cls),
            kind=kind,
            score=MainScore(**record["score"]),
            details={name: record[name] for name in kind.of_golds.detail_names},
            on_rewards=part_of(record, RewardScores) if "terms" in record else None,
        )


def summarise(attempts: Sequence[Attempt], k: int, cap: int, kind: Kind) -> Scores:
    problems, accuracy = by_problem(attempts, k), fmean(one.correct for one in attempts)
    low, high = wilson_interval(accuracy, len(problems))
    rights = [sum(one.correct for one in own) for own in problems]
    sizes = [*(2**power for power in range((k - 1).bit_length())), k]
    passes = {str(size): fmean(pass_at(size, right, k) for right in rights) for size in sizes}
    pass_low, pass_high = wilson_interval(passes[str(k)], len(problems))
    # The paper's Table A2 credits unmarked answers.
    right, wrong = [one for one in attempts if one.lenient], [one for one in attempts if not one.lenient]
    return Scores(
        kind=kind,
        score=kind.main_score(problems),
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
        guess_accuracy=(Kind().main_score(problems).guess or 0.0) if attempts[0].answer else 0.0,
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
        only_answer=kind.only_answer(problems),
        details=kind.of_golds.details(problems),
        on_rewards=reward_scores(problems),
    )


def _mean(attempts: Iterable[Attempt], measure: Callable[[Attempt], float]) -> float | None:
    return fmean(values) if (values := [measure(one) for one in attempts]) else None
