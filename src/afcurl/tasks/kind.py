"""What every kind of task provides. The defaults are those of a task that is judged by accuracy."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from random import Random
from statistics import fmean
from typing import Any, ClassVar, Literal, NamedTuple, Self

from afcurl.core.attempts import Attempt, ByProblem, golds_of
from afcurl.core.config.schema import Grading
from afcurl.core.errors import BadRow
from afcurl.core.stats import Estimate, paired_difference, wilson_interval
from afcurl.core.types import Problem, Table
from afcurl.grading.grader import Grader
from afcurl.grading.labels import fold
from afcurl.grading.maths.grader import MathGrader
from afcurl.problems.fields import without_gap
from afcurl.problems.layouts import Example

Reading = Literal["correct", "lenient", "forced"]
Variation = Callable[[Problem, Random], Problem]

MOST_HELD_OUT = 0.2
DECIDING = "Give your decision in the format {marker}."
COMPARISON_DETAILS = ("balanced", "reward_change")  # fields of every comparison, which only some kinds fill
_LOOKED_AT = 2000


@dataclass(frozen=True)
class Golds:
    """The answers of a data set, from which its kind is worked out."""

    examples: Sequence[Example]
    counts: Counter[str]  # of each gold as text, without the missing ones
    column: str
    is_declared: bool  # The column is a table's target, or is named as labels are.
    grading: Grading
    names: Sequence[str] = ()  # the user's words for the labels 0, 1, 2 and so on
    are_measured: bool = False  # They are a test set's, so a model must be told nothing of their values.

    def sample(self) -> list[Example]:
        answered = [example for example in self.examples if without_gap(example.problem.answer)]
        return answered[:: len(answered) // _LOOKED_AT + 1]


class Teaching(NamedTuple):
    """How a kind's golds are taught. The trainer turns examples into steps."""

    examples: int
    rate: float
    validate_every: int  # in examples
    settings: Mapping[str, Any]
    learns_dev: bool = False  # The rows are so few that the last steps teach the dev rows too.


class Reply(NamedTuple):
    """What a model is taught to write for a gold."""

    text: str
    is_marked: bool = True


class Marks(NamedTuple):
    """What stands around an answer, each as an expression in Lark."""

    lead: str  # before any reply, such as the end of a thought that the template has opened
    opening: str
    closing: str


@dataclass(frozen=True)
class MainScore:
    """The one score that picks the step, stops the run and gives the verdict. Stored as JSON under these names."""

    name: str
    value: float
    low: float
    high: float
    guess: float | None  # of one answer to everything; None for a score without a floor or a top

    @property
    def key(self) -> str:
        """The field of a result that also holds the value."""
        return self.name.lower().replace(" ", "_")

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]

    def shown(self, value: float) -> str:
        return f"{value:.3f}" if self.guess is None else f"{value:.1%}"

    @property
    def with_interval(self) -> str:
        return f"{self.shown(self.value)} (95% interval {self.shown(self.low)} to {self.shown(self.high)})"

    def shown_change(self, change: Estimate) -> str:
        if self.guess is None:
            return f"{change.value:+.3f} (95% interval {change.low:+.3f} to {change.high:+.3f})"
        return f"{100 * change.value:+.1f} points (95% interval {100 * change.low:+.1f} to {100 * change.high:+.1f})"


@dataclass(frozen=True)
class Kind:
    """A kind's fields are what it has learned from the training golds. They are stored in task.json."""

    name: ClassVar[str]
    description: ClassVar[str]
    score_name: ClassVar[str] = "accuracy"
    detail_names: ClassVar[tuple[str, ...]] = ()  # the fields that `details` adds to a result
    needs_marker: ClassVar[bool] = True
    writes_working: ClassVar[bool] = True  # before its answer, so the paper's measures of format and length apply

    @classmethod
    def fit(cls, golds: Golds) -> Self | None:
        """Return this kind, fitted to the golds, or None if they are of another."""
        return None

    def extended(self, golds: Golds, own: "Kind | None") -> Self | None:
        """Return this kind as it also covers later golds, or None if it cannot.

        `own` is the kind that they have by themselves. It is None for a test set, which must be of the run's kind.
        """
        return self if own is None or type(own) is type(self) else None

    def knowing(self, problems: Sequence[Problem]) -> Self:
        """Return the kind as it is for these training problems, among which are those of an earlier run."""
        return self

    def read(self, example: Example) -> Problem:
        """Return the problem with its gold as it is taught and graded, or raise BadRow."""
        if not (answer := example.problem.answer):
            raise BadRow("its gold is empty")
        if not without_gap(answer) and not example.problem.choices:
            raise BadRow(f"its gold is {answer!r}, which marks a missing value (grader.choices can make it a label)")
        return example.problem

    def record(self) -> dict[str, Any]:
        fields = {name: list(x) if isinstance(x, tuple) else x for name, x in asdict(self).items()}
        return {"name": self.name, **fields}

    @property
    def of_golds(self) -> "Kind":
        """The kind by which golds are graded and reported. It differs only under the user's reward."""
        return self

    # Asking and grading.

    @property
    def choices(self) -> tuple[str, ...]:
        """The only answers that are allowed, if there is such a list."""
        return ()

    @property
    def identity(self) -> str:
        """It differs between kinds under which a model would be asked or graded otherwise."""
        return self.name

    def grader(self) -> Grader:
        return MathGrader()

    def tools(self, problem: Problem) -> str:
        """Return the tools that a server is sent with the problem."""
        return problem.tools

    def told(self, problem: Problem) -> Problem:
        """Return the problem with what an untrained model must be told to have a chance."""
        return problem

    def grammar(self, problem: Problem, marks: Marks) -> str:
        """Return the replies that are allowed, in llguidance's Lark. Empty allows any."""
        return ""

    def declined(self, answer: str) -> bool:
        """Return whether the answer says that there is nothing to act on."""
        return False

    def topic(self, answer: str) -> str | None:
        """Return what the questions with this answer have in common, if their words can show it."""
        return None

    def prompt_defaults(self, system: str) -> dict[str, Any]:
        """Return the settings by which any model is asked, given the recipe's system prompt."""
        return {}

    def prediction(self, answer: str) -> Any:
        """Return the cell that `predict` writes for an answer."""
        return answer

    def counted_as(self, prediction: Any) -> Sequence[str]:
        """Return the names under which a summary counts that cell. There are none where any answer may come."""
        return ()

    @property
    def has_own_systems(self) -> bool:
        """Each row brings a system prompt, which a server must pass on."""
        return False

    def files(self, tools: str) -> Mapping[str, str]:
        """Return the files that an export carries for a server, by name. `tools` are those that every row had."""
        return {}

    def in_words(self) -> str:
        """Say what the answers are, for a person and for the model card."""
        return self.description

    # Training.

    def teaching(self, rows: int) -> Teaching | None:
        """Return how the golds are taught, or None if only working is worth teaching."""
        return None

    @property
    def suits_label_tokens(self) -> bool:
        """Its answers are a fixed list, and their spelling tells a model little."""
        return False

    def reply(self, problem: Problem) -> Reply:
        return Reply(problem.answer)

    def variation(self, problems: Sequence[Problem]) -> Variation | None:
        """Return a function that makes a new example from one of these problems."""
        return None

    def prefers_solutions(self, share: float) -> bool:
        """Return whether worked solutions are taught when this share of the rows has one."""
        return share > 0

    def hold_out(self, shuffled: Sequence[Problem], wanted: int, most: float = MOST_HELD_OUT) -> list[Problem]:
        return list(shuffled[: min(wanted, int(len(shuffled) * most))])

    def can_validate_on(self, later: Sequence[Problem], earlier: Sequence[Problem]) -> bool:
        """Return whether the end of a log can serve as the dev set of its start."""
        return True

    def unteachable(self, kept: Sequence[Problem], everything: Sequence[Problem]) -> str:
        """Name the answers that a model could never learn to give if only `kept` were trained on."""
        return ""

    def balanced_groups(self, problems: Sequence[Problem]) -> list[list[Problem]]:
        """Return the groups that take turns in teaching. With none, rows come in the data's own proportions."""
        return []

    def trained_on(self, problems: Sequence[Problem]) -> Self:
        """Return the kind as it is stored, where the training rows are not simply those that it was fitted to."""
        return self

    def prior(self) -> Mapping[str, float]:
        """Return how much commoner each answer is in the data than in balanced teaching, up to a factor."""
        return {}

    # Scoring.

    def credit(self, attempt: Attempt, reading: Reading) -> float:
        return float(getattr(attempt, reading))

    def answer_credit(self, answer: str, gold: str) -> float:
        """Score the answer of a baseline, which is spelled as the golds are."""
        return float(answer == gold)

    def weights(self, golds: Sequence[str]) -> Sequence[float]:
        return [1.0] * len(golds)

    def credits(self, problems: ByProblem, reading: Reading = "correct") -> list[float]:
        return [fmean(self.credit(attempt, reading) for attempt in attempts) for attempts in problems]

    def main_score(self, problems: ByProblem) -> MainScore:
        golds, value = golds_of(problems), fmean(self.credits(problems))
        commonest = Counter(golds).most_common(1)[0][0]
        guess = fmean(self.answer_credit(commonest, gold) for gold in golds)
        return MainScore(self.score_name, value, *wilson_interval(value, len(golds)), guess)

    def change(self, after: Sequence[float], before: Sequence[float], problems: ByProblem) -> Estimate:
        """Compare two models' credits on the same problems."""
        return paired_difference(after, before, min(map(len, problems)), self.weights(golds_of(problems)))

    def only_answer(self, problems: ByProblem) -> str | None:
        """Return the one answer that a model gives to everything, although the golds differ."""
        answers = [one.extracted for attempts in problems for one in attempts if one.extracted is not None]
        if len(answers) < max(2, sum(map(len, problems)) / 2) or len(set(golds_of(problems))) < 2:
            return None
        return answers[0] if len(set(map(self.canonical, set(answers)))) == 1 else None

    def canonical(self, answer: str) -> object:
        return fold(answer)

    def is_related(self, train: Sequence[Problem], asked: Sequence[Problem]) -> bool:
        """Return whether a model that is fitted on `train` could get any of `asked` right."""
        known = {self.topic(problem.answer) or problem.answer for problem in train}
        return any((self.topic(problem.answer) or problem.answer) in known for problem in asked)

    def baselines(self, train: Sequence[Problem], asked: Sequence[Problem]) -> Mapping[str, Sequence[str]]:
        """Return the answers of cheaper models that are fitted on the same rows, by their names."""
        return {}

    def details(self, problems: ByProblem) -> dict[str, Any]:
        return {}

    def comparison_details(self, change: "MainChange") -> dict[str, Any]:
        return {}

    def tables(self, details: Mapping[str, Any], subject: str) -> list[Table]:
        return []

    def left_untested(self, details: Mapping[str, Any]) -> str:
        """Say what the problems lack, if they lack most of the task."""
        return ""

    def improvement(self, details: Mapping[str, Any]) -> str:
        """Say what a user could do for a higher score."""
        return "add rows with worked solutions, or choose a larger --model"


ANY_KIND = Kind()


@dataclass(frozen=True)
class MainChange:
    """The main score of a run beside that of its base. Stored as JSON under these names."""

    trained: MainScore
    base: float
    difference: Estimate
    control: float | None = None  # the base's score when its format is forgiven
    gain: Estimate | None = None  # over that control

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"difference": self.difference._asdict(), "gain": self.gain and self.gain._asdict()}
