"""The sampler for a model behind an OpenAI-compatible server. It gives text, and no tokens."""

import json
import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple, TypeVar

from afcurl.core.config.schema import Sampling
from afcurl.core.errors import AfcurlError, BadRow, first_line
from afcurl.core.types import Completion, Problem, joined
from afcurl.grading.judge import Judge
from afcurl.grading.thoughts import opens_thought
from afcurl.problems.calls import structured_gold
from afcurl.rollout.endpoint import Endpoint, Failed, Refused
from afcurl.rollout.sampler import Sampler
from afcurl.tasks.kind import ANY_KIND, Kind

log = logging.getLogger(__name__)

Reply = TypeVar("Reply")

# Servers have samplers of their own, which are on unless a request turns them off.
# These are tried in order until the server takes one. None leaves a setting out.
_SAMPLING: list[dict[str, Any]] = [
    {"top_k": 0, "min_p": 0, "repeat_penalty": 1, "repetition_penalty": 1},
    {"top_k": -1, "min_p": 0, "repetition_penalty": 1},  # SGLang writes "no top-k" as -1.
    {},  # OpenAI refuses every setting that it does not know.
    {"seed": None},
    {"top_p": None},
    {"temperature": None, "top_p": None},  # OpenAI's reasoning models take neither.
    {"temperature": None, "top_p": None, "seed": None},
]
# max_tokens comes first, as a server that does not know the newer name would write without a limit.
_DIALECTS = [*product(("max_tokens", "max_completion_tokens"), _SAMPLING)]
_ABORTS = ("abort", "aborted", "cancelled", "error", "insufficient_system_resource")
_PROBE_TOKENS = 16  # A reasoning model may refuse a limit of one token.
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

    _aborts: Sequence[str | None] = _ABORTS

    def __init__(
        self, endpoint: Endpoint, judge: Judge, sampling: Sampling, template_args: dict[str, Any], kind: Kind = ANY_KIND
    ) -> None:
        self._kind = kind
        self._endpoint, self.judge, self.sampling, self._template_args = endpoint, judge, sampling, template_args
        self._continues, self._dialect, self._settling = True, 0, threading.Lock()
        self._has_closed_thoughts = self._lacks_counts = self._is_ollama = self._splits_thoughts = False

    @property
    def round_size(self) -> int:
        return _REQUESTS_OF_A_THREAD_PER_ROUND * self._endpoint.requests_at_once

    def sample(self, problems: Sequence[Problem], seeds: Sequence[int]) -> Iterator[tuple[int, Completion]]:
        drawing = {"temperature": self.sampling.temperature, "top_p": self.sampling.top_p}
        replies = self._each(len(problems), lambda n: self._sampled(problems[n], drawing | {"seed": seeds[n] % 2**31}))
        return ((index, completion) for index, completion in replies if completion is not None)

    def force(self, cases: Sequence[tuple[Problem, Completion]]) -> Iterable[tuple[int, str | None]]:
        for index, written in self._each(len(cases), lambda n: self._continued(*cases[n])):
            yield index, self.judge.extract(cases[index][0], self.judge.region.as_marked(written))

    def cut(self, completion: Completion, tokens: int) -> None:
        return None

    def _each(self, count: int, ask: Callable[[int], Reply]) -> Iterator[tuple[int, Reply]]:
        with ThreadPool(self._endpoint.requests_at_once) as pool:  # whose threads, unlike an executor's, let Ctrl-C by
            yield from pool.imap_unordered(lambda index: (index, ask(index)), range(count))

    def _sampled(self, problem: Problem, drawing: dict[str, Any]) -> Completion | None:
        dialect = self._dialect
        try:
            return self._chat(problem, drawing, dialect)
        except (Refused, Failed) as error:
            if isinstance(error, Refused):
                self._settle(drawing)
            if self._dialect != dialect:
                return self._sampled(problem, drawing)
            self._unanswered(problem, drawing, error)
            return None

    def _unanswered(self, problem: Problem, drawing: dict[str, Any], error: AfcurlError) -> None:
        raise AfcurlError(
            f"The server did not answer the problem at {problem.origin} ({problem.prompt!r:.60}). "
            f"The completions so far are saved.\n{error}"
        ) from error

    def _settle(self, drawing: dict[str, Any]) -> None:
        """Find the settings that the server takes."""
        with self._settling:
            left = range(self._dialect, len(_DIALECTS))
            taken = next((dialect for dialect in left if self._takes(drawing, dialect)), self._dialect)
            _, sampling = _DIALECTS[taken]
            if taken != self._dialect and "top_k" not in sampling:
                names = ", ".join([*sampling, "top_k", "min_p"])
                log.warning("The server takes no %s or repetition penalty, so its own apply.", names)
            self._dialect = taken

    def _takes(self, drawing: dict[str, Any], dialect: int) -> bool:
        """A short question tells a fault of the server or the settings from one of a problem."""
        try:
            self._reply(Problem("?", ""), [], _PROBE_TOKENS, drawing, dialect)
        except Refused:
            return False
        return True

    def _continued(self, problem: Problem, completion: Completion) -> str:
        """What the model writes after its own completion and the cue."""
        whole = completion.text + self.judge.region.cue_after(self._placed(completion)).rstrip(" ")
        thought, closed, start = whole.rpartition("</think>")
        turn = {"role": "assistant", "content": start}
        if closed and self._is_ollama and not self._splits_thoughts:
            # This model's template has no field for a thought, as in an exported Modelfile.
            turn["content"] = whole
        elif closed:  # The server writes the marks of a thought, and the space around them, even for an empty one.
            thought = thought.removeprefix("<think>").strip()
            # llama.cpp reads reasoning_content. Ollama and vLLM read reasoning.
            turn |= {"reasoning_content": thought, "reasoning": thought, "content": start.lstrip()}
        room = self.judge.region.answer_tokens(self.sampling.max_new_tokens)
        try:
            reply = self._reply(problem, [turn], room, _CONTINUING, self._dialect) if self._continues else None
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
            self._reply(Problem("?", ""), [{"role": "assistant", "content": "A"}], 1, _CONTINUING, self._dialect)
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

    def _chat(self, problem: Problem, drawing: dict[str, Any], dialect: int) -> Completion:
        thought, text, finished, tokens = self._reply(problem, [], self.sampling.max_new_tokens, drawing, dialect)
        if thought:  # which the server has split off
            self._splits_thoughts = True
            close = "</think>" if text or finished else ""
            return Completion(thought + close + text, finished, starts_in_thought=True, counted=tokens)
        self._has_closed_thoughts |= "</think>" in text and "<think>" not in text
        return self._placed(Completion(text, finished, counted=tokens))

    def _placed(self, completion: Completion) -> Completion:
        """A reply that was cut off before any tag is inside the thought, if the template opens one."""
        if not completion.finished and "think>" not in completion.text and self._thinks:
            return replace(completion, starts_in_thought=True)
        return completion

    def _reply(
        self, problem: Problem, more: list[dict[str, str]], cap: int, options: dict[str, Any], dialect: int
    ) -> _Reply:
        cap_name, sampling = _DIALECTS[dialect]
        settings = {name: value for name, value in (options | sampling).items() if value is not None}
        body = self._body(problem, more) | settings | {cap_name: cap}
        reply = self._endpoint.request("chat/completions", body, self._aborts)
        try:
            message, ending = reply["choices"][0]["message"], reply["choices"][0].get("finish_reason")
            finished = ending in ("stop", "tool_calls")
            parts = (message.get("reasoning_content") or message.get("reasoning"), message.get("content"))
            thought, text = (_HALF_CHARACTER.sub("\ufffd", part or "") for part in parts)
            with suppress(BadRow):  # calls that the server has split off. One that it cannot write out is no answer.
                text += structured_gold(message.get("tool_calls"), "tool_calls") or ""
        except (LookupError, TypeError, AttributeError):
            raise self._endpoint.unexpected(reply) from None
        self._is_ollama = reply.get("system_fingerprint") == "fp_ollama"
        tokens = usage.get("completion_tokens") if isinstance(usage := reply.get("usage"), dict) else None
        if isinstance(tokens, int | float) and 0 <= tokens < 2**31:
            return _Reply(thought, text, finished, int(tokens))
        if not self._lacks_counts:
            self._lacks_counts = True
            log.warning("The server does not count a reply's tokens, so each is taken to have used its whole budget.")
        return _Reply(thought, text, finished, cap)

    def _body(self, problem: Problem, more: list[dict[str, str]]) -> dict[str, Any]:
        system = joined(problem.system, self.judge.system)
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": problem.prompt})
        body: dict[str, Any] = {"model": self._endpoint.model, "messages": [*messages, *more]}
        tools = self._kind.tools(problem) if self.judge.region.is_json else problem.tools
        body |= {"tools": json.loads(tools)} if tools else {}
        return body | ({"chat_template_kwargs": self._template_args} if self._template_args else {})


class RemoteTeacher(RemoteSampler):
    """A problem that the server will not answer gets no completion, and the others go on."""

    _aborts = (*_ABORTS, None)  # Ollama gives no reason for a reply that it abandons.
    _has_warned = False

    def _unanswered(self, problem: Problem, drawing: dict[str, Any], error: AfcurlError) -> None:
        if not self._takes(drawing, self._dialect):
            super()._unanswered(problem, drawing, error)
        if not self._has_warned:
            self._has_warned = True
            log.warning("The teacher did not answer the problem at %s. %s", problem.origin, first_line(error))


def _after_characters(text: str, count: int) -> str:
    """What follows the first `count` characters that are not white space."""
    places = [place for place, character in enumerate(text) if not character.isspace()]
    return text[places[count - 1] + 1 :]
