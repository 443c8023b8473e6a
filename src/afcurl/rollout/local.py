"""The sampler for a model in this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from afcurl.core.config.schema import Sampling
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion, Problem, Request, Tokens
from afcurl.grading.judge import Judge
from afcurl.grading.thoughts import opens_thought
from afcurl.policy.chat import Chat
from afcurl.rollout.finishes import Finisher
from afcurl.rollout.model import LoadedModel
from afcurl.rollout.sampler import Sampler

_SLOT_FILLS_PER_ROUND = 4
_SHORT_ANSWER = 32  # tokens


class LocalSampler(Sampler):
    def __init__(self, model: LoadedModel, judge: Judge, sampling: Sampling, chat: Chat | None = None) -> None:
        """`chat` asks the model with another prompt than the one that it was opened with."""
        self.model, self.judge, self.sampling = model, judge, sampling
        self._chat = chat or model.chat
        self.finisher = Finisher(model, judge, sampling)

    @property
    def round_size(self) -> int:
        return _SLOT_FILLS_PER_ROUND * self.model.plan.slots

    def sample(
        self, problems: Sequence[Problem], seeds: Sequence[int], until: Callable[[str], bool] | None = None
    ) -> Iterator[tuple[int, Completion]]:
        """`until` sees a completion's text after each token, and may end it."""
        requests = [self._request(problem, seed, until) for problem, seed in zip(problems, seeds, strict=True)]
        for index, completion in self.model.complete(requests):
            opened = opens_thought(self.model.chat.decode(completion.prompt))
            completion = replace(completion, starts_in_thought=opened)
            yield index, self.model.with_tail(completion, self.judge.region.tail_tokens)

    def force(self, cases: Sequence[tuple[Problem, Completion]]) -> Iterable[tuple[int, str | None]]:
        return enumerate(self.finisher.forced(cases))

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
        if self.model.room(len(prompt := self._chat.prompt(problem.prompt, problem.system, problem.tools)), 1) < 1:
            raise AfcurlError(
                f"The prompt of {problem.origin} has {len(prompt)} tokens, and the model reads at most "
                f"{self.model.policy.context}. Shorten it, or use a model with a longer context."
            )
        return prompt

    def _request(self, problem: Problem, seed: int, until: Callable[[str], bool] | None) -> Request:
        prompt = self.prompt(problem)
        cap = self.model.room(len(prompt), self.sampling.max_new_tokens)
        return Request(prompt, cap, self.sampling.temperature, self.sampling.top_p, seed, until)
