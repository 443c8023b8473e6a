"""A model and its tokenizer, from the hub or a folder."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from datetime import date
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
)
from transformers.utils.logging import set_tqdm_hook

from afcurl.core.errors import AfcurlError, first_line
from afcurl.core.shape import Shape
from afcurl.policy.chat import Chat
from afcurl.policy.text_model import non_text_parameters
from afcurl.policy.trimming import reshaped_tokenizer

_ASKING_THE_DAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_ROUND_TRIP = "Two words, then 12 more."


def load_chat(
    name: str,
    system: str,
    template_args: Mapping[str, Any],
    trust_remote_code: bool,
    day: str,
    template: str = "",
    shape: Shape | None = None,
) -> Chat:
    """Reads no weights, so that a mistake in the model's name or the prompts shows at once."""
    config = _config(name, trust_remote_code)
    tokenizer = _load(AutoTokenizer, name, trust_remote_code)
    _check_round_trip(tokenizer, name)
    tokenizer.chat_template = template or tokenizer.chat_template
    if tokenizer.chat_template:
        tokenizer.chat_template = _on_day(tokenizer.get_chat_template(), date.fromisoformat(day))
    stop_ids = [
        token for own in (config.get_text_config(), config) for token in _as_list(getattr(own, "eos_token_id", None))
    ]
    with suppress(OSError):  # generation_config.json is optional
        stop_ids += _as_list(GenerationConfig.from_pretrained(name).eos_token_id)
    if shape:
        tokenizer = reshaped_tokenizer(tokenizer, shape)
        tokenizer.chat_template = shape.template or tokenizer.chat_template
        if shape.tokens:
            stop_ids = [shape.tokens.index(token) for token in stop_ids if token in shape.tokens]
    return Chat(tokenizer, system, template_args, stop_ids, shape)


def model_type(name: str, trust_remote_code: bool) -> str:
    return str(_config(name, trust_remote_code).get_text_config().model_type)


def load_outline(name: str, trust_remote_code: bool) -> Any:
    """The model's modules and shapes, without weights or memory."""
    config = _config(name, trust_remote_code)
    try:
        with torch.device("meta"):
            return _class_for(config).from_config(config, trust_remote_code=trust_remote_code)
    except ValueError as error:
        raise AfcurlError(f"'{name}' is not a model that writes text: {first_line(error)}") from error


def load_model(name: str, trust_remote_code: bool) -> Any:
    """On the CPU, frozen, with dropout off and without the sampling settings that its authors shipped.

    The weights keep the file's number type, so they are only mapped, and take no memory until they are read.
    """
    kind = _class_for(_config(name, trust_remote_code))
    options = {"dtype": "auto", "output_loading_info": True, "ignore_mismatched_sizes": True}
    with without_bars():
        model, found = _load(kind, name, trust_remote_code, **options)
    unread, weights = non_text_parameters(model), dict(model.named_parameters())
    invented = [*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])]
    if lacking := sorted(key for key in invented if id(weights.get(key)) not in unread):
        raise AfcurlError(
            f"The model '{name}' lacks {len(lacking)} of its weights, or has them in another shape "
            f"(first: {lacking[0]}). They would be random. Download or save the model again."
        )
    model.generation_config = GenerationConfig()
    return model.eval().requires_grad_(False)


@contextmanager
def without_bars() -> Iterator[None]:
    """Those of transformers, which a caller's progress=False would not reach. A download keeps its own."""
    before = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(before)


def _class_for(config: Any) -> Any:
    is_only_multimodal = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    return (
        AutoModelForImageTextToText
        if is_only_multimodal and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
        else AutoModelForCausalLM
    )


def _check_round_trip(tokenizer: Any, name: str) -> None:
    """Some versions of transformers give a tokenizer another one's rules, and it then drops every space."""
    ids = tokenizer.encode(_ROUND_TRIP, add_special_tokens=False)
    text = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
    if text.count(" ") < _ROUND_TRIP.count(" ") and tokenizer.unk_token_id not in ids:
        raise AfcurlError(
            f"The tokenizer of '{name}' turns {_ROUND_TRIP!r} into {text!r:.80}, so it would spoil every prompt. Check "
            f"that its files are whole, and upgrade transformers ({version('transformers')} is installed)."
        )


def _on_day(template: str, day: date) -> str:
    """The day is written into the template, so that an export has it too."""
    written = _ASKING_THE_DAY.sub(lambda call: json.dumps(day.strftime(call[2])), template)
    return written.replace("strftime_now is defined", "true")


def _config(name: str, trust_remote_code: bool) -> Any:
    """The hub is asked once for each model. A folder may have changed, and is quick to read."""
    if Path(name).is_dir():
        return _load(AutoConfig, name, trust_remote_code)
    return deepcopy(_hub_config(name, trust_remote_code))


@cache
def _hub_config(name: str, trust_remote_code: bool) -> Any:
    return _load(AutoConfig, name, trust_remote_code)


def _load(kind: Any, name: str, trust_remote_code: bool, **options: Any) -> Any:
    if Path(name).is_dir() and not (Path(name) / "config.json").is_file():
        raise AfcurlError(f"The folder {name} holds no config.json. Name a model's folder, a run's folder or a hub id.")
    try:
        return kind.from_pretrained(name, trust_remote_code=trust_remote_code, **options)
    except (OSError, ValueError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise AfcurlError(
                f"The model '{name}' wants to run code of its own. If you trust it, set runtime.trust_remote_code=true."
            ) from error
        raise AfcurlError(
            f"The model '{name}' cannot be loaded: {first_line(error)}\nName a model's folder or a hub id."
        ) from error


def _as_list(ids: int | list[int] | None) -> list[int]:
    return [] if ids is None else [ids] if isinstance(ids, int) else list(ids)
