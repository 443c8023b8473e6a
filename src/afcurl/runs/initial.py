"""The adapter that a run starts from: another run's, or one that PEFT saved."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from math import sqrt
from pathlib import Path
from typing import Any, NamedTuple

from afcurl.core.config import Config, with_defaults
from afcurl.core.config.loading import flatten
from afcurl.core.errors import AfcurlError
from afcurl.core.shape import SHAPE_FILE, SHAPE_KEY, shape_of
from afcurl.core.types import ADAPTER_CONFIG, ADAPTER_FILES, CHAT_TEMPLATE, Problem
from afcurl.core.weights import model_file
from afcurl.problems.formats.rows import fold_name
from afcurl.problems.reader import Reader
from afcurl.runs.choosing import adapter_at, announce_choice, automatic_choice
from afcurl.runs.folder import RunFolder
from afcurl.tasks.task import Task

log = logging.getLogger(__name__)

_SHAPE = ("teach.label_tokens", "size.layers", "size.last_layers", "size.vocabulary", "size.max_mb")
_SIZES = ("lora.rank", "lora.alpha", *_SHAPE)
_NOT_PLAIN = ("use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias", "alora_invocation_tokens")
# The other ways to begin, such as PiSSA and OLoRA, also change the base's weights.
_PLAIN_BEGINNINGS = (True, False, None, "gaussian", "eva", "orthogonal")
# An adapter has learned to answer its own prompt, in its own marker.
_INHERITED = ("model", "lora.targets", *_SIZES, "size.", "prompt.system", "prompt.date", "prompt.template", "region.")
_OF_THE_QUESTION = ("columns.prompt", "columns.use", "columns.drop", "columns.keep", "columns.names")


class Initial(NamedTuple):
    files: Mapping[str, bytes]
    settings: Mapping[str, Any]  # that come with it


class Parent(NamedTuple):
    """The task and the rows of the run that another starts from."""

    task: Task
    train: Sequence[Problem]
    dev: Sequence[Problem]
    has_same_target: bool = True


def read_initial(name: str) -> Initial:
    if (run := RunFolder(Path(name))).exists:
        settings = flatten(run.config().model_dump())
        files, _ = adapter_at(run, automatic_choice(run))
        return Initial(files, {key: value for key, value in settings.items() if key.startswith(_INHERITED)})
    if not all(paths := [model_file(name, file) for file in ADAPTER_FILES]):
        raise AfcurlError(f"--init {name} is neither a run nor an adapter with {' and '.join(ADAPTER_FILES)}.")
    files = {path.name: path.read_bytes() for path in paths if path}
    try:
        peft = json.loads(files[ADAPTER_CONFIG])
        if unusual := _unusual(peft):
            raise AfcurlError(f"--init takes plain LoRA, but {name} has {unusual}. Merge it, and use --model.")
        alpha = peft["lora_alpha"] * sqrt(peft["r"]) if peft.get("use_rslora") else peft["lora_alpha"]
        optional = {"model": peft.get("base_model_name_or_path"), "prompt.template": _chat_template(name)}
        settings = {"lora.rank": peft["r"], "lora.alpha": alpha}
        if exported := model_file(name, SHAPE_FILE):
            files[ADAPTER_CONFIG] = json.dumps(peft | {SHAPE_KEY: json.loads(exported.read_bytes())}).encode()
        shape = shape_of(files)
        sizes = (bool(shape.labels), shape.layers, shape.last_layers, len(shape.tokens), 0)
        settings |= dict(zip(_SHAPE, sizes, strict=True))
        if shape.template:
            settings["prompt.system"] = ""
        if optional["prompt.template"] == shape.template:
            del optional["prompt.template"]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise AfcurlError(f"The {ADAPTER_CONFIG} of {name} is not that of a LoRA adapter.") from error
    return Initial(files, settings | {key: value for key, value in optional.items() if value})


def with_initial(config: Config, fixed: Collection[str]) -> tuple[Config, set[str], Parent | None]:
    """`--init` reuses the earlier run's base model, prompt, answer format and way of writing a question."""
    if not config.init:
        return config, set(fixed), None
    inherited, given = dict(read_initial(config.init).settings), flatten(config.model_dump())
    for key in _SIZES:
        if key in fixed and given[key] != inherited[key]:
            old, new = (str(x[key]).lower().removesuffix(".0") for x in (inherited, given))
            raise AfcurlError(f"{key} is {old} in {config.init}, so it cannot be {new}. Leave it unset.")
    if not (run := RunFolder(Path(config.init))).exists:
        return with_defaults(config, inherited, fixed), {*fixed, *inherited}, None
    announce_choice(run)
    earlier, task = flatten(run.config().model_dump()), run.task()
    names_columns = any(key in fixed for key in ("columns.target", "columns.prompt", "columns.answer"))
    target = config.columns.target if names_columns else earlier["columns.target"]
    has_same_target = fold_name(earlier["columns.target"]) == fold_name(target)
    if has_same_target and target:
        inherited |= {key: earlier[key] for key in ("columns.target", *_OF_THE_QUESTION)}
    if earlier["teach.thoughts"] and not config.reward.is_users:
        inherited["teach.thoughts"] = True
    config = with_defaults(config, inherited, fixed)
    run.check_base(config)
    now = flatten(config.model_dump())
    if not earlier["columns.prompt"] and any(now[key] != earlier[key] for key in _OF_THE_QUESTION):
        task = Task(Reader(), task.kind)
    return config, {*fixed, *inherited}, Parent(task, *_rows_of(run), has_same_target)


def _rows_of(run: RunFolder) -> tuple[list[Problem], list[Problem]]:
    """Without its files of rows, take the problems that its steps and its first validation met."""
    validated = (one for validation in run.validations()[:1] for one in validation["completions"])
    dev = run.rows("dev") or [Problem(one["prompt"], one["answer"]) for one in validated]
    if not (train := run.rows("training")):
        met = (Problem(line["prompt"], line["answer"] or "") for line in run.records("rollouts"))
        train = list(dict.fromkeys(met))
        log.warning(
            "%s did not keep its rows. Only the %d that it met are known, without solutions.", run.path, len(train)
        )
    return train, dev


def _unusual(peft: Mapping[str, Any]) -> str | None:
    if peft["peft_type"] != "LORA":
        return "another peft_type"
    if (beginning := peft.get("init_lora_weights")) not in _PLAIN_BEGINNINGS:
        return f"init_lora_weights={beginning}"
    return next((key for key in _NOT_PLAIN if peft.get(key)), None)


def _chat_template(adapter: str) -> str | None:
    if path := model_file(adapter, CHAT_TEMPLATE):
        return path.read_text(encoding="utf-8")
    path = model_file(adapter, "tokenizer_config.json")
    template = json.loads(path.read_bytes()).get("chat_template") if path else None
    return template if isinstance(template, str) else None
