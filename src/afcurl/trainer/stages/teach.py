"""The stage that shows golds or worked solutions. With every weight and advantage 1, Eq. 7 is the cross-entropy."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from afcurl.core.config import Config
from afcurl.core.config.schema import Teach
from afcurl.core.distributed import ALONE, Group
from afcurl.core.types import Batch, Problem, Sample, Tokens, derive_seed
from afcurl.problems.order import balanced_batch_at, batch_at
from afcurl.rollout.finishes import Finisher
from afcurl.rollout.local import LocalSampler
from afcurl.tasks.kind import Kind
from afcurl.trainer.stages.stage import Collected, Stage

_LAST_SHARE_OF_RATE = 0.1
# Nothing is sampled, and a gold must never enter a reported rate.
_UNMEASURED = dict.fromkeys(("reward", "accuracy", "boxed_rate", "finished_rate", "entropy"))


def taught_tokens(finisher: Finisher, prompt: Tokens, problem: Problem, settings: Teach, kind: Kind) -> Tokens:
    """Return the reply that the model is shown for `problem`."""
    if not settings.shows_solutions:
        text, is_marked = kind.reply(problem)
        return finisher.taught(prompt, text) if is_marked else finisher.taught_in_words(prompt, text)
    if settings.thoughts:
        return finisher.taught_whole(prompt, problem.solution)
    return finisher.taught(prompt, problem.answer, problem.solution)


class TeachStage(Stage):
    name = "teach"

    def __init__(
        self,
        steps: range,
        sampler: LocalSampler,
        problems: Sequence[Problem],
        config: Config,
        kind: Kind,
        decay_steps: int,
        group: Group = ALONE,
        dev: Sequence[Problem] = (),
    ) -> None:
        self.steps, self.first_state = steps, {}
        self._sampler, self._problems, self._group, self._settings = sampler, problems, group, config.teach
        self._size, self._seed, self._rate = config.batch_size, config.seed, config.teach.lr or config.optimizer.lr
        self._decay_steps = decay_steps
        self._groups = kind.balanced_groups(problems) if config.teach.balanced and config.teach.shows_golds else []
        # The dev rows come twice, as they join late.
        self._kind, self._with_dev = kind, [*problems, *dev, *dev]
        self._variations = {
            has_dev: kind.variation([*problems, *dev] if has_dev else problems)
            for has_dev in {False, bool(config.teach.dev_after)}
            if config.teach.swap and config.teach.shows_golds
        }

    def problems_at(self, step: int) -> Sequence[Problem]:
        if self._has_dev(step):
            return batch_at(step - self._settings.dev_after, self._with_dev, self._size, self._seed)
        if self._groups:
            return balanced_batch_at(step, self._groups, self._size, self._seed)
        return batch_at(step, self._problems, self._size, self._seed)

    def collect(self, step: int, problems: Sequence[Problem], state: Mapping[str, float]) -> Collected:
        shown = [self._varied(problem, step, place) for place, problem in enumerate(problems)]
        samples = [self._sample(problem) for problem in shown]
        metrics = {"phase": 1, **_UNMEASURED, "guided": 0, "tokens": sum(len(sample.tokens) for sample in samples)}
        records = [self._record(step, *parts) for parts in zip(problems, shown, samples, strict=True)]
        return Collected(Batch(self._group.own(samples), 1.0, len(samples)), self._rate_at(step), metrics, records)

    def _has_dev(self, step: int) -> bool:
        return 0 < self._settings.dev_after < step

    def _varied(self, problem: Problem, step: int, place: int) -> Problem:
        if not (variation := self._variations.get(self._has_dev(step))):
            return problem
        varied = variation(problem, Random(derive_seed(self._seed, step, place, "swap")))
        length = len(self._sampler.model.chat.prompt(varied.prompt, varied.system, varied.tools))
        return varied if self._sampler.has_room(length) else problem

    def _rate_at(self, step: int) -> float:
        """It never depends on the run's `steps`, or more of them would not extend it exactly."""
        warmup, decay = self._settings.warmup_steps, self._decay_steps
        fallen = min(1.0, step / decay) if decay else 0.0
        return self._rate * min(1.0, step / max(1, warmup)) * (1 - (1 - _LAST_SHARE_OF_RATE) * fallen)

    def _sample(self, problem: Problem) -> Sample:
        prompt = self._sampler.prompt(problem)
        tokens = taught_tokens(self._sampler.finisher, prompt, problem, self._settings, self._kind)
        tokens = tokens[: self._sampler.model.room(len(prompt), len(tokens))]
        return Sample(prompt, tokens, (1.0,) * len(tokens), 1.0)

    def _record(self, step: int, row: Problem, problem: Problem, sample: Sample) -> dict[str, Any]:
        chat = self._sampler.model.chat
        return {
            "step": step,
            "prompt": problem.asked,
            **({"made_from": row.asked} if row.asked != problem.asked else {}),
            "answer": problem.answer,
            "completion": chat.decode(chat.without_stop(sample.tokens)),
            "taught": True,
            "guided": False,
            "tokens": len(sample.tokens),
            "extracted": problem.answer,
            **dict.fromkeys(("finished", "boxed", "correct", "valid"), True),
            "terms": {},
            "reward": None,
            "advantage": sample.advantage,
        }
