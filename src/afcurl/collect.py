"""From a step's problems to weighted samples: sample, grade, guide, reward."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from random import Random
from typing import Any

from afcurl import objective
from afcurl.config import Config
from afcurl.distributed import ALONE, Group
from afcurl.finishing import guided
from afcurl.objective import Terms
from afcurl.solver import Solver
from afcurl.tasks.graders import label_of
from afcurl.types import Completion, Grade, Problem, Sample, derive_seed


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


def collect(solver: Solver, problems: Sequence[Problem], step: int, group: Group = ALONE) -> list[Rollout]:
    """The whole batch's. This process samples its own share, from the random streams that one alone would use."""
    config, own = solver.config, group.own(problems)
    seeds = group.own([derive_seed(config.seed, step, problem.prompt, n) for n, problem in enumerate(problems)])
    rollouts = {}
    for index, completion, grade in solver.graded(own, seeds):
        rollouts[index] = Rollout(own[index], completion, grade, completion, grade)
    if step <= config.guide.steps:
        rollouts |= _guide(solver, rollouts, seeds)
    shares = group.gather([_as_message(rollouts[index]) for index in range(len(own))])
    places = (divmod(number, group.size) for number in range(len(problems)))
    batch = (
        rollouts[index] if rank == group.rank else _from_message(problem, shares[rank][index])
        for problem, (index, rank) in zip(problems, places, strict=True)
    )
    return [_rewarded(rollout, config, step) for rollout in batch]


def mix_at(step: int, config: Config) -> Terms:
    curriculum = config.curriculum
    start, end = (Terms(mix.correct, mix.format, mix.length) for mix in (curriculum.start, curriculum.end))
    if not curriculum.enabled:
        return end
    return objective.coefficients(step, start, end, curriculum.phase1_steps, curriculum.ramp_steps)


def phase_at(step: int, config: Config) -> int:
    return 1 if config.curriculum.enabled and step <= config.curriculum.phase1_steps else 2


def advantages_of(solver: Solver, rollouts: Sequence[Rollout], average: float) -> list[float]:
    settings, rewards = solver.config.baseline, [rollout.reward for rollout in rollouts]
    advantages = objective.advantages(rewards, settings.kind, average)
    choices = rollouts[0].problem.choices
    # A label needs company in its batch to be compared with.
    few_labels = 0 < 2 * len(choices) <= len(rollouts) and all(r.problem.choices == choices for r in rollouts)
    if not (settings.by_label and few_labels):
        return advantages
    labels = [label_of(r.grade.extracted or "", choices) if r.grade.valid else None for r in rollouts]
    corrections = objective.label_corrections(rewards, labels, [r.problem.answer for r in rollouts], settings.balance)
    return [advantage + correction for advantage, correction in zip(advantages, corrections, strict=True)]


def as_sample(solver: Solver, rollout: Rollout, advantage: float) -> Sample:
    completion, focus = rollout.completion, solver.config.focus
    offset = rollout.grade.answer_start
    start = None if offset is None else solver.chat.token_at(completion.tokens, offset)
    answer, reasoning = (focus.answer, focus.reasoning) if focus.enabled else (1.0, 1.0)
    weights = objective.token_weights(len(completion.tokens), start, answer, reasoning)
    return Sample(completion.prompt, completion.tokens, weights, advantage, completion.logprobs)


def _guide(solver: Solver, rollouts: dict[int, Rollout], seeds: Sequence[int]) -> dict[int, Rollout]:
    chosen = [
        index
        for index in sorted(rollouts)
        if not rollouts[index].grade.valid
        and Random(derive_seed(seeds[index], "guide")).random() < solver.config.guide.share
    ]
    cases = [(rollouts[index].problem, rollouts[index].own, derive_seed(seeds[index], "answer")) for index in chosen]
    return {
        index: replace(
            rollouts[index], completion=completion, grade=solver.task.grade(rollouts[index].problem, completion)
        )
        for index, completion in zip(chosen, guided(solver, cases), strict=True)
        if completion is not None
    }


def _as_message(rollout: Rollout) -> list[Any]:
    """What the baseline and the logs need. Only the process that sampled a completion trains on it."""
    pairs = [(rollout.own, rollout.own_grade), (rollout.completion, rollout.grade)][: 1 + rollout.guided]
    return [(c.text, c.finished, len(c.tokens), c.entropy, asdict(grade)) for c, grade in pairs]


def _from_message(problem: Problem, message: Sequence[Any]) -> Rollout:
    pairs = [
        (Completion(text, finished, tokens=(0,) * length, entropy=entropy), Grade(**grade))
        for text, finished, length, entropy, grade in message
    ]
    return Rollout(problem, *pairs[0], *pairs[-1])


def _rewarded(rollout: Rollout, config: Config, step: int) -> Rollout:
    completion, grade = rollout.completion, rollout.grade
    if config.reward.strict and not grade.valid:
        return rollout
    length = objective.length_reward(len(completion.tokens), config.sampling.max_new_tokens, completion.finished)
    terms = Terms(float(grade.correct), float(grade.boxed), length)
    return replace(
        rollout, terms=terms, reward=objective.reward(terms, mix_at(step, config)) + sum(grade.terms.values())
    )
