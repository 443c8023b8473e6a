"""The objective's functions under a run's settings: from grades to rewards, and from those to advantages."""

from collections.abc import Sequence
from dataclasses import replace

from afcurl.core.config.schema import Baseline, Curriculum
from afcurl.grading.labels import label_of
from afcurl.grading.regions import Region
from afcurl.grading.rewards import Rewards
from afcurl.problems.solutions import working_in
from afcurl.trainer import objective
from afcurl.trainer.objective import Terms
from afcurl.trainer.stages.reward.rollouts import Rollout

_PART_CREDIT = 0.5


def mix_at(step: int, curriculum: Curriculum) -> Terms:
    start, end = (Terms(mix.correct, mix.format, mix.length) for mix in (curriculum.start, curriculum.end))
    if not curriculum.enabled:
        return end
    return objective.coefficients(step, start, end, curriculum.phase1_steps, curriculum.ramp_steps)


def phase_at(step: int, curriculum: Curriculum) -> int:
    return 1 if curriculum.enabled and step <= curriculum.phase1_steps else 2


def rewarded(rollout: Rollout, mix: Terms, cap: int, strict: bool) -> Rollout:
    completion, grade = rollout.completion, rollout.grade
    if strict and not grade.valid:
        return rollout
    length = objective.length_reward(completion.length, cap, completion.finished)
    terms = Terms(float(grade.correct), float(grade.boxed), length)
    return replace(rollout, terms=terms, reward=objective.reward(terms, mix) + sum(grade.terms.values()))


def at_budget(rollout: Rollout, mix: Terms, region: Region, expects_working: bool) -> Rollout:
    """Rank a right answer that was cut off, or is a bare guess, below one that fits and shows its working."""
    if rollout.completion.finished:
        if not expects_working or working_in(rollout.completion.text, rollout.problem.answer, region):
            return rollout
        # Nothing is paid for length either, or a guess could make up the difference.
        terms = Terms(_PART_CREDIT * rollout.terms.correct, rollout.terms.format, 0.0)
    else:
        terms = Terms(_PART_CREDIT * rollout.is_right_once_closed, 0.0, 0.0)
    change = objective.reward(terms, mix) - objective.reward(rollout.terms, mix)
    return replace(rollout, terms=terms, reward=rollout.reward + change)


def with_users_terms(rollout: Rollout, rewards: Rewards, strict: bool) -> Rollout:
    """Alone they are never withheld, as nothing would then be more than a negative reward."""
    if rewards.are_whole:
        return replace(rollout, reward=rewards.total(rollout.scored), is_users=True)
    if not rewards or (strict and not rollout.grade.valid):
        return rollout
    return replace(rollout, reward=rollout.reward + rewards.total(rollout.scored))


def advantages_of(rollouts: Sequence[Rollout], settings: Baseline, average: float) -> list[float]:
    rewards = [rollout.reward for rollout in rollouts]
    advantages = objective.advantages(rewards, settings.kind, average)
    choices = rollouts[0].problem.choices
    # A label needs company in its batch to be compared with.
    few_labels = 0 < 2 * len(choices) <= len(rollouts) and all(r.problem.choices == choices for r in rollouts)
    if not (settings.by_label and few_labels):
        return advantages
    labels = [label_of(r.grade.extracted or "", choices) if r.grade.valid else None for r in rollouts]
    corrections = objective.label_corrections(rewards, labels, [r.problem.answer for r in rollouts], settings.balance)
    return [advantage + correction for advantage, correction in zip(advantages, corrections, strict=True)]
