"""The part of a model that reads and writes text, and its layers that get LoRA. It may also see or hear."""

from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D

# Their kernels read out_proj's weight and never call it, so PEFT refuses an adapter that has it.
_MAMBAS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")


def text_body(model: Any) -> Any:
    """From ids to hidden states."""
    return getattr(model.base_model, "language_model", model.base_model)


def non_text_parameters(model: Any) -> set[int]:
    """The ids of the parameters that text never meets."""
    used = [*text_body(model).parameters(), *model.get_output_embeddings().parameters()]
    return {*map(id, model.base_model.parameters())} - {*map(id, used)}


def block_linears(model: Any) -> dict[str, Any]:
    """The layers that get LoRA, by name."""
    of_text, is_mamba = set(text_body(model).modules()), model.config.model_type in _MAMBAS
    return {
        name: module
        for name, module in model.named_modules()
        if type(module) in (nn.Linear, Conv1D)
        and any(part.isdigit() for part in name.split("."))
        and module in of_text
        and not (is_mamba and name.endswith(".out_proj"))
    }
