"""The adapter that a run starts from: another run's, or one that PEFT saved."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from afcurl.core.config import Config, override
from afcurl.core.config.loading import flatten
from afcurl.core.errors import AfcurlError
from afcurl.core.types import ADAPTER_CONFIG, ADAPTER_FILES
from afcurl.core.weights import model_file
from afcurl.runs.folder import RunFolder

_SIZES = ("lora.rank", "lora.alpha")
_NOT_PLAIN = ("use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias", "alora_invocation_tokens")


class Initial(NamedTuple):
    files: Mapping[str, bytes]
    settings: Mapping[str, Any]  # that come with it


def read_initial(name: str) -> Initial:
    if (run := RunFolder(Path(name))).exists:
        return Initial(run.adapter_at("auto")[0], _handed_down(run.config()))
    if not all(paths := [model_file(name, file) for file in ADAPTER_FILES]):
        raise AfcurlError(f"--init {name} is neither a run nor an adapter with {' and '.join(ADAPTER_FILES)}.")
    files = {path.name: path.read_bytes() for path in paths if path}
    try:
        own = json.loads(files[ADAPTER_CONFIG])
        if unusual := [key for key in _NOT_PLAIN if own.get(key)] + ["peft_type"] * (own["peft_type"] != "LORA"):
            raise AfcurlError(f"--init takes plain LoRA, but {name} has {unusual[0]}. Merge it, and use --model.")
        sizes = {
            "lora.rank": own["r"],
            "lora.alpha": own["lora_alpha"] * own["r"] ** (0.5 * bool(own.get("use_rslora"))),
        }
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise AfcurlError(f"The {ADAPTER_CONFIG} of {name} is not that of a LoRA adapter.") from error
    return Initial(files, sizes | ({"model": base} if (base := own.get("base_model_name_or_path")) else {}))


def with_initial(config: Config, chosen: Collection[str], run: RunFolder) -> tuple[Config, set[str]]:
    """What comes with the adapter counts as chosen. Once the run has begun, the adapter's folder is not read again."""
    if not config.init:
        return config, set(chosen)
    begun = run.config() if run.exists else None
    settings = _handed_down(begun) if begun and begun.init else read_initial(config.init).settings
    given = flatten(config.model_dump())
    for key in (key for key in _SIZES if key in chosen and given[key] != settings[key]):
        raise AfcurlError(
            f"{key} is {settings[key]:g} in {config.init}, so it cannot be {given[key]:g}. Leave it unset."
        )
    return override(config, {key: settings[key] for key in settings if key not in chosen}), {*chosen, *settings}


def _handed_down(config: Config) -> dict[str, Any]:
    """An adapter has learned to answer its own prompt, in its own marker."""
    keys = ("model", *_SIZES, "lora.targets", "prompt.system", "prompt.date", "prompt.template_args.", "region.")
    return {key: value for key, value in flatten(config.model_dump()).items() if key.startswith(keys)}
