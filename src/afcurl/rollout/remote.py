"""The sampler for a model behind an OpenAI-compatible server. It gives text, and no tokens."""

import json
import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple, TypeVar

from afcurl.core.config.schema import Sampling
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion, Problem, joined
from afcurl.grading.task import Task
from afcurl.grading.thoughts import opens_thought
from afcurl.problems.calls import structured_gold
from afcurl.problems.fields import BadRow
from afcurl.rollout.endpoint import Endpoint, Failed, Refused
from afcurl.rollout.sampler import Sampler

log = logging.getLogger(__name__)

Reply = TypeVar("Reply")

# Servers have samplers of their own, which are on unless a request turns them off.
# SGLang writes "no top-k" as -1, and OpenAI refuses every setting that it does not know.
_PLAIN_SAMPLING: list[dict[str, Any]] = [
    {"top_k": 0, "min_p": 0, "repeat_penalty": 1, "repetition_penalty": 1},
    {"top_k": -1, "min_p": 0, "repetition_penalty": 1},
    {},
]
_CONTINUING = {"temperature": 0, "continue_final_message": True, "add_generation_prompt": False}
_REQUESTS_OF_A_THREAD_PER_ROUND = 16
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class _Reply(NamedTuple):
    thought: str
    text: str
    finished: bool
    tokens: int


class RemoteSampler(Sampler):
    """Its threads only wait for the server. They run none of the user's code."""

    def __init__(self, endpoint: Endpoint, task: Task, sampling: Sampling, template_args: dict[str, Any]) -> None:
        self._endpoint, self.task, self.sampling, self._template_args = endpoint, task, sampling, template_args
        self._continues, self._plain, self._settling = True, _PLAIN_SAMPLING[0], threading.Lock()
        self._has_closed_thoughts = self._lacks_counts = False

    @property
    def round_size(self) -> int:
        return _REQUESTS_OF_A_THREAD_PER_ROUND * self._endpoint.requests_at_once

    def sample(self, problems: Sequence[Problem], seeds: Sequence[int]) -> Iterator[tuple[int, Completion]]:
        drawing = {"temperature": self.sampling.temperature, "top_p": self.sampling.top_p}
        return self._each(len(problems), lambda n: self._sampled(problems[n], drawing | {"seed": seeds[n] % 2**31}))

    def force(self, cases: Sequence[tuple[Problem, Completion]]) -> Iterable[tuple[int, str | None]]:
        for index, written in self._each(len(cases), lambda n: self._continued(*cases[n])):
            yield index, self.task.extract(cases[index][0], self.task.region.as_marked(written))

    def cut(self, completion: Completion, tokens: int) -> None:
        return None

    def _each(self, count: int, ask: Callable[[int], Reply]) -> Iterator[tuple[int, Reply]]:
        with ThreadPool(self._endpoint.requests_at_once) as pool:  # whose threads, unlike an executor's, let Ctrl-C by
            yield from pool.imap_unordered(lambda index: (index, ask(index)), range(count))

    def _sampled(self, problem: Problem, drawing: dict[str, Any]) -> Completion:
        cap, plain = self.sampling.max_new_tokens, self._plain
        try:
            try:
                return self._chat(problem, [], cap, plain | drawing)
            except Refused:
                if self._settled(plain, drawing) is plain:
                    raise
                return self._chat(problem, [], cap, self._plain | drawing)
        except (Refused, Failed) as error:
            raise AfcurlError(
                f"The server did not answer the problem at {problem.origin} ({problem.prompt!r:.60}). "
                f"The completions so far are saved.\n{error}"
            ) from error

    def _settled(self, refused: dict[str, Any], drawing: dict[str, Any]) -> dict[str, Any]:
        """The settings that the server takes. A short question tells a fault of theirs from one of the problem's."""
        with self._settling:
            for plain in _PLAIN_SAMPLING[_PLAIN_SAMPLING.index(refused) :] if self._plain is refused else ():
                with suppress(Refused):
                    self._chat(Problem("?", ""), [], 1, plain | drawing)
                    if not plain and refused:
                        log.warning("The server takes no top_k, min_p or repetition penalty, so its own apply.")
                    self._plain = plain
                    break
            return self._plain

    def _continued(self, problem: Problem, completion: Completion) -> str:
        """What the model writes after its own completion and the cue."""
        whole = completion.text + self.task.region.cue_after(self._placed(completion)).rstrip(" ")
        thought, closed, start = whole.rpartition("</think>")
        turn = {"role": "assistant", "content": start}
        if closed:  # the server writes the marks of a thought, and the space around them, even for an empty one
            turn |= {"reasoning_content": thought.removeprefix("<think>").strip(), "content": start.lstrip()}
        room = self.task.region.answer_tokens(self.sampling.max_new_tokens)
        try:
            reply = self._reply(problem, [turn], room, self._plain | _CONTINUING) if self._continues else None
        except Refused as error:
            if self._continues and self._refuses_to_continue():
                self._continues = False
                log.warning("The server will not continue a reply, so forced_accuracy is only a lower bound. %s", error)
            elif self._continues:
                self._give_up(problem, error)
            return ""
        except Failed as error:
            self._give_up(problem, error)
            return ""
        written = reply.text if reply else ""
        # llama-server repeats the start, and not always with its white space.
        echoed = "".join(written.split()).startswith("".join(start.split()))
        return _after_characters(written, len("".join(start.split()))) if echoed else written

    def _refuses_to_continue(self) -> bool:
        try:
            self._reply(Problem("?", ""), [{"role": "assistant", "content": "A"}], 1, self._plain | _CONTINUING)
        except (Refused, Failed):
            return True
        return False

    def _give_up(self, problem: Problem, error: AfcurlError) -> None:
        log.warning(
            "No answer could be forced at %s, so forced_accuracy is only a lower bound. %s", problem.origin, error
        )

    @property
    def _thinks(self) -> bool:
        """Whether the template opens a thought, so that a reply without a mark of one is inside it."""
        return self._has_closed_thoughts or self._opens_a_thought

    @cached_property
    def _opens_a_thought(self) -> bool:
        return opens_thought(self._endpoint.rendered(self._body(Problem("?", ""), [])) or "")

    def _chat(self, problem: Problem, more: list[dict[str, str]], cap: int, options: dict[str, Any]) -> Completion:
        thought, text, finished, tokens = self._reply(problem, more, cap, options)
        if thought:  # which the server has split off
            close = "</think>" if text or finished else ""
            return Completion(thought + close + text, finished, starts_in_thought=True, counted=tokens)
        self._has_closed_thoughts |= "</think>" in text and "<think>" not in text
        return self._placed(Completion(text, finished, counted=tokens))

    def _placed(self, completion: Completion) -> Completion:
        """A reply that was cut off before any tag is inside the thought, if the template opens one."""
        if not completion.finished and "think>" not in completion.text and self._thinks:
            return replace(completion, starts_in_thought=True)
        return completion

    def _reply(self, problem: Problem, more: list[dict[str, str]], cap: int, options: dict[str, Any]) -> _Reply:
        reply = self._endpoint.request("chat/completions", self._body(problem, more) | {"max_tokens": cap, **options})
        try:
            message, ending = reply["choices"][0]["message"], reply["choices"][0].get("finish_reason")
            finished = ending in ("stop", "tool_calls")
            parts = (message.get("reasoning_content") or message.get("reasoning"), message.get("content"))
            thought, text = (_HALF_CHARACTER.sub("\ufffd", part or "") for part in parts)
            with suppress(BadRow):  # calls that the server has split off. One that it cannot write out is no answer.
                text += structured_gold(message.get("tool_calls"), "tool_calls") or ""
        except (LookupError, TypeError, AttributeError):
            raise self._endpoint.unexpected(reply) from None
        tokens = usage.get("completion_tokens") if isinstance(usage := reply.get("usage"), dict) else None
        if isinstance(tokens, int | float) and 0 <= tokens < 2**31:
            return _Reply(thought, text, finished, int(tokens))
        if not self._lacks_counts:
            self._lacks_counts = True
            log.warning("The server does not count a reply's tokens, so each is taken to have used its whole budget.")
        return _Reply(thought, text, finished, cap)

    def _body(self, problem: Problem, more: list[dict[str, str]]) -> dict[str, Any]:
        system = joined(problem.system, self.task.system)
        messages = [
            *[{"role": "system", "content": system}] * bool(system),
            {"role": "user", "content": problem.prompt},
        ]
        body: dict[str, Any] = {"model": self._endpoint.model, "messages": [*messages, *more]}
        body |= {"tools": json.loads(problem.tools)} if problem.tools else {}
        return body | ({"chat_template_kwargs": self._template_args} if self._template_args else {})


def _after_characters(text: str, count: int) -> str:
    """What follows the first `count` characters that are not white space."""
    places = [place for place, character in enumerate(text) if not character.isspace()]
    return text[places[count - 1] + 1 :]
