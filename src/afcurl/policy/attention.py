"""Attention over one row of tokens that holds several sequences."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

_CPU_TILE, _GPU_TILE = 128, 512
# An H100 would prefer cuDNN's kernel, which plans anew for each shape. Our shapes change with every call.
_GPU_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Layer(NamedTuple):
    number: int
    scale: float
    window: int | None
    has_large_scores: bool = False  # too large to round to bf16


# Queries, keys, values and the result are tokens x heads x width.
Attend = Callable[[Layer, Tensor, Tensor, Tensor], Tensor]


def attention(layer: Layer, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Batches of rows x width. The query heads that share a key head are rows of one batch, so no key is repeated."""
    if query.is_cpu and query.dtype == torch.bfloat16 and not layer.has_large_scores:
        # There, three plain operations take half the time of the fused one, and a third going backward.
        return torch.bmm(torch.baddbmm(mask, query, key.mT, alpha=layer.scale).softmax(-1), value)
    return fused_attention(layer, query[None], key[None], value[None], mask[None])[0]


def fused_attention(layer: Layer, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Each tensor is batch x heads x rows x width."""
    with nullcontext() if query.is_cpu else sdpa_kernel(_GPU_KERNELS):
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=layer.scale)


def by_key_head(query: Tensor, key_heads: int) -> Tensor:
    """tokens x heads x width as key heads x (tokens x their query heads) x width."""
    return torch.unflatten(query, 1, (key_heads, -1)).transpose(0, 1).flatten(1, 2)


def by_token(out: Tensor, tokens: int) -> Tensor:
    return torch.unflatten(out, 1, (tokens, -1)).transpose(0, 1).flatten(1, 2)


def mask_of(age: Tensor, window: int | None, dtype: torch.dtype) -> Tensor:
    """What to add to the scores, from how many positions each key stands before each query."""
    hidden = (age < 0) | (age >= window) if window else age < 0
    return torch.zeros_like(age, dtype=dtype).masked_fill_(hidden, -torch.inf)


def packed_attention(shared: int, lengths: Sequence[int], positions: Tensor) -> Attend:
    """For `shared` tokens of a prefix, followed by the rest of each sequence.

    The row is cut into tiles. Short sequences share one, and a long one's tiles skip the keys that come after them.
    """
    sizes, seen = _tiles(shared, lengths, _CPU_TILE if positions.is_cpu else _GPU_TILE)
    owners = torch.tensor([number for number, count in enumerate([shared, *lengths]) for _ in range(count)])
    places = torch.stack([owners.to(positions.device), positions], 1).split(sizes)
    masks: dict[tuple[int, int | None, int], Tensor] = {}

    def mask(tile: int, window: int | None, group: int, dtype: torch.dtype) -> Tensor:
        if (tile, window, group) not in masks:
            owner, position = places[tile].T[:, :, None]
            key_owner, key_position = torch.cat([places[other] for other in seen[tile]]).T
            age = (position - key_position).masked_fill_((key_owner != owner) & (key_owner != 0), -1)
            masks[tile, window, group] = mask_of(age, window, dtype).repeat_interleave(group, 0)[None]
        return masks[tile, window, group]

    def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        group = query.shape[1] // key.shape[1]
        queries = by_key_head(query, key.shape[1]).split([size * group for size in sizes], 1)
        keys, values = (x.transpose(0, 1).split(sizes, 1) for x in (key, value))
        outputs = [
            attention(
                layer,
                queries[tile],
                torch.cat([keys[other] for other in others], 1),
                torch.cat([values[other] for other in others], 1),
                mask(tile, layer.window, group, query.dtype),
            )
            for tile, others in enumerate(seen)
        ]
        return by_token(torch.cat(outputs, 1), len(query))

    return attend


def _tiles(shared: int, lengths: Sequence[int], most: int) -> tuple[list[int], list[list[int]]]:
    """The tiles' sizes, and for each the tiles that hold its keys."""
    runs = [0]
    for length in lengths:
        if runs[-1] and runs[-1] + length > most:
            runs.append(0)
        runs[-1] += length
    counts = [-(-run // most) for run in (shared, *runs)]
    sizes, seen = [], []
    for number, (run, count, end) in enumerate(zip((shared, *runs), counts, accumulate(counts), strict=True)):
        for piece in range(count):
            sizes.append((run + piece) // count)
            seen.append([*range(counts[0] if number else 0), *range(end - count, end - count + piece + 1)])
    return sizes, seen
