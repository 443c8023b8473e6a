"""Two models on the problems that they share."""

import json
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from afcurl.core.attempts import Attempt, ByProblem, problem_of
from afcurl.core.config.loading import flatten
from afcurl.core.stats import Estimate
from afcurl.core.types import Table
from afcurl.results.scores import Scores
from afcurl.runs.folder import RunFolder
from afcurl.runs.settings import without_folders
from afcurl.tasks.kind import Kind, MainScore

Keyed = Sequence[tuple[Hashable, Sequence[Attempt]]]

_OF_THE_MACHINE = ("runtime.", "log.", "save_", "keep_checkpoints")


@dataclass(frozen=True)
class Changed:
    """A problem on which the two score differently. Stored as JSON under these names."""

    question: str
    gold: str
    first: str
    second: str
    is_gain: bool


@dataclass(frozen=True)
class Pairing:
    """Stored as JSON under these names, which docs/reference.md explains."""

    first: str
    second: str
    problems: int
    first_score: MainScore
    second_score: MainScore
    difference: Estimate
    changed: Sequence[Changed]
    settings: Mapping[str, tuple[str, str]]

    @property
    def lines(self) -> list[str]:
        first, second, score = self.first, self.second, self.second_score
        if self.difference.low > 0:
            headline = f"{second} is better than {first}."
        elif self.difference.high < 0:
            headline = f"{second} is worse than {first}."
        else:
            headline = f"{second} and {first} cannot be told apart."
        gains = sum(problem.is_gain for problem in self.changed)
        lines = [
            headline,
            f"On the {self.problems:,} problems that they share, {score.name} is {score.shown(score.value)} for "
            f"{second} and {score.shown(self.first_score.value)} for {first}: {score.shown_change(self.difference)}.",
            f"{second} does better on {gains:,} of them, and worse on {len(self.changed) - gains:,}.",
        ]
        if self.settings.keys() == {"seed"}:
            lines.append("They differ only in their seed, so this shows how much chance moves a run.")
        return lines

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"difference": self.difference._asdict()}


def shared(first: ByProblem, second: ByProblem) -> tuple[ByProblem, ByProblem]:
    """Return the attempts of each at the problems that both have, in the same order. A repeated row counts again."""
    return matched(*([(problem_of(attempts), attempts) for attempts in side] for side in (first, second)))


def matched(first: Keyed, second: Keyed) -> tuple[ByProblem, ByProblem]:
    """Return the attempts of each under the keys that both have, in the same order."""
    waiting: dict[Hashable, deque[Sequence[Attempt]]] = defaultdict(deque)
    for key, attempts in first:
        waiting[key].append(attempts)
    of_first, of_second = [], []
    for key, attempts in second:
        if partners := waiting[key]:
            of_first.append(partners.popleft())
            of_second.append(attempts)
    return of_first, of_second


def common_kind(first: Scores, second: Scores, differ_in_weights: bool = False) -> Kind | None:
    """Return the kind by whose main score both can be judged. Different kinds, or rewards, share only accuracy."""
    old_terms, new_terms = (set(scores.on_rewards.terms if scores.on_rewards else ()) for scores in (first, second))
    is_same_score = first.score.guess is not None or (old_terms == new_terms and not differ_in_weights)
    if first.kind.name == second.kind.name and is_same_score:
        return first.kind
    return Kind() if first.has_golds else None


def paired(
    names: tuple[str, str], first: ByProblem, second: ByProblem, kind: Kind, settings: Mapping[str, tuple[str, str]]
) -> Pairing:
    """Compare attempts at the same problems."""
    before, after = kind.credits(first), kind.credits(second)
    changed = [
        Changed(old[0].prompt, old[0].answer, _said(old[0]), _said(new[0]), new_credit > old_credit)
        for old, new, old_credit, new_credit in zip(first, second, before, after, strict=True)
        if old_credit != new_credit
    ]
    difference = kind.change(after, before, second)
    return Pairing(*names, len(first), kind.main_score(first), kind.main_score(second), difference, changed, settings)


def differing_settings(first: RunFolder, second: RunFolder) -> dict[str, tuple[str, str]]:
    """Return the two values of each, as they are typed."""
    old, new = (flatten(without_folders(run.config()).model_dump()) for run in (first, second))
    keys = [key for key in old | new if old.get(key) != new.get(key) and not key.startswith(_OF_THE_MACHINE)]
    settings = {key: (_typed(old.get(key)), _typed(new.get(key))) for key in keys}
    old_rows, new_rows = _rows(first), _rows(second)
    if old_rows and new_rows and old_rows != new_rows:  # A file may have changed under the same name.
        settings["training rows that only this run has"] = (
            f"{len(old_rows - new_rows):,}",
            f"{len(new_rows - old_rows):,}",
        )
    return settings


def settings_table(names: tuple[str, str], settings: Mapping[str, tuple[str, str]]) -> Table:
    return Table("The settings that differ", ["Setting", *names], [[key, *values] for key, values in settings.items()])


def _rows(run: RunFolder) -> set[tuple[str, str]]:
    return {(problem.asked, problem.answer) for name in ("training", "dev") for problem in run.rows(name)}


def _said(attempt: Attempt) -> str:
    return attempt.completion if attempt.extracted is None else attempt.extracted


def _typed(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
