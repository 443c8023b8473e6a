"""A region and a grader together: from a completion to its grade."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from afcurl.core.config import schema
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion, Grade, Problem
from afcurl.grading.boxes import Span, last_listed
from afcurl.grading.grader import Grader
from afcurl.grading.graders import ChoiceGrader, named_grader
from afcurl.grading.maths.grader import MathGrader
from afcurl.grading.regions import make_region, marker_of
from afcurl.grading.structured import JsonSchema
from afcurl.grading.thoughts import split_thought

_MAX_PARTS = 100


class Judge:
    """A judge finds the answer in a completion and grades it. `grader` is the task's, unless the settings name one."""

    def __init__(self, settings: schema.JudgeSettings, grader: Grader) -> None:
        self.region = make_region(settings.region)
        self.system = system_prompt(settings.system, settings.region)
        self._functions = " or ".join(filter(None, [settings.grader.function, settings.region.function]))
        self.runs_user_code = bool(self._functions)
        self._named_grader = named_grader(settings.grader)
        self._tasks_grader = grader
        self._schema = JsonSchema(settings.grader.json_schema) if settings.grader.json_schema else None

    def grader(self, problem: Problem) -> Grader:
        return self._named_grader or (ChoiceGrader() if problem.choices else self._tasks_grader)

    def compares_text(self, problem: Problem) -> bool:
        """Return whether the gold is to be written as it stands, and not worked out."""
        return not isinstance(self.grader(problem), MathGrader)

    def grade(self, problem: Problem, completion: Completion) -> Grade:
        if not problem.answer:
            return Grade(correct=False, extracted=None, answer_start=None, valid=completion.finished)
        grader = self.grader(problem)
        with self._blaming_user_code(problem):
            spans = self._read(problem, completion)
            # The paper's weights start at the first marker, even if it stands inside a thought.
            start = next((span.start for span in self.region.find(completion)), None)
            closed = [span for span in spans if span.answer is not None]
            if not (parts := self._final(closed, completion.text)):
                return Grade(correct=False, extracted=None, answer_start=start, valid=False)
            answer = ", ".join(parts)
            verdict = grader.judge(answer, problem, completion.text)
        earlier = {span.answer or "" for span in closed} - {*parts, answer}
        valid = (
            completion.finished
            and grader.fits(answer, problem)
            and len(earlier) <= _MAX_PARTS
            and all(any(grader.same(other, final) for final in {answer, *parts[:_MAX_PARTS]}) for other in earlier)
        )
        return Grade(verdict.correct, answer, start, valid, verdict.terms)

    def extract(self, problem: Problem, completion: Completion) -> str | None:
        """The answer that `grade` would judge. It needs no gold."""
        with self._blaming_user_code(problem):
            closed = [span for span in self._read(problem, completion) if span.answer is not None]
        return ", ".join(parts) if (parts := self._final(closed, completion.text)) else None

    def spans(self, problem: Problem, completion: Completion) -> list[Span]:
        with self._blaming_user_code(problem):
            return self._spans(completion)

    def read_unmarked(self, problem: Problem, text: str) -> str | None:
        """Read a completion that marks no answer leniently. Its thought counts only if no reply follows."""
        thought, reply = split_thought(text)
        return self.grader(problem).read_unmarked(reply or thought, problem)

    def is_right_unmarked(self, problem: Problem, text: str) -> bool:
        return self.is_right(problem, self.read_unmarked(problem, text), text)

    def is_right(self, problem: Problem, answer: str | None, text: str) -> bool:
        if answer is None or not problem.answer:
            return False
        with self._blaming_user_code(problem):
            return self.grader(problem).judge(answer, problem, text).correct

    def _final(self, closed: Sequence[Span], text: str) -> list[str]:
        """The parts of the answer. Empty if there is none, or if it breaks the schema."""
        parts = last_listed(closed, text) if closed else []
        parts = parts if self.region.is_json else [*dict.fromkeys(parts)]  # a call that is made twice acts twice
        return [] if parts and self._schema and self._schema.fault(", ".join(parts)) else parts

    def _spans(self, completion: Completion) -> list[Span]:
        spans = self.region.spans(completion)
        return self._tasks_grader.answers(spans, completion) if self.region.is_json else spans

    def _read(self, problem: Problem, completion: Completion) -> list[Span]:
        spans, grader = self._spans(completion), self.grader(problem)
        if self.region.is_marked:
            return spans
        return [span._replace(answer=grader.read_unmarked(span.answer or "", problem)) for span in spans]

    @contextmanager
    def _blaming_user_code(self, problem: Problem) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if not self.runs_user_code or isinstance(error, AfcurlError):
                raise
            raise AfcurlError(
                f"{self._functions} failed on the problem {problem.prompt!r:.120} ({problem.origin}): "
                f"{type(error).__name__}: {error}\nMend the function and run the same command again."
            ) from error


def system_prompt(system: str, region: schema.Region) -> str:
    return system.replace("{marker}", marker_of(region))
