"""How fast this machine trains a model, and in how much memory."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from afcurl.config import load_config, override
from afcurl.errors import AfcurlError, did_you_mean
from afcurl.progress import Progress
from afcurl.tasks.data import load_dataset

_SMOL = {"model_type": "llama", "vocab_size": 49152, "tie_word_embeddings": True}
_KEYS = ("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "intermediate_size")
SHAPES: dict[str, dict[str, Any]] = {
    "paper": {"model_type": "qwen2", "vocab_size": 151936, **dict(zip(_KEYS, (1536, 28, 12, 2, 8960), strict=True))},
    "smollm2-135m": {**_SMOL, **dict(zip(_KEYS, (576, 30, 9, 3, 1536), strict=True))},
    "smollm2-360m": {**_SMOL, **dict(zip(_KEYS, (960, 32, 15, 5, 2560), strict=True))},
}
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def bench(
    model: str | PathLike[str] | None = None,
    *,
    shape: str | None = None,
    data: str | PathLike[str] | None = None,
    steps: int = 2,
    batch_size: int | None = None,
    max_new_tokens: int | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Time training steps of the `paper` recipe on a model, or on a named shape with random weights.

    A model gets 16 problems of `data` and 192 new tokens. A shape gets the paper's step: one prompt of
    `prompt.max_tokens`, and 512 new tokens. Every completion is trained on, whatever its reward.
    """
    if shape is not None and (model or data):
        raise AfcurlError("A shape has random weights and prompts. Give --shape, or --model and --data.")
    if shape is not None and shape.lower() not in SHAPES:
        raise AfcurlError(f"There is no shape '{shape}'. There are {', '.join(SHAPES)}.{did_you_mean(shape, SHAPES)}")
    usual = {} if shape else {"model": _MODEL, "data": "arithmetic", "batch_size": 16, "sampling.max_new_tokens": 192}
    given = {
        "model": model and fspath(model),
        "data": data and fspath(data),
        "steps": steps,
        "batch_size": batch_size,
        "sampling.max_new_tokens": max_new_tokens,
    }
    config = override(load_config("paper", usual), settings or {})
    config = override(config, {key: value for key, value in given.items() if value is not None})
    problems = () if shape else load_dataset(config.data[0], config, "train").problems

    from afcurl.benchmarking import random_model  # after the checks, as these import torch
    from afcurl.benchmarking import steps as timing

    if not shape:
        return timing.measure(config, problems, progress or Progress())
    with TemporaryDirectory(prefix="afcurl-") as folder:
        config = override(config, {"model": folder, "prompt.system": ""})
        random_model.describe(Path(folder), SHAPES[shape.lower()])
        problems = random_model.problems(config.batch_size * config.steps, config.prompt.max_tokens)
        try:
            result = timing.measure(config, problems, progress or Progress(), random_model.write_weights)
        except AfcurlError as error:
            raise AfcurlError(str(error).replace(folder, f"The shape '{shape}'")) from error
        return result | {"model": f"{shape} (random weights)"}
