"""Attention for many sequences in one call, each padded to the longest. A GPU would idle between a call for each."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate

import torch
from torch import Tensor

from afcurl.policy.attention import Attend, Layer, mask_of
from afcurl.policy.hardware import sent_to


def padded_attention(counts: Sequence[int], places: Sequence[Sequence[int]], device: torch.device) -> Attend:
    """Each sequence has so many new tokens, laid end to end. They are the last of its places among those tokens."""
    table, over = padded_table(places, device), attention_over(counts, [len(own) for own in places], device)
    return lambda layer, query, key, value: over(layer, query, key[table], value[table])


def padded_table(rows: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """A short row repeats its last number."""
    longest = max(map(len, rows))
    return sent_to(device, [[*row, *[row[-1]] * (longest - len(row))] for row in rows])


def attention_over(
    counts: Sequence[int], lengths: Sequence[int], device: torch.device
) -> Callable[[Layer, Tensor, Tensor, Tensor], Tensor]:
    """For keys and values that are sequences x the longest x heads x width."""
    asking = padded_table(
        [range(end - count, end) for count, end in zip(counts, accumulate(counts), strict=True)], device
    )
    positions = padded_table([range(end - count, end) for count, end in zip(counts, lengths, strict=True)], device)
    real = sent_to(device, [row * max(counts) + n for row, count in enumerate(counts) for n in range(count)])

    @cache
    def mask(window: int | None, dtype: torch.dtype) -> Tensor:
        return mask_of(positions[:, None, :, None] - torch.arange(max(lengths), device=device), window, dtype)

    def attend(layer: Layer, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        # The fused kernel that takes a mask does not take grouped heads.
        group = query.shape[1] // keys.shape[2]
        parts = (query[asking], *(x[:, :, :, None].expand(-1, -1, -1, group, -1).flatten(2, 3) for x in (keys, values)))
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        out = torch.nn.functional.scaled_dot_product_attention(
            queries, keys, values, mask(layer.window, query.dtype), scale=layer.scale
        )
        return out.transpose(1, 2).flatten(0, 1)[real]

    return attend
