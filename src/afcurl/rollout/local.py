"""The sampler for a model in this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import replace
from functools import partial

from afcurl.core.config.schema import Sampling
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion, Problem, Request, Tokens
from afcurl.grading.judge import Judge
from afcurl.grading.regions import closing_of_thought
from afcurl.grading.thoughts import opens_thought
from afcurl.policy.chat import Chat
from afcurl.rollout.constraints import Grammars
from afcurl.rollout.finishes import Finisher
from afcurl.rollout.model import LoadedModel
from afcurl.rollout.sampler import Sampler
from afcurl.tasks.kind import ANY_KIND, DECIDING, Kind, Marks

_SLOT_FILLS_PER_ROUND = 4
_SHORT_ANSWER = 32  # tokens


class LocalSampler(Sampler):
    def __init__(
        self, model: LoadedModel, judge: Judge, sampling: Sampling, chat: Chat | None = None, kind: Kind = ANY_KIND
    ) -> None:
        """`chat` asks the model with another prompt than its own. Without the `kind`, nothing is constrained."""
        self.model, self.judge, self.sampling = model, judge, sampling
        self._chat = chat or model.chat
        self._kind = kind if judge.region.is_json else ANY_KIND
        self._is_untrained, self._has_labels = False, kind.suits_label_tokens
        self._grammars = Grammars(model.chat)
        self.finisher = Finisher(model, judge, sampling)

    def untrained(self) -> "LocalSampler":
        """Return the sampler for a control. It is told what training teaches, and answers in a way of its own."""
        other = copy(self)
        other._chat, other._is_untrained = self._chat.with_tools(), True
        if self._has_labels and not self._chat.system:
            marker = self.judge.region.opening + (self.judge.region.closing or "...")
            other._chat = other._chat.asking_with(DECIDING.format(marker=marker), self._chat.template_args)
        return other

    @property
    def round_size(self) -> int:
        return _SLOT_FILLS_PER_ROUND * self.model.plan.slots

    def sample(
        self, problems: Sequence[Problem], seeds: Sequence[int], until: Callable[[str], bool] | None = None
    ) -> Iterator[tuple[int, Completion]]:
        """`until` sees a completion's text after each token, and may end it."""
        requests = [self._request(problem, seed, until) for problem, seed in zip(problems, seeds, strict=True)]
        return self._completed(requests)

    def force(self, cases: Sequence[tuple[Problem, Completion]]) -> Iterable[tuple[int, str | None]]:
        """Where a grammar says what an answer is, the model starts again under that."""
        requests = [self._constrained(problem, Request(own.prompt, self._cap(own.prompt))) for problem, own in cases]
        if not all(request.constraint for request in requests):
            return enumerate(self.finisher.forced(cases))
        return (
            (index, self.judge.extract(cases[index][0], completion) if completion.finished else None)
            for index, completion in self._completed(requests)
        )

    @property
    def is_constrained(self) -> bool:
        return self.sampling.constrained and not self._is_untrained

    def keeping(self) -> AbstractContextManager[None]:
        return self.model.decoder.keeping()

    def cut(self, completion: Completion, tokens: int) -> Completion:
        text = self.model.chat.decode(completion.tokens[:tokens])
        return Completion(text, finished=False, starts_in_thought=completion.starts_in_thought)

    def has_room(self, prompt_tokens: int) -> bool:
        """Return whether the model's context leaves room for a short answer after such a prompt."""
        needed = min(self.sampling.max_new_tokens, _SHORT_ANSWER)
        return self.model.room(prompt_tokens, needed) == needed

    def prompt(self, problem: Problem) -> Tokens:
        if self._is_untrained:
            told = self._kind.told(problem)
            if self.has_room(len(prompt := self._chat.prompt(told.prompt, told.system, told.tools))):
                return prompt
            problem = problem if self._kind is ANY_KIND else replace(problem, tools="")
        if self.model.room(len(prompt := self._chat.prompt(problem.prompt, problem.system, problem.tools)), 1) < 1:
            raise AfcurlError(
                f"The prompt of {problem.origin} has {len(prompt)} tokens, and the model reads at most "
                f"{self.model.policy.context}. Shorten it, or use a model with a longer context."
            )
        return prompt

    def _request(self, problem: Problem, seed: int, until: Callable[[str], bool] | None) -> Request:
        prompt = self.prompt(problem)
        request = Request(prompt, self._cap(prompt), self.sampling.temperature, self.sampling.top_p, seed, until)
        return self._constrained(problem, request) if self.is_constrained else request

    def _cap(self, prompt: Tokens) -> int:
        return self.model.room(len(prompt), self.sampling.max_new_tokens)

    def _constrained(self, problem: Problem, request: Request) -> Request:
        if self._kind is ANY_KIND:
            return request
        region, lead = self.judge.region, closing_of_thought(self.model.chat.decode(request.prompt))
        marks = Marks(*map(self._grammars.literal, (lead, region.opening, region.closing)))
        lark = self._kind.grammar(problem, marks)
        return replace(request, constraint=partial(self._grammars.constraint, lark)) if lark else request

    def _completed(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        for index, completion in self.model.complete(requests):
            opened = opens_thought(self.model.chat.decode(completion.prompt))
            completion = replace(completion, starts_in_thought=opened)
            yield index, self.model.with_tail(completion, self.judge.region.tail_tokens)
