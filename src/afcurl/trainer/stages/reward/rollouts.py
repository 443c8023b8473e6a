"""A completion with its grade and reward: as it is logged, and as it passes between processes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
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

    @property
    def guided(self) -> bool:
        return self.completion is not self.own

    def record(self, step: int, advantage: float) -> dict[str, Any]:
        ours = self.terms._asdict()
        users = {f"grader.{name}" if name in ours else name: value for name, value in self.grade.terms.items()}
        return {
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
            "terms": {**users, **ours},
            "reward": self.reward,
            "advantage": advantage,
        }


def metrics_of(rollouts: Sequence[Rollout]) -> dict[str, float]:
    return {
        "reward": fmean(rollout.reward for rollout in rollouts),
        "accuracy": fmean(rollout.own_grade.correct for rollout in rollouts),
        "boxed_rate": fmean(rollout.own_grade.boxed for rollout in rollouts),
        "finished_rate": fmean(rollout.own.finished for rollout in rollouts),
        "guided": sum(rollout.guided for rollout in rollouts),
        "entropy": fmean(rollout.own.entropy for rollout in rollouts),
        "tokens": sum(rollout.own.length for rollout in rollouts),
    }


def of_every_process(own: Sequence[Rollout], problems: Sequence[Problem], group: Group) -> list[Rollout]:
    """In the order of `problems`. The others' come without tokens: only the process that sampled one trains on it."""
    shares = group.gather([_as_message(rollout) for rollout in own])
    places = (divmod(number, group.size) for number in range(len(problems)))
    return [
        own[index] if rank == group.rank else _from_message(problem, shares[rank][index])
        for problem, (index, rank) in zip(problems, places, strict=True)
    ]


def _as_message(rollout: Rollout) -> list[Any]:
    pairs = [(rollout.own, rollout.own_grade), (rollout.completion, rollout.grade)][: 1 + rollout.guided]
    return [(c.text, c.finished, c.length, c.entropy, asdict(grade)) for c, grade in pairs]


def _from_message(problem: Problem, message: Sequence[Any]) -> Rollout:
    pairs = [
        (Completion(text, finished, entropy=entropy, counted=length), Grade(**grade))
        for text, finished, length, entropy, grade in message
    ]
    return Rollout(problem, *pairs[0], *pairs[-1])
