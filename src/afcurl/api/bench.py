"""How fast this machine trains a model, and in how much memory."""

from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from afcurl.api.calling import progress_of, verb
from afcurl.api.given import Data, Given
from afcurl.core.config import load_config, override, with_options
from afcurl.core.errors import AfcurlError, did_you_mean
from afcurl.progress import Progress
from afcurl.tasks.dataset import read_training
from afcurl.trainer.timing.shapes import SHAPES

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@verb
def bench(
    model: str | PathLike[str] | None = None,
    *,
    shape: str | None = None,
    data: Data | None = None,
    steps: int = 2,
    batch_size: int | None = None,
    max_new_tokens: int | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress | bool | None = None,
) -> dict[str, Any]:
    """Time training steps of the `paper` recipe on a model, or on a named shape with random weights.

    A model gets 16 problems of `data` and 192 new tokens. A shape gets the paper's step: one prompt of
    `prompt.max_tokens`, and 512 new tokens. Every completion is trained on, whatever its reward.
    """
    if shape is not None and (model or data is not None):
        raise AfcurlError("A shape has random weights and prompts. Give --shape, or --model and --data.")
    if shape is not None and shape.lower() not in SHAPES:
        raise AfcurlError(f"There is no shape '{shape}'. There are {', '.join(SHAPES)}.{did_you_mean(shape, SHAPES)}")
    usual = {} if shape else {"model": _MODEL, "data": "arithmetic", "batch_size": 16, "sampling.max_new_tokens": 192}
    given = Given(data)
    typed = with_options(settings, model=model, steps=steps, batch_size=batch_size, max_new_tokens=max_new_tokens)
    config = load_config("paper", usual | typed | given.settings)
    source = given.rows.get(config.data[0], config.data[0])
    problems = () if shape else read_training([source], config.for_reading)[0].problems

    from afcurl.trainer.timing import random_model  # after the checks, as these import torch
    from afcurl.trainer.timing import steps as timing

    if not shape:
        return timing.measure(config, problems, progress_of(progress))
    with TemporaryDirectory(prefix="afcurl-") as folder:
        config = override(config, {"model": folder, "prompt.system": ""})
        random_model.describe(Path(folder), SHAPES[shape.lower()])
        problems = random_model.problems(config.batch_size * config.steps, config.prompt.max_tokens)
        try:
            result = timing.measure(
                config, problems, progress_of(progress), partial(random_model.write_weights, Path(folder))
            )
        except AfcurlError as error:
            raise AfcurlError(str(error).replace(folder, f"The shape '{shape}'")) from error
        return result | {"model": f"{shape} (random weights)"}
