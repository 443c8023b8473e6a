"""Noticing that a run has stopped learning, and saying what is likely to help."""

import logging
from collections import deque
from collections.abc import Sequence

from afcurl.grading.labels import fold
from afcurl.trainer.objective import Terms
from afcurl.trainer.stages.reward.rollouts import Rollout

log = logging.getLogger(__name__)

_STEPS = 10
_COMPLETIONS = 24  # at batch 1, ten alike would often be chance


class Watch:
    """Each warning is given once, and again only after its cause has gone and come back."""

    def __init__(self, batch_size: int, is_taught: bool = False) -> None:
        self._is_taught = is_taught
        self._recent: deque[Sequence[Rollout]] = deque(maxlen=max(_STEPS, -(-_COMPLETIONS // batch_size)))
        self._standing: set[str] = set()

    def see(self, step: int, rollouts: Sequence[Rollout], mix: Terms) -> None:
        self._recent.append(rollouts)
        if len(self._recent) < (self._recent.maxlen or 0):
            return
        found = self._findings([rollout for batch in self._recent for rollout in batch], mix)
        for kind in found.keys() - self._standing:
            log.warning("Step %d: in the last %d steps, %s", step, len(self._recent), found[kind])
        self._standing = set(found)

    def _findings(self, rollouts: Sequence[Rollout], mix: Terms) -> dict[str, str]:
        if not any(rollout.completion.finished for rollout in rollouts):
            return {"cut": "every completion was cut off. Raise --max-new-tokens, or ask for a shorter answer."}
        if rollouts[0].is_users:
            return _of_users_reward(rollouts)
        if not any(rollout.terms.format for rollout in rollouts):
            return {
                "format": "no completion gave a valid marked answer, so that reward has not varied. Turn on the guided "
                "finish (guide.steps=20), and check that prompt.system asks for the marker."
            }
        answers = [rollout.grade.extracted for rollout in rollouts if rollout.grade.extracted]
        golds = {fold(rollout.problem.answer) for rollout in rollouts if rollout.grade.extracted}
        if len(answers) >= _COMPLETIONS and len(set(map(fold, answers))) == 1 < len(golds):
            return {
                "collapse": f"the answers have collapsed to one value, {answers[0]!r:.40}. Start again with a lower "
                "optimizer.lr, a higher sampling.temperature or more guide.steps."
            }
        if mix.correct and not any(rollout.terms.correct for rollout in rollouts):
            return {
                "correct": "no answer was right, so that reward has not varied. Check the gold answers with "
                "`afcurl data`, or use easier problems or a larger model."
            }
        if len({rollout.reward for rollout in rollouts}) == 1:
            solved = all(rollout.grade.correct for rollout in rollouts)
            if solved and self._is_taught:  # the run is to end soon, and has done its job
                return {}
            remedy = (
                "Every answer is right: stop here, or add harder problems."
                if solved
                else ("Shorten curriculum.phase1_steps, or raise sampling.temperature.")
            )
            return {"flat": f"the reward has not varied, so there is nothing to learn from. {remedy}"}
        return {}


def _of_users_reward(rollouts: Sequence[Rollout]) -> dict[str, str]:
    if len({fold(one.completion.text) for one in rollouts}) == 1 < len({one.problem.asked for one in rollouts}):
        return {
            "collapse": f"every completion was {rollouts[0].completion.text!r:.40}. Reward what depends on the "
            "question, or set reward.kl."
        }
    if len({rollout.reward for rollout in rollouts}) == 1:
        return {
            "flat": f"every reward was {rollouts[0].reward:g}, so there is nothing to learn from. If that is not the "
            "best, give a part of the reward for coming close."
        }
    return {}
