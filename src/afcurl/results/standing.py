"""The measurements that a run's verdict rests on. The terminal, the page, the card and Python all choose them here."""

from collections.abc import Sequence
from dataclasses import replace

from afcurl.results.history import filed
from afcurl.results.judging import circumstances_of, judged
from afcurl.results.result import Measurement, Result
from afcurl.results.validation import validations_of
from afcurl.results.verdict import Verdict
from afcurl.runs.choosing import has_learned_dev, shipped_step
from afcurl.runs.folder import RunFolder

_ENOUGH_FOR_A_TIE = 100  # problems


def on_tests(run: RunFolder) -> list[Result]:
    circumstances = circumstances_of(run)
    return [judged(result, circumstances) for result in filed(run)]


def on_dev(run: RunFolder, step: int | None = None) -> Measurement | None:
    """Return the validation of `step`, or else of the shipped step, against the first."""
    validations = {validation.step: validation for validation in validations_of(run)}
    if len(validations) < 2 or 0 not in validations:
        return None
    if step is None:
        shipped = shipped_step(run)
        step = shipped if shipped is not None and shipped in validations else max(validations)
    elif has_learned_dev(run):
        step = min(step, max(validations))
    if step not in validations:
        return None
    measured = validations[step].since(validations[0], run)
    return replace(measured, result=judged(measured.result, circumstances_of(run), is_dev=True))


def leading(tests: Sequence[Result], dev: Measurement | None, step: int | None) -> list[Result]:
    """Return the results of one step whose verdicts are shown. It is `step`, if that was tested.

    The dev problems count only while no test has the run's own settings.
    """
    as_shipped = [result for result in tests if not result.departures]
    candidates = as_shipped or tests
    if candidates and all(result.step != step for result in candidates):
        step = candidates[-1].step
    chosen = [result for result in candidates if result.step == step]
    chosen.sort(key=lambda result: (_urgency(result), -result.scores.problems))
    return [*chosen, dev.result] if dev and not as_shipped else chosen


def _urgency(result: Result) -> int:
    """Rank a real setback first, so that no win hides it. A test that shows nothing comes after the wins."""
    outcome = result.verdict.outcome if result.verdict else "open"
    if outcome == "loses" or (outcome == "ties" and result.scores.problems >= _ENOUGH_FOR_A_TIE):
        return 0
    return 1 if outcome == "wins" else 2


def verdicts_of(run: RunFolder) -> list[Verdict]:
    results = leading(on_tests(run), on_dev(run), shipped_step(run))
    return [result.verdict for result in results if result.verdict]
