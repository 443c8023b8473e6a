"""Attempts by a model behind an OpenAI-compatible server, graded as a local model's are."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

from afcurl.config import Config
from afcurl.config.schema import Runtime
from afcurl.endpoint.client import Client, Refused
from afcurl.errors import AfcurlError
from afcurl.progress import Progress
from afcurl.results.attempts import Attempt, Part, attempt_of, budgets
from afcurl.tasks.regions import ANSWER_TOKENS, is_thinking
from afcurl.tasks.task import Task
from afcurl.types import Completion, Problem, attempt_seed

log = logging.getLogger(__name__)

# Servers have samplers of their own, which are on unless a request turns them off.
_PLAIN_SAMPLING = {"top_k": 0, "min_p": 0, "repeat_penalty": 1, "repetition_penalty": 1}
_CONTINUING = {"temperature": 0, "continue_final_message": True, "add_generation_prompt": False}
_ROUND = 16  # requests of each thread between which unmarked completions get their forced answers


class _Reply(NamedTuple):
    completion: Completion
    tokens: int
    thinks: bool  # it was cut off while thinking


@dataclass(frozen=True)
class Endpoint:
    client: Client
    model: str

    @property
    def url(self) -> str:
        return self.client.url


def is_address(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def find_endpoint(name: str, runtime: Runtime) -> Endpoint:
    """`name` is ADDRESS#MODEL, or the address alone of a server with one model."""
    address, _, model = name.partition("#")
    client = Client(address, runtime)
    listing = client.request("models")
    try:
        served = [str(entry["id"]) for entry in listing["data"] or ()]
    except (KeyError, TypeError):
        raise client.unexpected(listing) from None
    if not model and len(served) != 1:
        raise AfcurlError(f"Name a model, as in {client.url}#MODEL. It serves: {', '.join(served[:20]) or 'none'}.")
    return Endpoint(client, model or served[0])


def ask_endpoint(
    endpoint: Endpoint, config: Config, task: Task, parts: Sequence[Part], k: int, progress: Progress
) -> Iterator[tuple[int, int, Attempt]]:
    """Each attempt, after the place of its part and its own number."""
    with ThreadPool(config.runtime.requests) as pool:  # its threads, unlike an executor's, do not delay Ctrl-C
        asker = _Asker(endpoint, config, task, pool)
        for place, part in enumerate(parts):
            numbers = sorted(set(range(k * len(part.problems))) - set(part.done))
            progress.begin(part.label, k * len(part.problems), len(part.done))
            size = _ROUND * config.runtime.requests
            for start in range(0, len(numbers), size):
                for number, one in asker.round({n: part.problems[n // k] for n in numbers[start : start + size]}, k):
                    progress.advance(part.label)
                    yield place, number, one


class _Asker:
    """Threads only wait for the server. Grading stays on the caller's thread, as a user's grader may need it."""

    def __init__(self, endpoint: Endpoint, config: Config, task: Task, pool: ThreadPool) -> None:
        self._endpoint, self._config, self._task, self._pool = endpoint, config, task, pool
        self._continues = True

    def round(self, problems: dict[int, Problem], k: int) -> Iterator[tuple[int, Attempt]]:
        task, unmarked = self._task, {}
        for number, reply in self._each(problems, lambda n: self._sampled(problems[n], n % k)):
            grade = task.grade(problems[number], reply.completion)
            within = [b for b in budgets(self._config.sampling.max_new_tokens) if grade.correct and reply.tokens <= b]
            one = attempt_of(task, problems[number], reply.completion, grade, reply.tokens, reply.thinks, within)
            if grade.boxed:
                yield number, one
            else:
                unmarked[number] = reply, one
        for number, written in self._each(unmarked, lambda n: self._forced(problems[n], unmarked[n][0])):
            problem, one = problems[number], unmarked[number][1]
            answer = task.extract(problem, task.region.as_marked(written))
            yield number, replace(one, forced=answer is not None and task.is_right(problem, answer, one.completion))

    def _each(self, numbers: dict[int, Any], ask: Callable[[int], Any]) -> Iterator[tuple[int, Any]]:
        return self._pool.imap_unordered(lambda number: (number, ask(number)), list(numbers))

    def _sampled(self, problem: Problem, draw: int) -> _Reply:
        sampling = self._config.sampling
        seed = attempt_seed(self._config.seed, problem, draw) % 2**31
        options = {"temperature": sampling.temperature, "top_p": sampling.top_p, "seed": seed}
        return self._chat(problem, [], sampling.max_new_tokens, options)

    def _forced(self, problem: Problem, reply: _Reply) -> str:
        """What the model writes after its own completion and the cue."""
        text = reply.completion.text
        start = text + self._task.region.cue_after("<think>" * reply.thinks).rstrip(" ")
        try:
            turn = {"role": "assistant", "content": start}
            written = self._chat(problem, [turn], ANSWER_TOKENS, _CONTINUING).completion.text if self._continues else ""
        except Refused as error:
            if self._continues:
                self._continues = False
                log.warning("The server will not continue a reply, so forced_accuracy is only a lower bound. %s", error)
            return ""
        # llama-server repeats the start, and not always with its white space.
        echoed = "".join(written.split()).startswith("".join(start.split()))
        return _after_characters(written, len("".join(start.split()))) if echoed else written

    def _chat(self, problem: Problem, more: list[dict[str, str]], cap: int, options: dict[str, Any]) -> _Reply:
        system = [{"role": "system", "content": self._task.system}] if self._task.system else []
        messages = [*system, {"role": "user", "content": problem.prompt}, *more]
        body = {"model": self._endpoint.model, "messages": messages, "max_tokens": cap, **_PLAIN_SAMPLING, **options}
        if arguments := self._config.prompt.template_args:
            body["chat_template_kwargs"] = arguments
        reply = self._endpoint.client.request("chat/completions", body)
        try:
            message, finished = reply["choices"][0]["message"], reply["choices"][0]["finish_reason"] == "stop"
            thought, text = message.get("reasoning_content") or message.get("reasoning") or "", message["content"] or ""
            if thought:  # which the server has split off
                thinks = not text and not finished
                text = thought + "</think>" * (not thinks) + text
            else:
                thinks = is_thinking(text)
            return _Reply(Completion(text, finished), int(reply["usage"]["completion_tokens"]), thinks)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise self._endpoint.client.unexpected(reply) from None


def _after_characters(text: str, count: int) -> str:
    """What follows the first `count` characters that are not white space."""
    places = [place for place, character in enumerate(text) if not character.isspace()]
    return text[places[count - 1] + 1 :]
