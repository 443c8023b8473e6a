"""A task is a reader and a kind, fitted once to the training data and stored with the run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from pydantic import TypeAdapter

from afcurl.core.config.schema import JudgeSettings
from afcurl.grading.judge import Judge
from afcurl.problems.reader import Reader
from afcurl.tasks.calls.kind import Calls
from afcurl.tasks.json_values import JsonValues
from afcurl.tasks.kind import Golds, Kind
from afcurl.tasks.label_set import LabelSet
from afcurl.tasks.labels import Labels
from afcurl.tasks.maths import Maths
from afcurl.tasks.options import Options
from afcurl.tasks.reward import NoGolds, UserReward
from afcurl.tasks.text import Text

# The first that fits the golds is taken.
KINDS: tuple[type[Kind], ...] = (Calls, JsonValues, LabelSet, Labels, Options, Text, Maths, NoGolds, UserReward)


@dataclass(frozen=True)
class Task:
    reader: Reader
    kind: Kind

    def without_kind(self) -> "Task":
        """Return a task that works out the kind of any golds that it meets."""
        return Task(self.reader, NoGolds())

    def record(self) -> dict[str, Any]:
        return {"reader": asdict(self.reader), "kind": self.kind.record()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(TypeAdapter(Reader).validate_python(record["reader"]), kind_from_record(record["kind"]))


def fit_kind(golds: Golds) -> Kind:
    return next(fitted for kind in KINDS if (fitted := kind.fit(golds)))


def kind_from_record(record: Mapping[str, Any]) -> Kind:
    kind = {kind.name: kind for kind in KINDS}[record["name"]]
    if kind is UserReward:
        return UserReward(kind_from_record(record["golds"]))
    return TypeAdapter(kind).validate_python(record)


def judge_for(kind: Kind | None, settings: JudgeSettings) -> Judge:
    """Without a kind, answers are graded as maths, which also takes words and codes."""
    return Judge(settings, (kind or Maths()).grader())
