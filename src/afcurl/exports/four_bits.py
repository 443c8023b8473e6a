"""Matrices in q4_0, rounded so that their products with a task's own inputs change least.

This is GPTQ (Frantar et al., 2023): the error of each rounded column is made up for by the columns that are left.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import gguf
import torch
from gguf import GGMLQuantizationType as Stored
from torch import Tensor
from torch.nn.functional import linear, normalize
from torch.nn.utils.rnn import pad_sequence

from afcurl.core.types import Tokens
from afcurl.exports.merging import Merge
from afcurl.policy.precisions import stored_as

_BLOCK = 32  # weights that share a scale
_LOWEST, _HIGHEST = -8, 7
_DAMPING = 0.02  # of the mean square; it keeps the weights near their values, for inputs unlike these
_COLUMNS_AT_ONCE = 64


@torch.no_grad()
def fitted_matrices(model: Any, merge: Merge, texts: Sequence[Tokens]) -> dict[str, Tensor]:
    """Return the bytes of each q4_0 matrix, by name. Each is fitted to what the rounded ones before it give."""
    ids = pad_sequence([torch.tensor(text) for text in texts], batch_first=True)
    is_text = torch.arange(ids.shape[1]) < torch.tensor([len(text) for text in texts])[:, None]
    matrices: dict[str, Tensor] = {}

    def product(name: str, bias: Tensor | None, padded: Tensor) -> Tensor:
        inputs, weight = padded[is_text], merge.rounded(name, torch.float32)
        if stored_as(name, weight, "q4_0") == Stored.Q4_0:
            matrices[name] = in_four_bits(weight, inputs)
            weight = torch.from_numpy(gguf.dequantize(matrices[name].numpy(), Stored.Q4_0))
        outputs = padded.new_zeros(*ids.shape, len(weight))
        outputs[is_text] = linear(inputs, weight, None if bias is None else bias.float())
        return outputs

    layers = model.model.layers.named_modules(prefix="model.layers")
    projections = {name: module for name, module in layers if isinstance(module, torch.nn.Linear)}
    for name, module in projections.items():
        module.forward = partial(product, f"{name}.weight", module.bias)  # type: ignore[method-assign]
    # The padding follows the text, so causal attention never reads it.
    model.model(inputs_embeds=merge.exact("model.embed_tokens.weight")[ids], use_cache=False)
    for module in projections.values():
        del module.forward
    return matrices


def in_four_bits(weight: Tensor, inputs: Tensor) -> Tensor:
    """Return the rows of `weight` as q4_0 blocks. `inputs` has a row for each token that it multiplies."""
    moments = _moments(inputs)
    scales = _scales(weight)
    # The columns that matter most are rounded first, while most others can still make up for them.
    order = moments.diagonal().argsort(descending=True, stable=True)
    steps = scales.float().repeat_interleave(_BLOCK, dim=1)
    levels = _levels(weight.T[order], steps.T[order], _spread(moments[order][:, order]))
    return _packed(levels[order.argsort()].T, scales)


def _moments(inputs: Tensor) -> Tensor:
    """Each token counts alike. The first has values so large that the others would otherwise count for nothing."""
    directions = normalize(inputs, dim=1)
    moments = directions.T @ directions
    moments.diagonal().add_(_DAMPING * len(inputs) / len(moments))
    return moments


def _scales(weight: Tensor) -> Tensor:
    """As in llama.cpp, a block's largest weight gets the lowest level."""
    blocks = weight.unflatten(1, (-1, _BLOCK))
    largest = blocks.gather(2, blocks.abs().argmax(2, keepdim=True))[..., 0]
    return torch.div(largest, _LOWEST).half()


def _spread(moments: Tensor) -> Tensor:
    """Row i says how far each later column moves for a unit of error in column i."""
    # This is the upper Cholesky factor of the inverse, without forming the inverse, which fp32 would spoil.
    upper = torch.linalg.cholesky(moments.flip(0, 1)).flip(0, 1)
    factor: Tensor = torch.linalg.solve_triangular(upper, torch.eye(len(upper)), upper=True)
    return factor / factor.diagonal()[:, None]


def _levels(columns: Tensor, steps: Tensor, spread: Tensor) -> Tensor:
    """Each row here is a column of the matrix. `columns` is changed in place."""
    levels = torch.empty_like(columns)
    per_step = torch.where(steps == 0, 0, 1 / steps)
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        end = min(start + _COLUMNS_AT_ONCE, len(columns))
        for index in range(start, end):
            levels[index] = (columns[index] * per_step[index]).round().clamp(_LOWEST, _HIGHEST)
            columns[index] -= levels[index] * steps[index]  # What is left is its error.
            columns[index + 1 : end].addr_(spread[index, index + 1 : end], columns[index], alpha=-1)
        columns[end:] -= spread[start:end, end:].T @ columns[start:end]
    return levels


def _packed(levels: Tensor, scales: Tensor) -> Tensor:
    """A block is its scale in fp16, and 16 bytes that each hold weight i and weight i + 16."""
    low, high = (levels - _LOWEST).to(torch.uint8).unflatten(1, (-1, 2, _BLOCK // 2)).unbind(2)
    return torch.cat([scales[..., None].contiguous().view(torch.uint8), low | high << 4], dim=2).flatten(1)
