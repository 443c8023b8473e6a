"""An answer for each problem, with how sure the model is of it. No gold is read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from math import exp
from typing import NamedTuple

from afcurl.core.config.schema import Teach
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion, Problem, attempt_seed
from afcurl.grading.labels import label_of
from afcurl.problems.formats.rows import warn_of_skipped
from afcurl.rollout.calibration import Calibration, calibrated
from afcurl.rollout.label_tree import LabelTree
from afcurl.rollout.local import LocalSampler
from afcurl.tasks.familiarity import Familiarity
from afcurl.tasks.kind import Kind

_ROUND = 512


class Decision(NamedTuple):
    answer: str | None
    confidence: float | None


class Decider:
    """A decider answers as the run was trained to: at once with a taught label, or else after its own working."""

    def __init__(self, sampler: LocalSampler, seed: int, kind: Kind, teach: Teach, familiarity: Familiarity) -> None:
        self._familiarity = familiarity
        self.calibration = Calibration()
        self.threshold: tuple[str, float] | None = None  # a label, and the probability from which it is given
        self.is_lenient = False  # An unmarked reply is then read as it stands, before it is forced.
        self._sampler, self._seed, self._is_free = sampler, seed, not kind.needs_marker
        self._taught = teach.shows_golds and bool(kind.choices)
        self._prior = kind.prior() if teach.shows_golds and teach.balanced else {}

    def decide(self, problems: Sequence[Problem]) -> Iterator[tuple[int, Decision]]:
        """Yield each decision with its problem's index. Where there are choices, the answer is always one of them."""
        lengths = self._sampler.model.chat.prompt_lengths(problems)
        fitting, too_long = [], []
        for index, length in enumerate(lengths):
            if self._sampler.has_room(length):
                fitting.append(index)
            else:
                too_long.append(f"{problems[index].origin}: its {length:,} tokens are more than the model can read")
                yield index, Decision(None, None)
        warn_of_skipped("No prediction for", too_long)
        size = _ROUND if self._taught else self._sampler.round_size
        for start in range(0, len(fitting), size):
            indices = fitting[start : start + size]
            with nullcontext() if self._taught else self._sampler.keeping():
                for place, decision in self._round([problems[index] for index in indices]):
                    yield indices[place], self._if_familiar(problems[indices[place]], decision)

    def reply(self, problem: Problem, until: Callable[[str], bool]) -> tuple[Completion, Decision]:
        """The model's own completion, and whatever answer it marks."""
        ((_, completion),) = self._sampler.sample([problem], [attempt_seed(self._seed, problem, 0)], until)
        own = self._marked(problem, completion)
        if own.answer and not self._is_free and (label := label_of(own.answer, problem.choices)):
            ((_, tree, chosen),) = self._choices([problem], [completion])
            if tree.is_flat:
                own = own._replace(confidence=self._probabilities(tree.logits(chosen))[label])
            elif tree.label(chosen) == label:
                own = own._replace(confidence=tree.confidence(chosen, self._prior))
        return completion, self._if_familiar(problem, own)

    def calibrate(self, dev: Sequence[Problem], weights: Sequence[float]) -> None:
        self.calibration = calibrated(self._label_logits(dev), [one.answer for one in dev], weights, self._prior)

    def probabilities(self, problems: Sequence[Problem]) -> list[dict[str, float]]:
        """Return every label's probability for each problem."""
        return [self._probabilities(logits) for logits in self._label_logits(problems)]

    def _probabilities(self, logits: Mapping[str, float]) -> dict[str, float]:
        return self.calibration.probabilities(logits, self._prior)

    def _label_logits(self, problems: Sequence[Problem]) -> list[dict[str, float]]:
        logits = {}
        for index, tree, completion in self._choices(problems, [None] * len(problems)):
            if not (self._taught and tree.is_flat):
                raise AfcurlError(
                    "--recall needs every label's probability, and this run spells its labels out or works first. "
                    "Train it anew, with teach.label_tokens=true."
                )
            logits[index] = tree.logits(completion)
        return [logits[index] for index in range(len(problems))]

    def _if_familiar(self, problem: Problem, decision: Decision) -> Decision:
        if not decision.answer or not decision.confidence:
            return decision
        return decision._replace(confidence=decision.confidence * self._familiarity.of(problem, decision.answer))

    def _round(self, problems: Sequence[Problem]) -> Iterator[tuple[int, Decision]]:
        if self._taught:
            yield from self._among_labels(problems, [None] * len(problems))
            return
        sampled = dict(self._sampler.sample(problems, [attempt_seed(self._seed, one, 0) for one in problems]))
        completions = [sampled[index] for index in range(len(problems))]
        if problems[0].choices and not self._is_free:
            yield from self._among_labels(problems, completions)
            return
        decisions = [self._marked(*pair) for pair in zip(problems, completions, strict=True)]
        if self._sampler.is_constrained:  # Only a reply that was cut off lacks an answer, and it would be again.
            cut = [one.origin for one, own in zip(problems, completions, strict=True) if not own.finished]
            warn_of_skipped(
                "No prediction for", [f"{origin}: its call is over sampling.max_new_tokens" for origin in cut]
            )
            yield from enumerate(decisions)
            return
        for index, (problem, own) in enumerate(zip(problems, completions, strict=True)):
            if self.is_lenient and decisions[index].answer is None:
                decisions[index] = Decision(self._sampler.judge.read_unmarked(problem, own.text), 0.0)
        unmarked = [index for index, decision in enumerate(decisions) if decision.answer is None]
        for place, answer in self._sampler.force([(problems[index], completions[index]) for index in unmarked]):
            decisions[unmarked[place]] = Decision(answer, 0.0)  # the model did not offer it
        yield from enumerate(decisions)

    def _among_labels(
        self, problems: Sequence[Problem], completions: Sequence[Completion | None]
    ) -> Iterator[tuple[int, Decision]]:
        for index, tree, completion in self._choices(problems, completions):
            if not (self._taught and tree.is_flat):
                yield index, Decision(tree.label(completion), tree.confidence(completion, self._prior))
                continue
            probabilities = self._probabilities(tree.logits(completion))
            label = max(probabilities, key=probabilities.__getitem__)
            if self.threshold:
                lowered, least = self.threshold
                label = lowered if probabilities[lowered] >= least else label
            yield index, Decision(label, probabilities[label])

    def _choices(
        self, problems: Sequence[Problem], completions: Sequence[Completion | None]
    ) -> Iterator[tuple[int, LabelTree, Completion]]:
        finisher = self._sampler.finisher
        starts = [
            finisher.up_to_answer(problem, completion)
            if completion
            else finisher.at_once(self._sampler.prompt(problem), problem.choices)
            for problem, completion in zip(problems, completions, strict=True)
        ]
        for index, completion in self._sampler.model.complete([tree.request(so_far) for so_far, tree in starts]):
            yield index, starts[index][1], completion

    def _marked(self, problem: Problem, completion: Completion) -> Decision:
        """With the probability of the tokens of its last marked answer."""
        judge, chat = self._sampler.judge, self._sampler.model.chat
        if self._sampler.is_constrained and not completion.finished:  # The first of several calls is no answer.
            return Decision(None, None)
        if (answer := judge.extract(problem, completion)) is None:
            whole = Decision(completion.text.strip(), exp(sum(completion.logprobs)))
            return whole if self._is_free else Decision(None, None)
        if self._sampler.is_constrained:  # The whole reply is its answer.
            return Decision(answer, exp(sum(completion.logprobs)))
        span = [span for span in judge.spans(problem, completion) if span.answer is not None][-1]
        start = max(span.start, completion.text.find(span.answer or "", span.start))
        first, last = (chat.token_at(completion.tokens, offset) for offset in (start, span.end - 1))
        return Decision(answer, exp(sum(completion.logprobs[first : last + 1])))
