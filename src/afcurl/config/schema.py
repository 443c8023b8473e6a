"""Every setting and its bounds. The defaults are the paper's, so a stored run that lacks a newer key is unchanged."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _as_typed(text: str) -> str:
    if re.search("[\b\f]", text):
        raise ValueError(r"between double quotes TOML reads \b and \f as control characters, so use single quotes")
    return text


def _known_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise ValueError("it must be auto, cpu, mps, cuda or cuda:N")
    return name


_FOLDED = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Real = Annotated[float, BeforeValidator(_not_a_switch)]
Positive = Annotated[Whole, Field(ge=1)]
Count = Annotated[Whole, Field(ge=0)]
Weight = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]
BelowOne = Annotated[Real, Field(ge=0, lt=1)]
Text = Annotated[str, AfterValidator(_as_typed)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Sampling(Section):
    temperature: Weight = 0.7
    top_p: Annotated[Real, Field(gt=0, le=1)] = 0.9
    max_new_tokens: Positive = 512


class Focus(Section):
    enabled: bool = True
    answer: Weight = 1.0
    reasoning: Weight = 0.2


class Baseline(Section):
    kind: Annotated[Literal["ema", "batch", "none"], _FOLDED] = "ema"
    rate: Share = 0.05
    start: Real = 0.0
    by_label: bool = False
    balance: Weight = 0.15


class Optimizer(Section):
    lr: Annotated[Real, Field(gt=0)] = 2e-5
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.9)
    eps: Annotated[Real, Field(gt=0)] = 1e-8
    weight_decay: Weight = 0.0
    clip: Annotated[Real, Field(gt=0)] = 1.0


class Lora(Section):
    rank: Positive = 8
    alpha: Annotated[Real, Field(gt=0)] = 16
    dropout: BelowOne = 0.05


class Validation(Section):
    every: Count = 100
    problems: Positive = 15
    held_out: Count = 0


class Log(Section):
    tensorboard: bool = False


class Runtime(Section):
    device: Annotated[str, _FOLDED, AfterValidator(_known_device)] = "auto"
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "float16"], _FOLDED] = "auto"
    quantize: Annotated[Literal["none", "int8"], _FOLDED] = "none"
    memory_gb: Weight = 0.0
    slots: Positive = 32
    micro_batch_tokens: Positive = 1024
    trust_remote_code: bool = False
    timeout_seconds: Annotated[Real, Field(ge=0.1, le=1e6)] = 600.0
    retries: Annotated[Count, Field(le=20)] = 3
    requests: Annotated[Positive, Field(le=256)] = 4


class Prompt(Section):
    system: Text = (
        "You are an expert competition mathematician. Directly give the final numerical answer "
        r"in the format \boxed{}. Do NOT show any reasoning steps."
    )
    max_tokens: Positive = 384
    template_args: dict[str, bool | int | float | str] = {}


class Mix(Section):
    correct: Weight
    format: Weight
    length: Weight


class Curriculum(Section):
    enabled: bool = True
    phase1_steps: Count = 100
    ramp_steps: Count = 100
    start: Mix = Mix(correct=0.0, format=1.0, length=0.5)
    end: Mix = Mix(correct=1.0, format=0.2, length=0.1)


class Columns(Section):
    prompt: Text = ""
    answer: Text = ""
    sheet: Text = ""
    decimal: Literal["", ".", ","] = ""


class Region(Section):
    kind: Annotated[Literal["boxed", "delimiter", "tag", "tail", "regex", "function"], _FOLDED] = "boxed"
    delimiter: Text = "Answer:"
    tag: Text = "answer"
    tokens: Positive = 16
    pattern: Text = ""
    function: Text = ""
    example: Text = ""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needs = {"delimiter": ["delimiter"], "tag": ["tag"], "regex": ["pattern"], "function": ["function"]}
        for key in needs.get(self.kind, []):
            if not getattr(self, key).strip():
                raise ValueError(f"the kind '{self.kind}' needs region.{key}")
        if self.kind in ("regex", "function") and self.example.count("{answer}") != 1:
            raise ValueError("a rule needs region.example, a marked answer such as 'Decision = {answer};'")
        return self


class Grading(Section):
    kind: Annotated[Literal["auto", "math", "exact", "choice", "number", "function"], _FOLDED] = "auto"
    choices: Texts = ()
    relative_tolerance: Weight = 1e-6
    absolute_tolerance: Weight = 0.0
    function: Text = ""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.kind == "function" and not self.function:
            raise ValueError("the kind 'function' needs grader.function, such as 'rewards.py:grade'")
        if self.function and self.kind not in ("auto", "function"):
            raise ValueError(f"the kind '{self.kind}' would ignore grader.function, so set grader.kind=function")
        return self


class Guide(Section):
    steps: Count = 0
    share: Share = 0.6


class Reward(Section):
    strict: bool = False


class Config(Section):
    model: Annotated[Text, Field(min_length=1)] = "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B"
    data: Annotated[Texts, Field(min_length=1)] = ("gsm8k:train", "math:train")
    dev: Text = ""
    test: Texts = ()
    steps: Positive = 600
    batch_size: Positive = 1
    seed: Whole = 42
    save_every: Count = 200
    save_minutes: Weight = 10.0
    keep_checkpoints: Count = 3

    sampling: Sampling = Sampling()
    focus: Focus = Focus()
    baseline: Baseline = Baseline()
    optimizer: Optimizer = Optimizer()
    lora: Lora = Lora()
    validation: Validation = Validation()
    runtime: Runtime = Runtime()
    prompt: Prompt = Prompt()
    curriculum: Curriculum = Curriculum()
    columns: Columns = Columns()
    region: Region = Region()
    grader: Grading = Grading()
    guide: Guide = Guide()
    reward: Reward = Reward()
    log: Log = Log()

    def is_due(self, step: int, every: int) -> bool:
        return step == self.steps or (every > 0 and step % every == 0)
