"""Measuring the untrained model within a budget, in several ways. The run is then asked in the best of them."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING

from afcurl.core.attempts import Attempt
from afcurl.core.config import Config, with_defaults
from afcurl.core.shape import shape_of
from afcurl.core.types import Problem
from afcurl.results.survey import Finding, Survey, Way, surveyed_attempts
from afcurl.results.validation import base_digest
from afcurl.rollout.attempts import Assignment, attempt
from afcurl.runs.teacher_log import writing
from afcurl.tasks.kind import Kind
from afcurl.tasks.splits import Splits
from afcurl.tasks.task import judge_for
from afcurl.trainer.workplace import Workplace

if TYPE_CHECKING:
    from afcurl.rollout.model import LoadedModel

log = logging.getLogger(__name__)

_BARE_PROMPT = "Give only the final answer, in the format {marker}."
TERSE_PROMPTS = {
    "for one sentence": (
        "You are a helpful assistant that gives concise answers. "
        "Show the calculation in a single sentence and put the result in {marker}."
    ),
    "for the calculations alone": (
        "Write only the calculations, one short line a step. Then give the final answer in the format {marker}."
    ),
    "for the answer alone": _BARE_PROMPT,
}
_THINKING = "enable_thinking"
# Every way gets the first problems, and only the best ones get the rest.
_FIRST_ROUND, _FINALISTS = 64, 2
_UNLIMITED_PROBLEMS = 32  # A thinking model spends as much on these as on all the other ways together.


def surveyed(config: Config, kind: Kind, splits: Splits, fixed: Collection[str], workplace: Workplace) -> Config:
    """Return the settings with the control's prompt, so that the run's base is its control."""
    problems = _problems_of(config, splits)
    unlimited = Way("as usual, with room", config.prompt.system, config.prompt.template_args, config.budget.room)
    with workplace.before_beginning():
        untrained = _Untrained(unlimited.applied_to(config), kind, problems, workplace)
        findings = [Finding.of(way, untrained.attempts(way, _FIRST_ROUND)) for way in ways_to_ask(config, fixed)]
        findings.sort(key=_merit, reverse=True)
        finalists = [Finding.of(one.way, untrained.attempts(one.way, len(problems))) for one in findings[:_FINALISTS]]
        finalists.sort(key=_merit, reverse=True)
        with_room = untrained.attempts(unlimited, _UNLIMITED_PROBLEMS)
        survey = Survey([*finalists, *findings[_FINALISTS:]], Finding.of(unlimited, with_room))
        if workplace.group.leads:
            with writing(workplace.run.survey):
                survey.save(workplace.run)
            _announce(survey, fixed)
    room = max(config.teacher.max_new_tokens, 2 * config.budget.tokens, _most_need(with_room))
    defaults = {"teacher.max_new_tokens": room} if config.teaches_itself else {}
    return with_defaults(survey.control.way.applied_to(config), defaults, fixed)


def terse_length(
    config: Config, kind: Kind, splits: Splits, fixed: Collection[str], workplace: Workplace
) -> int | None:
    """Return the tokens that most replies need in the best way that asks for short working, or None if few end."""
    ways = ways_to_ask(config, fixed)
    if "prompt.system" in fixed:
        ways = ways[-1:]  # It has thinking off, where that is possible.
    else:
        ways = [way for way in ways if way.system in TERSE_PROMPTS.values() and way.system != _BARE_PROMPT]
    with workplace.before_beginning():
        untrained = _Untrained(config, kind, _problems_of(config, splits), workplace)
        tried = [(way, untrained.attempts(way, _FIRST_ROUND)) for way in ways]
    _, attempts = max(tried, key=lambda pair: _merit(Finding.of(*pair)))
    return _most_need(attempts) if 2 * sum(attempt.finished for attempt in attempts) > len(attempts) else None


def ways_to_ask(config: Config, fixed: Collection[str]) -> list[Way]:
    """What the user has set is never varied, as the run must be asked as they said."""
    from afcurl.rollout.opening import open_chat

    budget, arguments = config.sampling.max_new_tokens, config.prompt.template_args
    ways = [Way("as usual", config.prompt.system, arguments, budget)]
    chat = open_chat(config.for_model)
    without_thinking = {_THINKING: False, **arguments}
    if chat.asking_with(chat.system, without_thinking).prompt("?") != chat.prompt("?"):
        arguments = without_thinking
        ways.append(Way("with thinking off", config.prompt.system, arguments, budget))
    if "prompt.system" not in fixed:
        suffix = ", with thinking off" if len(ways) > 1 else ""
        ways += [Way(name + suffix, system, arguments, budget) for name, system in TERSE_PROMPTS.items()]
    return ways


def _problems_of(config: Config, splits: Splits) -> Sequence[Problem]:
    return splits.dev or splits.train[: config.validation.problems]


def _merit(finding: Finding) -> tuple[float, float, float]:
    return finding.forgiven_accuracy, finding.accuracy, -finding.mean_tokens


def _most_need(attempts: Sequence[Attempt]) -> int:
    """Return the tokens in which nine of ten finished replies fit."""
    lengths = sorted(attempt.tokens for attempt in attempts if attempt.finished)
    return lengths[len(lengths) * 9 // 10] if lengths else 0


def _announce(survey: Survey, fixed: Collection[str]) -> None:
    control = survey.control
    log.info(
        "Control: in %d tokens, the untrained model does best when asked %s. It gets %.1f%% with its format forgiven.",
        control.way.max_new_tokens,
        control.way.name,
        100 * control.forgiven_accuracy,
    )
    if "prompt.system" in fixed:
        log.info("prompt.system is already set, so no terser prompt was tried. One might make a stronger control.")


class _Untrained:
    """The model that a run starts from. It is loaded only if some of its attempts are not saved yet."""

    def __init__(self, config: Config, kind: Kind, problems: Sequence[Problem], workplace: Workplace) -> None:
        self._config, self._kind, self._problems, self._workplace = config, kind, problems, workplace
        self._adapter = workplace.initial_adapter(config)

    def attempts(self, way: Way, count: int) -> list[Attempt]:
        """Return its attempts at the first problems. Every process gets them all."""
        run, progress, group = self._workplace
        config, problems = way.applied_to(self._config).in_use(), self._problems[:count]
        digest = base_digest(config, self._problems, self._kind)
        store = surveyed_attempts(run, digest, self._adapter) if group.leads else None
        saved = group.from_leader(store and [(number, asdict(one)) for number, one in store.attempts.items()])
        attempts = {number: Attempt(**fields) for number, fields in saved if number < len(problems)}
        if store:
            with writing(run.survey.parent):
                run.survey.parent.mkdir(exist_ok=True)
                store.save()
        if len(attempts) < len(problems):
            from afcurl.rollout.local import LocalSampler

            judge = judge_for(self._kind, config.for_judge)
            chat = self._model.chat.asking_with(judge.system, way.template_args)
            label = f"Asking {len(problems)} problems {way.name}"
            work = Assignment(label, problems, config.seed, done=[*attempts])
            for number, made in attempt(LocalSampler(self._model, judge, config.sampling, chat), work, progress, group):
                attempts[number] = made
                if store:
                    with writing(run.survey.parent):
                        store.add(number, made)
        return [attempts[number] for number in range(len(problems))]

    @cached_property
    def _model(self) -> "LoadedModel":
        from afcurl.rollout.opening import open_chat, open_model

        settings = self._config.for_model
        chat = open_chat(settings, shape_of(self._adapter))
        longest = chat.longest_prompt(self._problems) + max(len(chat.encode(x)) for x in TERSE_PROMPTS.values())
        return open_model(settings, chat, sequences=len(self._problems), prompt_tokens=longest, adapter=self._adapter)
