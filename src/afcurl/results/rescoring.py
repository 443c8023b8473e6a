"""A resumed run's saved validations, scored again by the user's functions as they are now."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from afcurl.core.attempts import Attempt
from afcurl.core.types import Problem
from afcurl.grading.judge import Judge
from afcurl.grading.rewards import Rewards
from afcurl.results.scores import summarise
from afcurl.results.validation import validations_of
from afcurl.runs.folder import RunFolder

log = logging.getLogger(__name__)


def score_again(run: RunFolder, dev: Sequence[Problem], judge: Judge, rewards: Rewards) -> None:
    """Scores from before a function was mended must not decide which step is shipped."""

    def rescored(attempt: Attempt, problem: Problem) -> Attempt:
        if judge.runs_user_code:
            answers = (attempt.extracted, attempt.lenient_answer, attempt.forced_answer)
            correct, lenient, forced = (judge.is_right(problem, answer, attempt.completion) for answer in answers)
            attempt = replace(attempt, correct=correct)
            if any(answers):
                attempt = replace(attempt, lenient=correct or lenient, forced=correct or forced)
        return rewards.scored(attempt, problem) if rewards else attempt

    if not (rewards or judge.runs_user_code):
        return
    before, after = validations_of(run), []
    for validation in before:
        attempts = [rescored(*pair) for pair in zip(validation.attempts, dev, strict=True)]
        scores = summarise(attempts, 1, validation.scores.max_new_tokens, validation.scores.kind)
        after.append(
            validation if attempts == validation.attempts else replace(validation, attempts=attempts, scores=scores)
        )
    if after != before:
        log.info("Your functions now score the saved validations otherwise, so those are scored again.")
        run.logs.replace("validation", (validation.record() for validation in after))
