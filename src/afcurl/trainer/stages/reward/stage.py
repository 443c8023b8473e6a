"""From a step's problems to weighted samples: sample, grade, guide, reward."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from random import Random

from afcurl.core.config import Config
from afcurl.core.distributed import ALONE, Group
from afcurl.core.types import Batch, Problem, Sample, derive_seed
from afcurl.grading.rewards import Rewards
from afcurl.problems.order import batch_at
from afcurl.rollout.local import LocalSampler
from afcurl.rollout.sampler import graded
from afcurl.trainer import objective
from afcurl.trainer.stages.reward.advantages import (
    advantages_of,
    at_budget,
    mix_at,
    phase_at,
    rewarded,
    with_users_terms,
)
from afcurl.trainer.stages.reward.rollouts import Rollout, metrics_of, of_every_process
from afcurl.trainer.stages.reward.watch import Watch
from afcurl.trainer.stages.stage import Collected, Stage


class RewardStage(Stage):
    """The curriculum and the guided finish count from the stage's own first step."""

    name = "reward"

    def __init__(
        self,
        steps: range,
        sampler: LocalSampler,
        problems: Sequence[Problem],
        config: Config,
        group: Group = ALONE,
        rewards: Rewards | None = None,
    ) -> None:
        self.steps, self.first_state = steps, {"baseline": config.baseline.start}
        self._sampler, self._problems, self._config, self._group = sampler, problems, config, group
        self._rewards = rewards or Rewards(config.reward)
        self._watch = Watch(config.samples_in_step, is_taught=steps.start > 1)

    def problems_at(self, step: int) -> Sequence[Problem]:
        """Each as often as it is sampled."""
        batch = batch_at(step, self._problems, self._config.batch_size, self._config.seed)
        return [problem for problem in batch for _ in range(self._config.reward.samples)]

    def collect(self, step: int, problems: Sequence[Problem], state: Mapping[str, float]) -> Collected:
        config, rollouts = self._config, self.rollouts(step, problems)
        if self._group.leads:
            self._watch.see(step, rollouts, mix_at(self._own(step), config.curriculum))
        rewards = [rollout.reward for rollout in rollouts]
        if config.reward.samples > 1:
            advantages = objective.group_advantages(rewards, config.reward.samples, config.reward.standardise)
        else:
            advantages = advantages_of(rollouts, config.baseline, state["baseline"])
        pairs = list(zip(rollouts, advantages, strict=True))
        samples = [self.as_sample(*pair) for pair in self._group.own(pairs)]
        baseline = objective.moved_average(state["baseline"], rewards, config.baseline.rate)
        return Collected(
            Batch(samples, config.sampling.temperature, len(pairs), config.reward.kl),
            config.optimizer.lr,
            {"phase": phase_at(self._own(step), config.curriculum), **metrics_of(rollouts)},
            [rollout.record(step, advantage) for rollout, advantage in pairs],
            {"baseline": baseline},
        )

    def rollouts(self, step: int, problems: Sequence[Problem]) -> list[Rollout]:
        """The whole job's. This process samples its own share, from the random streams that one alone would use."""
        config, share = self._config, self._group.own(problems)
        seeds = self._group.own([derive_seed(config.seed, step, one.asked, n) for n, one in enumerate(problems)])
        is_guided = self._own(step) <= config.guide.steps and not config.reward.is_users
        has_budget = config.budget.tokens > 0 and not config.reward.is_users
        with self._sampler.keeping() if is_guided or has_budget else nullcontext():
            sampled = {
                n: Rollout(share[n], own, grade, own, grade) for n, own, grade in graded(self._sampler, share, seeds)
            }
            rollouts = [sampled[index] for index in range(len(share))]
            if is_guided:
                rollouts = self._guided(rollouts, seeds)
            if has_budget:
                rollouts = self._closed(rollouts)
        mix, cap = mix_at(self._own(step), config.curriculum), config.sampling.max_new_tokens
        scored = [replace(one, scored=self._rewards.terms(one.problem, one.completion.text)) for one in rollouts]
        everyone, strict = of_every_process(scored, problems, self._group), config.reward.strict
        everyone = [rewarded(one, mix, cap, strict) for one in everyone]
        if has_budget:
            region = self._sampler.judge.region
            everyone = [at_budget(one, mix, region, config.teach.shows_solutions) for one in everyone]
        return [with_users_terms(one, self._rewards, strict) for one in everyone]

    def as_sample(self, rollout: Rollout, advantage: float) -> Sample:
        completion, focus, offset = rollout.completion, self._config.focus, rollout.grade.answer_start
        start = None if offset is None else self._sampler.model.chat.token_at(completion.tokens, offset)
        answer, reasoning = (focus.answer, focus.reasoning) if focus.enabled else (1.0, 1.0)
        weights = objective.token_weights(len(completion.tokens), start, answer, reasoning)
        return Sample(completion.prompt, completion.tokens, weights, advantage, completion.logprobs)

    def _own(self, step: int) -> int:
        return step - self.steps.start + 1

    def _closed(self, rollouts: Sequence[Rollout]) -> list[Rollout]:
        """Grade a cut-off completion by the answer that it would give. Only its own tokens are trained on."""
        closed = [replace(one, is_right_once_closed=one.grade.correct) for one in rollouts]
        cut = [n for n, one in enumerate(rollouts) if not one.completion.finished and not one.grade.boxed]
        for place, answer in self._sampler.force([(rollouts[n].problem, rollouts[n].completion) for n in cut]):
            rollout = rollouts[cut[place]]
            is_right = self._sampler.judge.is_right(rollout.problem, answer, rollout.completion.text)
            closed[cut[place]] = replace(rollout, is_right_once_closed=is_right)
        return closed

    def _guided(self, rollouts: Sequence[Rollout], seeds: Sequence[int]) -> list[Rollout]:
        cases = {
            index: (rollout.problem, rollout.own, derive_seed(seed, "answer"))
            for index, (rollout, seed) in enumerate(zip(rollouts, seeds, strict=True))
            if not rollout.grade.valid and Random(derive_seed(seed, "guide")).random() < self._config.guide.share
        }
        guided = list(rollouts)
        for index, completion in zip(cases, self._sampler.finisher.guided(list(cases.values())), strict=True):
            if completion is not None:
                grade = self._sampler.judge.grade(guided[index].problem, completion)
                guided[index] = replace(guided[index], completion=completion, grade=grade)
        return guided
