"""The data that flows through a step: Problem -> Request -> Completion -> Grade -> Sample."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

Tokens = tuple[int, ...]

ADAPTER_CONFIG, ADAPTER_WEIGHTS = ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
OPTIMIZER_FILE = "optimizer.safetensors"


@dataclass(frozen=True)
class Problem:
    """A question with a checkable answer. `choices` holds the labels of a decision task."""

    prompt: str
    answer: str
    choices: tuple[str, ...] = ()
    origin: str = field(default="", compare=False)  # such as "train.csv, line 7"


@dataclass(frozen=True)
class Request:
    """One completion to sample. Temperature 0 is greedy."""

    prompt: Tokens
    max_new_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    until: Callable[[str], bool] | None = None  # stops early once the text so far satisfies it


@dataclass(frozen=True)
class Completion:
    text: str  # without the end-of-sequence token
    finished: bool = True  # it ended with that token, and was not cut off
    prompt: Tokens = ()
    tokens: Tokens = ()  # as sampled, with that token
    logprobs: tuple[float, ...] = ()  # the sampler's, for the leading tokens that it drew
    entropy: float = 0.0  # mean over the drawn tokens, in nats
    tail_start: int | None = None  # where the last `region.tokens` tokens begin in the text


@dataclass(frozen=True)
class Verdict:
    correct: bool
    terms: Mapping[str, float] = field(default_factory=dict)  # added to the reward


@dataclass(frozen=True)
class Grade:
    correct: bool
    extracted: str | None  # the marked answer, if there is one
    answer_start: int | None  # where the first marker stands in the text
    valid: bool  # it meets the conditions of the strict reward
    terms: Mapping[str, float] = field(default_factory=dict)

    @property
    def boxed(self) -> bool:
        return self.extracted is not None


@dataclass(frozen=True)
class Sample:
    """What the update needs of a completion."""

    prompt: Tokens
    tokens: Tokens
    weights: tuple[float, ...]
    advantage: float
    logprobs: tuple[float, ...] = ()


@dataclass(frozen=True)
class Plan:
    """The sizes that fit the memory."""

    slots: int
    cache_tokens: int
    micro_batch_tokens: int
    checkpointing: bool
    estimate_gb: float


class Sampler(Protocol):
    def sample(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        """Yield each completion as it ends, with the index of its request."""


class Grader(Protocol):
    def same(self, answer: str, gold: str) -> bool:
        """Whether `answer` says what `gold` says."""

    def judge(self, answer: str, problem: Problem, completion: str) -> Verdict:
        """Whether `answer`, which was extracted from `completion`, is right."""
        return Verdict(self.same(answer, problem.answer))

    def fits(self, answer: str, problem: Problem) -> bool:
        """Whether `answer` is of the task's kind: one of the labels, or a value without working."""

    def read_unmarked(self, text: str, problem: Problem) -> str | None:
        """The answer that a text gives without marking it."""


def derive_seed(*parts: object) -> int:
    """The seed of one random stream. It depends on `parts` alone, on every machine."""
    digest = hashlib.sha256("\x1f".join(map(str, parts)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def attempt_seed(seed: int, problem: Problem, draw: int) -> int:
    """Outside training, a problem's random streams are the same for every model."""
    return derive_seed(seed, "eval", problem.prompt, draw)
