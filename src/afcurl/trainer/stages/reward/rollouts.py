"""A completion with its grade and reward: as it is logged, and as it passes between processes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from afcurl.core.distributed import Group
from afcurl.core.types import Completion, Grade, Problem
from afcurl.trainer.objective import Terms


@dataclass(frozen=True)
class Rollout:
    """`own` is what the model wrote by itself, and is all that reported rates count. The rest is what is trained on."""

    problem: Problem
    own: Completion
    own_grade: Grade
    completion: Completion
    grade: Grade
    terms: Terms = Terms(0.0, 0.0, 0.0)  # noqa: RUF009 (immutable)
    reward: float = 0.0
    scored: Mapping[str, float] = field(default_factory=dict)  # by the user's reward functions
    is_users: bool = False  # those are the whole reward
    is_right_once_closed: bool = False  # It was cut off at the budget, and gave the gold when made to answer.

    @property
    def guided(self) -> bool:
        return self.completion is not self.own

    def record(self, step: int, advantage: float) -> dict[str, Any]:
        ours = self.terms._asdict()
        users = {f"grader.{name}" if name in ours else name: value for name, value in self.grade.terms.items()}
        scored = {f"reward.{name}" if name in ours | users else name: value for name, value in self.scored.items()}
        record = {
            "step": step,
            "prompt": self.problem.asked,
            "answer": self.problem.answer,
            "completion": self.completion.text,
            "guided": self.guided,
            "tokens": self.completion.length,
            "finished": self.completion.finished,
            "extracted": self.grade.extracted,
            "boxed": self.grade.boxed,
            "correct": self.grade.correct,
            "valid": self.grade.valid,
            "terms": dict(self.scored) if self.is_users else {**users, **ours, **scored},
            "reward": self.reward,
            "advantage": advantage,
        }
        return record if self.problem.answer else record | dict.fromkeys(("answer", "boxed", "correct"))


def metrics_of(rollouts: Sequence[Rollout]) -> dict[str, Any]:
    metrics: dict[str, Any] = {
        "reward": fmean(rollout.reward for rollout in rollouts),
        "accuracy": fmean(rollout.own_grade.correct for rollout in rollouts),
        "boxed_rate": fmean(rollout.own_grade.boxed for rollout in rollouts),
        "finished_rate": fmean(rollout.own.finished for rollout in rollouts),
        "guided": sum(rollout.guided for rollout in rollouts),
        "entropy": fmean(rollout.own.entropy for rollout in rollouts),
        "tokens": sum(rollout.own.length for rollout in rollouts),
    }
    if names := rollouts[0].scored:
        metrics["terms"] = {name: fmean(rollout.scored[name] for rollout in rollouts) for name in names}
    return metrics if rollouts[0].problem.answer else metrics | {"accuracy": None, "boxed_rate": None}


def of_every_process(own: Sequence[Rollout], problems: Sequence[Problem], group: Group) -> list[Rollout]:
    """In the order of `problems`. The others' come without tokens: only the process that sampled one trains on it."""
    shares = group.gather([_as_message(rollout) for rollout in own])
    places = (divmod(number, group.size) for number in range(len(problems)))
    return [
        own[index] if rank == group.rank else _from_message(problem, shares[rank][index])
        for problem, (index, rank) in zip(problems, places, strict=True)
    ]


def _as_message(rollout: Rollout) -> list[Any]:
    pairs = [(rollout.own, rollout.own_grade)]
    if rollout.guided:
        pairs.append((rollout.completion, rollout.grade))
    return [
        rollout.scored,
        rollout.is_right_once_closed,
        *((c.text, c.finished, c.length, c.entropy, asdict(grade)) for c, grade in pairs),
    ]


def _from_message(problem: Problem, message: Sequence[Any]) -> Rollout:
    pairs = [
        (Completion(text, finished, entropy=entropy, counted=length), Grade(**grade))
        for text, finished, length, entropy, grade in message[2:]
    ]
    return Rollout(problem, *pairs[0], *pairs[-1], scored=message[0], is_right_once_closed=message[1])
