"""The files beside a model's weights, written so that older versions of transformers read them rightly too."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from afcurl.core.config.schema import Sampling
from afcurl.core.weights import model_file
from afcurl.policy.chat import Chat

_TOKENIZER_CONFIG = "tokenizer_config.json"
# llama.cpp's converter reads a SentencePiece vocabulary from the last two.
_TOKENIZER_FILES = (
    *(_TOKENIZER_CONFIG, "tokenizer.json", "special_tokens_map.json", "vocab.json", "merges.txt"),
    *("tokenizer.model", "added_tokens.json"),
)


def generation_config(chat: Chat, sampling: Sampling) -> Any:
    """Return the decoding with which the run is measured, and nothing of the base's own."""
    drawing = {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": 0}
    return GenerationConfig(
        max_new_tokens=sampling.max_new_tokens,
        eos_token_id=sorted(chat.stop_ids),
        pad_token_id=chat.end_id,
        do_sample=bool(sampling.temperature),
        **(drawing if sampling.temperature else {}),
    )


def write_tokenizer(folder: Path, base: str, chat: Chat, template: str) -> None:
    """A tokenizer that is unchanged keeps the base's own files."""
    chat.tokenizer.chat_template = template
    chat.tokenizer.save_pretrained(folder)
    changes: dict[str, Any] = {"chat_template": template}
    if chat.shape.tokens or chat.shape.labels:
        changes["tokenizer_class"] = "PreTrainedTokenizerFast"  # Every version knows this name.
    else:
        for name in _TOKENIZER_FILES:
            if source := model_file(base, name):
                shutil.copyfile(source, folder / name)
    _write_json(folder / _TOKENIZER_CONFIG, _read_json(folder / _TOKENIZER_CONFIG) | changes)


def keep_base_keys(folder: Path, base: str) -> None:
    """transformers 5 renames keys such as rope_theta, and version 4 would take their defaults without a word."""
    if source := model_file(base, "config.json"):
        _write_json(folder / "config.json", _with_keys_of(_read_json(source), _read_json(folder / "config.json")))


def _with_keys_of(base: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    if base.get("model_type") != saved.get("model_type"):  # Only the text model was loaded.
        base = base.get("text_config", {})
    merged = {**base, **saved}
    if "torch_dtype" in base and "dtype" in saved:
        merged["torch_dtype"] = saved["dtype"]
    for key, value in saved.items():
        if isinstance(value, dict) and "model_type" in value and isinstance(base.get(key), dict):
            merged[key] = _with_keys_of({**base[key], "model_type": value["model_type"]}, value)
    return merged


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes()))


def _write_json(path: Path, value: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
