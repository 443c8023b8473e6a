"""Every setting, with its bounds and meaning.

The defaults are the paper's, so a stored run that lacks a newer key is unchanged.
"""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from afcurl.core.config.values import (
    FOLDED,
    BelowOne,
    Count,
    Positive,
    Real,
    Reals,
    Share,
    Text,
    Texts,
    Weight,
    Whole,
    as_day,
    as_json_schema,
    known_device,
    known_encoding,
)


def _setting(default: Any, meaning: str) -> Any:
    return Field(default, description=meaning)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Sampling(Section):
    temperature: Weight = _setting(0.7, "How freely tokens are drawn. 0 is greedy. A model's own settings are ignored.")
    top_p: Annotated[Real, Field(gt=0, le=1)] = _setting(
        0.9, "Draw among the likeliest tokens that hold this share of the probability."
    )
    max_new_tokens: Positive = _setting(512, "The longest completion.")
    greedy: bool = _setting(False, "Validate, measure, ask and export at temperature 0. Rewards and --k still sample.")
    constrained: bool = _setting(False, "Outside training, let the model write only calls that the functions allow.")

    def in_use(self, k: int = 1) -> Self:
        """Outside training, for `k` completions of each problem."""
        return self.model_copy(update={"temperature": 0.0}) if self.greedy and k == 1 else self


class Teach(Section):
    enabled: bool = _setting(False, "Teach the labels or worked solutions that the data has. Off, every step rewards.")
    what: Annotated[Literal["auto", "labels", "solutions"], FOLDED] = _setting(
        "auto", "labels or solutions. Of data with both, auto takes the solutions if half the rows have one."
    )
    steps: Count = _setting(0, "The first steps teach, and the rest reward. 0 is all on labels, and suits solutions.")
    lr: Weight = _setting(0.0, "The highest learning rate in teaching. 0 takes optimizer.lr.")
    warmup_steps: Count = _setting(10, "Steps over which that rate is reached. It then falls to a tenth.")
    balanced: bool = _setting(True, "Teach every label equally often, unless it has very few rows.")
    thoughts: bool = _setting(False, "Teach each solution whole, with its thought, as in distilling a model.")
    label_tokens: bool = _setting(False, "Give each label one token, with a trained row, and the shortest prompt.")
    swap: bool = _setting(False, "In calls, swap each value that is copied from the request for another row's.")
    dev_after: Count = _setting(0, "After this step, validation ends and the dev rows are taught too. 0 is never.")

    @property
    def shows_solutions(self) -> bool:
        """A run stores `solutions` if that is what `auto` came to."""
        return self.enabled and self.what == "solutions"

    @property
    def shows_golds(self) -> bool:
        return self.enabled and not self.shows_solutions


class Teacher(Section):
    model: Text = _setting("", "A larger model that writes worked solutions: a hub id, a folder or a server's address.")
    system: Text = _setting(
        "Solve the problem in a few short steps. Then give the final answer in the format {marker}.",
        "The teacher's instruction.",
    )
    rows: Positive = _setting(1200, "The most rows that it is asked to solve.")
    samples: Positive = _setting(1, "Its tries at a row. The first is greedy, and the shortest right one is kept.")
    max_new_tokens: Positive = _setting(256, "Its longest completion.")
    keep: Annotated[Literal["auto", "sums", "prose"], FOLDED] = _setting(
        "auto", "What is taught of a reply: its sums, or its prose. auto is sums if most replies need three at most."
    )


class Budget(Section):
    tokens: Count = _setting(
        0, "Make the model right within so many tokens. At 0, one is picked only for answers alone."
    )
    tries: Annotated[Count, Field(le=64)] = _setting(
        3, "Under a budget, the model's own tries at a solution for a row. Each is made only if the last failed."
    )
    room: Positive = _setting(1024, "The tokens that stand for no limit, where a run is compared with that.")


class Size(Section):
    max_mb: Weight = _setting(0.0, "Choose the others so that the GGUF file has at most so many MB. 0 is no limit.")
    layers: Count = _setting(0, "Train and ship only the first so many layers. 0 is all.")
    last_layers: Count = _setting(0, "Take so many of `size.layers` from the base's end, and leave out its middle.")
    vocabulary: Count = _setting(0, "Keep so many tokens: every byte, then the data's own, then common ones. 0 is all.")
    precision: Annotated[Literal["", "f16", "q8_0", "q4_0"], FOLDED] = _setting(
        "", "That of a GGUF file, unless `export` is given one: f16, q8_0 or q4_0. Empty is f16."
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.last_layers > self.layers:
            raise ValueError(f"size.last_layers is a part of size.layers, so set that to {self.last_layers} or more")
        return self

    @property
    def is_limited(self) -> bool:
        return bool(self.layers or self.vocabulary or self.max_mb)


class Focus(Section):
    enabled: bool = _setting(True, "Weight the answer's tokens above the working. Off, every weight is 1.")
    answer: Weight = _setting(1.0, "The weight of each token from the first marker on.")
    reasoning: Weight = _setting(0.2, "The weight of each token before it.")


class Baseline(Section):
    kind: Annotated[Literal["ema", "batch", "none"], FOLDED] = _setting(
        "ema", "What a reward is compared with: ema (a moving average), batch (the step's mean) or none."
    )
    rate: Share = _setting(0.05, "How far the moving average moves in a step.")
    start: Real = _setting(0.0, "The moving average's first value.")
    by_label: bool = _setting(False, "Compare a completion with those that chose the same label.")
    balance: Weight = _setting(0.15, "With by_label, how firmly a label's share is held to its share of the golds.")


class Optimizer(Section):
    lr: Annotated[Real, Field(gt=0)] = _setting(2e-5, "AdamW's learning rate.")
    betas: tuple[BelowOne, BelowOne] = _setting((0.9, 0.9), "AdamW's two decay rates.")
    eps: Annotated[Real, Field(gt=0)] = _setting(1e-8, "What AdamW adds to its divisor.")
    weight_decay: Weight = _setting(0.0, "AdamW's pull of the adapter towards zero.")
    clip: Annotated[Real, Field(gt=0)] = _setting(1.0, "The largest gradient norm.")
    average: BelowOne = _setting(
        0.0, "What is validated and shipped is a moving average of the adapter, which keeps this share in a step."
    )


class Lora(Section):
    rank: Positive = _setting(8, "The adapter's rank.")
    targets: Texts = _setting((), "The layers that it changes, such as [q_proj, v_proj]. Empty is all in the blocks.")
    alpha: Annotated[Real, Field(gt=0)] = _setting(16, "The adapter's output is scaled by alpha / rank.")
    dropout: BelowOne = _setting(0.05, "The share of the adapter's inputs that an update drops.")


class Validation(Section):
    every: Count = _setting(100, "Steps between validations. One also comes first and last. 0 turns all off.")
    problems: Positive = _setting(15, "The most dev problems in a validation.")
    held_out: Count = _setting(
        0, "Without dev, the problems to hold out of each data set. 0 holds out validation.problems in all."
    )
    stratified: bool = _setting(False, "Hold out some of every label, or the end of a log that is ordered in time.")
    ship_best: bool = _setting(False, "Measure, ask and export the step that validated best, and not the last.")
    patience: Count = _setting(0, "Stop after this many validations without a new best. With 0, take every step.")


class Log(Section):
    tensorboard: bool = _setting(False, "Also write metrics to RUN/tensorboard. Needs the tensorboard extra.")
    wandb: bool = _setting(False, "Also send metrics and settings to Weights & Biases. Needs the wandb extra.")


class Runtime(Section):
    device: Annotated[str, FOLDED, AfterValidator(known_device)] = _setting(
        "auto", "cuda, cuda:N, mps or cpu. auto prefers them in that order."
    )
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "float16"], FOLDED] = _setting(
        "auto",
        "float32, bfloat16 or float16. auto is bfloat16 where the hardware computes in it, float16 on older "
        "CUDA cards unless the model overflows in it, else float32, with products in integers on x86 and Arm CPUs. "
        "A CPU without AMX also takes integers where the memory allows.",
    )
    quantize: Annotated[Literal["none", "int8"], FOLDED] = _setting(
        "none", "int8 halves the memory of the frozen blocks. none leaves them as they are."
    )
    memory_gb: Weight = _setting(
        0.0, "The memory plan's budget, in 10^9 bytes. 0 is 90% of what is free, shared among a host's processes."
    )
    slots: Count = _setting(0, "The most completions sampled at once. 0 is 32, or 256 with CUDA.")
    micro_batch_tokens: Count = _setting(
        0, "The most tokens in one pass of the update, which never splits a sample. 0 is 1,024, or 16,384 with CUDA."
    )
    kernels: bool = _setting(True, "On a CPU, compile and use afcurl's own kernels. They round differently.")
    trust_remote_code: bool = _setting(False, "Let a model run code of its own.")
    allow_changed_weights: bool = _setting(False, "Use a run although its base's weights are not those it trained on.")
    timeout_seconds: Annotated[Real, Field(ge=0.1, le=1e6)] = _setting(
        600.0, "The longest wait for another process of a job, or for one request to a server."
    )
    retries: Annotated[Count, Field(le=20)] = _setting(3, "Further tries of a request to a server.")
    requests: Annotated[Positive, Field(le=256)] = _setting(4, "Requests to a server at once.")


class Prompt(Section):
    system: Text = _setting(
        "You are an expert competition mathematician. Directly give the final numerical answer "
        r"in the format \boxed{}. Do NOT show any reasoning steps.",
        "The instruction before every question. {marker} stands for the format of a marked answer.",
    )
    max_tokens: Count = _setting(384, "Training leaves out longer prompts. 0 fits it to the data, up to 4,096.")
    tools: bool = _setting(True, "Show the model a row's tools. One that has learned them all is faster without.")
    template: str = _setting("", "A chat template in Jinja, in place of the model's own.")
    template_args: dict[str, bool | int | float | str] = _setting(
        {}, "Arguments of the chat template, each set as prompt.template_args.NAME, such as enable_thinking."
    )
    date: Annotated[str, BeforeValidator(as_day)] = _setting(
        "2024-07-26", "The day that a chat template writes as today's, so that no prompt changes at midnight."
    )


class Mix(Section):
    correct: Weight = Field(description="The reward for a right answer.")
    format: Weight = Field(description="The reward for a marked answer.")
    length: Weight = Field(description="The reward for ending early.")


class Curriculum(Section):
    enabled: bool = _setting(
        True, "Move the reward from curriculum.start to curriculum.end. Off, it is the end from step 1."
    )
    phase1_steps: Count = _setting(100, "Steps with the rewards of curriculum.start.")
    ramp_steps: Count = _setting(100, "Steps over which they then move to curriculum.end.")
    start: Mix = _setting(Mix(correct=0.0, format=1.0, length=0.5), "In phase 1.")
    end: Mix = _setting(Mix(correct=1.0, format=0.2, length=0.1), "After the ramp.")


class Columns(Section):
    prompt: Text = _setting(
        "",
        "The question's column, or a template such as 'Heat {heat:.1f}'. Empty finds it by name. "
        "In a file without a header, columns are 1, 2 and so on.",
    )
    answer: Text = _setting("", "The gold's column. Empty finds it by name.")
    solution: Text = _setting("", "The column of worked solutions. Empty finds it by name.")
    target: Text = _setting("", "A table's column to predict. The question is written from the other columns.")
    use: Texts = _setting((), "With target, the only columns of the question.")
    drop: Texts = _setting((), "With target, columns to leave out of the question.")
    keep: Texts = _setting((), "With target, columns to keep although they seem to give it away.")
    names: Texts = _setting((), "Words for the labels 0, 1, 2 and so on, such as [ok, failure].")
    sheet: Text = _setting("", "The sheet of a workbook that has problems on several.")
    decimal: Literal["", ".", ","] = _setting(
        "", "The file's decimal mark, a point or a comma, where its numbers leave that in doubt."
    )
    encoding: Annotated[str, AfterValidator(known_encoding)] = _setting(
        "", "That of a text file which is not UTF-8 or UTF-16, such as cp1252."
    )
    option_by: Annotated[Literal["auto", "letter", "text", "index0", "index1"], FOLDED] = _setting(
        "auto", "How a gold names its option: by letter, by text, or by a number from 0 (index0) or from 1 (index1)."
    )


class Region(Section):
    kind: Annotated[Literal["boxed", "delimiter", "tag", "tail", "json", "regex", "function"], FOLDED] = _setting(
        "boxed", "Where the answer stands: boxed, delimiter, tag, tail, json, regex or function."
    )
    delimiter: Text = _setting("Answer:", "For the kind delimiter, the text before the answer.")
    tag: Text = _setting("answer", "For the kind tag, the name of the tag around the answer.")
    tokens: Positive = _setting(16, "For the kind tail, how many last tokens are read.")
    pattern: Text = _setting("", "For the kind regex, the expression that finds the answer.")
    function: Text = _setting("", "For the kind function, FILE.py:NAME of the one that finds the answer.")
    example: Text = _setting("", "For regex, function or json, a marked answer such as 'Decision = {answer};'.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needs = {"delimiter": ["delimiter"], "tag": ["tag"], "regex": ["pattern"], "function": ["function"]}
        for key in needs.get(self.kind, []):
            if not getattr(self, key).strip():
                raise ValueError(f"the kind '{self.kind}' needs region.{key}")
        needs_example = self.kind in ("regex", "function") or (self.kind == "json" and self.example)
        if needs_example and self.example.count("{answer}") != 1:
            raise ValueError("a rule needs region.example, a marked answer such as 'Decision = {answer};'")
        return self


class Grading(Section):
    kind: Annotated[Literal["auto", "math", "exact", "choice", "number", "json", "function"], FOLDED] = _setting(
        "auto", "How an answer is judged: auto, math, choice, exact, number, json or function."
    )
    choices: Texts = _setting((), "The labels. Empty finds them in the golds.")
    relative_tolerance: Weight = _setting(1e-6, "For the kind number, the error allowed as a share of the gold.")
    absolute_tolerance: Weight = _setting(0.0, "For the kind number, the error allowed outright.")
    function: Text = _setting("", "FILE.py:NAME of your own grader.")
    json_schema: Annotated[str, AfterValidator(as_json_schema)] = _setting(
        "", "A JSON Schema, or its file. What breaks it is no answer."
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.kind == "function" and not self.function:
            raise ValueError("the kind 'function' needs grader.function, such as 'rewards.py:grade'")
        if self.function and self.kind not in ("auto", "function"):
            raise ValueError(f"the kind '{self.kind}' would ignore grader.function, so set grader.kind=function")
        return self


class Guide(Section):
    steps: Count = _setting(0, "The first steps, in which a completion without a valid answer may be guided to one.")
    share: Share = _setting(0.6, "The share of such completions that are guided.")


class Reward(Section):
    strict: bool = _setting(False, "Pay nothing unless a completion ends by itself with one valid answer.")
    samples: Annotated[Positive, Field(le=1024)] = _setting(
        1, "Completions of each problem in a step. Several are a group, whose mean is their baseline."
    )
    standardise: bool = _setting(False, "Divide a group's advantages by their standard deviation, as GRPO does.")
    kl: Weight = _setting(0.0, "The weight of a penalty for drifting from the model that the reward stage began with.")
    function: Texts = _setting((), "FILE.py:NAME of your own reward, or a list of them. It needs no gold or marker.")
    weights: Reals = _setting((), "One for each function. Empty is 1 for each.")
    with_gold: bool = _setting(False, "Add the functions to the built-in reward, and teach as without them.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.weights and len(self.weights) != len(self.function):
            raise ValueError(f"reward.weights has {len(self.weights)} weights for {len(self.function)} functions")
        return self

    @property
    def is_users(self) -> bool:
        """The user's functions are all of it."""
        return bool(self.function) and not self.with_gold


class ReadingSettings(NamedTuple):
    """What decides how a file becomes problems."""

    columns: Columns
    grader: Grading
    reward: Reward


class JudgeSettings(NamedTuple):
    """What decides how a model is asked for its answer, and how that is found and graded."""

    system: str
    region: Region
    grader: Grading


class ModelSettings(NamedTuple):
    """What decides how a model is opened, and how much memory it needs."""

    model: str
    prompt: Prompt
    region: Region
    sampling: Sampling
    lora: Lora
    runtime: Runtime
    seed: int
    samples_in_step: int


class Config(Section):
    model: Annotated[Text, Field(min_length=1)] = _setting(
        "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B", "The base model: a hub id or a folder."
    )
    init: Text = _setting("", "A run or a LoRA adapter to start from, which is then the base that is compared with.")
    replay: bool = _setting(True, "With init, also train and validate on the rows of that run.")
    data: Annotated[Texts, Field(min_length=1)] = _setting(
        ("gsm8k:train", "math:train"), "What to train on: files, benchmarks, hub ids or built-in tasks."
    )
    dev: Text = _setting("", "The problems to validate on. Empty holds some out of data.")
    test: Texts = _setting((), "Test sets. Training leaves out the problems that it shares with them.")
    steps: Positive = _setting(600, "Optimiser steps in the run, of both stages.")
    batch_size: Positive = _setting(1, "Problems in a step.")
    seed: Whole = _setting(42, "Decides every random draw.")
    save_every: Count = _setting(
        200, "Steps between checkpoints. The last step and the best validated one are always saved."
    )
    save_minutes: Weight = _setting(
        10.0, "Also save after the first step that ends this long after the last save. 0 turns that off."
    )
    keep_checkpoints: Count = _setting(3, "How many of save_every's checkpoints are kept. 0 keeps all.")

    teach: Teach = Teach()
    teacher: Teacher = Teacher()
    budget: Budget = Budget()
    size: Size = Size()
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

    @property
    def for_reading(self) -> ReadingSettings:
        return ReadingSettings(self.columns, self.grader, self.reward)

    @property
    def for_judge(self) -> JudgeSettings:
        return JudgeSettings(self.prompt.system, self.region, self.grader)

    @property
    def for_model(self) -> ModelSettings:
        return ModelSettings(*(getattr(self, name) for name in ModelSettings._fields))

    def is_due(self, step: int, every: int) -> bool:
        return step == self.steps or (every > 0 and step % every == 0)

    @property
    def grades_with_users_code(self) -> bool:
        return bool(self.grader.function or self.region.function or self.reward.function)

    @property
    def teaches_itself(self) -> bool:
        return bool(self.budget.tokens and self.budget.tries and self.teach.enabled and not self.teacher.model)

    @property
    def samples_in_step(self) -> int:
        return self.batch_size * self.reward.samples

    @property
    def taught_steps(self) -> int:
        return min(self.teach.steps or self.steps, self.steps) if self.teach.enabled else 0

    def validates_at(self, step: int) -> bool:
        """Also where a stage ends, so that what each added can be seen."""
        if 0 < self.teach.dev_after <= step:
            return step == self.teach.dev_after
        return step == self.taught_steps or self.is_due(step, self.validation.every)

    def in_use(self, k: int = 1) -> Self:
        return self.model_copy(update={"sampling": self.sampling.in_use(k)})
