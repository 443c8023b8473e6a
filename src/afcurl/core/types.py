"""The data that flows through a step: Problem -> Request -> Completion -> Grade -> Sample -> Batch."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

Tokens = tuple[int, ...]

ADAPTER_CONFIG, ADAPTER_WEIGHTS = ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
OPTIMIZER_FILE = "optimizer.safetensors"
CHAT_TEMPLATE = "chat_template.jinja"


@dataclass(frozen=True, slots=True)
class Problem:
    """A question with a checkable answer. `choices` holds the labels of a decision task.

    `system` is an instruction of its own, which comes before the run's. `also` holds further answers that are right.
    `solution` is working that leads to the answer. `tools` is a JSON list of the functions that it may call.
    """

    prompt: str
    answer: str = ""  # empty where a reward function needs none
    choices: tuple[str, ...] = ()
    origin: str = field(default="", compare=False)  # such as "train.csv, line 7"
    cells: tuple[str, ...] = field(default=(), compare=False)  # of a table's row, from which the prompt was written
    system: str = ""
    also: tuple[str, ...] = ()
    solution: str = field(default="", compare=False)
    tools: str = ""
    row: str = field(default="", repr=False)  # every column as JSON, where a reward function reads them
    row_hash: int = field(default=0, compare=False, repr=False)  # of all the cells of a table's row

    @property
    def asked(self) -> str:
        """The instruction and the question together."""
        return joined(self.system, self.prompt)

    @property
    def question(self) -> tuple[object, ...]:
        """All that decides the model's reply. Problems that share it need to be asked only once."""
        return self.prompt, self.system, self.tools, self.choices

    def record(self) -> dict[str, Any]:
        """Return the fields that are set, for JSON."""
        names = ("choices", "origin", "cells", "system", "also", "solution", "tools", "row")
        optional = {name: getattr(self, name) for name in names if getattr(self, name)}
        return {"prompt": self.prompt, "answer": self.answer, **optional}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Problem":
        fields: dict[str, Any] = {name: tuple(x) if isinstance(x, list) else x for name, x in record.items()}
        return cls(**fields)


class Constraint(Protocol):
    """Where one completion stands in a grammar."""

    def allowed(self) -> bytes:
        """Return a byte for each token of the vocabulary, which is 0 if that token may not come next."""

    def take(self, token: int) -> None: ...

    def forced(self) -> Sequence[int]:
        """Return the next tokens, as far as the grammar leaves no choice. They are not yet taken."""


@dataclass(frozen=True)
class Request:
    """One completion to sample. Temperature 0 is greedy."""

    prompt: Tokens
    max_new_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    until: Callable[[str], bool] | None = None  # stops early once the text so far satisfies it
    # From the tokens so far to those that may follow. The likeliest is taken, and none ends the completion.
    options: Callable[[Tokens], Sequence[int]] | None = None
    constraint: Callable[[], Constraint] | None = None  # makes a new one, as a request may be tried again


@dataclass(frozen=True)
class Completion:
    text: str  # without the end-of-sequence token
    finished: bool = True  # it ended with that token, and was not cut off
    prompt: Tokens = ()
    tokens: Tokens = ()  # as sampled, with that token
    logprobs: tuple[float, ...] = ()  # the sampler's, for the leading tokens that it drew
    entropy: float = 0.0  # mean over the drawn tokens, in nats
    tail_start: int | None = None  # where the last `region.tokens` tokens begin in the text
    option_logits: tuple[Sequence[float], ...] = ()  # for each token, where its request had options
    starts_in_thought: bool = False  # its prompt has opened a thought
    counted: int = 0  # its number of tokens, where a server or another process holds the tokens themselves

    @property
    def length(self) -> int:
        return len(self.tokens) or self.counted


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
class Batch:
    """This process's share of a step's samples, and how their loss is taken."""

    samples: Sequence[Sample]
    temperature: float
    divisor: int  # of the summed loss; the same in every process
    kl: float = 0.0  # the weight of the penalty for leaving the adapter as it was at the first batch with one


@dataclass(frozen=True)
class Work:
    """The most that is asked of a model at once."""

    sequences: int
    tokens: int  # of the longest, prompt included
    trains: bool


@dataclass(frozen=True)
class Plan:
    """The sizes that fit the memory."""

    slots: int
    cache_tokens: int
    micro_batch_tokens: int
    checkpointing: bool
    estimate_gb: float
    in_integers: bool = False  # which need more memory than bf16


class Table(NamedTuple):
    """Results as text, for a terminal, a Markdown file or a page."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def question_key(asked: str) -> str:
    """Two questions are the same if they differ only in letter case and spacing."""
    return " ".join(asked.casefold().split())


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def derive_seed(*parts: object) -> int:
    """The seed of one random stream. It depends on `parts` alone, on every machine."""
    digest = hashlib.sha256("\x1f".join(map(str, parts)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def attempt_seed(seed: int, problem: Problem, draw: int) -> int:
    """Outside training, a problem's random streams are the same for every model."""
    return derive_seed(seed, "eval", problem.asked, draw)
