"""Attention for many padded sequences in one or two calls. A GPU would idle between a call for each."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate

import torch
from torch import Tensor

from afcurl.policy.attention import Attend, Layer, fused_attention, mask_of
from afcurl.policy.hardware import sent_to

# Its keys and values are sequences x the longest x heads x width.
PaddedAttend = Callable[[Layer, Tensor, Tensor, Tensor], Tensor]


def padded_attention(counts: Sequence[int], places: Sequence[Sequence[int]], device: torch.device) -> Attend:
    """Each sequence has so many new tokens, laid end to end. They are the last of its places among those tokens."""
    table, over = padded_table(places, device), attention_over(counts, [len(own) for own in places], device)
    return lambda layer, query, key, value: over(layer, query, key[table], value[table])


def padded_table(rows: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """A short row repeats its last number."""
    longest = max(map(len, rows))
    return sent_to(device, [[*row, *[row[-1]] * (longest - len(row))] for row in rows])


def attention_over(counts: Sequence[int], lengths: Sequence[int], device: torch.device) -> PaddedAttend:
    """The last `counts` of each sequence's `lengths` tokens ask."""
    ends = list(accumulate(counts))
    calls, starts, rows = [], {}, 0
    for members in _by_count(counts):
        asking = [range(ends[member] - counts[member], ends[member]) for member in members]
        positions = [range(lengths[member] - counts[member], lengths[member]) for member in members]
        calls.append(_call(members, asking, positions, device))
        for member in members:
            starts[member] = rows
            rows += max(map(len, asking))
    real = sent_to(device, [starts[member] + n for member, count in enumerate(counts) for n in range(count)])
    return lambda layer, query, keys, values: torch.cat([call(layer, query, keys, values) for call in calls])[real]


def _by_count(counts: Sequence[int]) -> list[list[int]]:
    """Split the sequences into those with few queries and those with many, where that saves the most padding.

    The sequence that brings a shared prefix has far more than the others, which would all be padded to match.
    """
    order = sorted(range(len(counts)), key=counts.__getitem__)
    few = max(range(1, len(order) + 1), key=lambda size: size * (max(counts) - counts[order[size - 1]]))
    is_saving = counts[order[few - 1]] < max(counts)
    return [order[:few], order[few:]] if is_saving else [order]


def _call(
    members: Sequence[int], asking: Sequence[range], positions: Sequence[range], device: torch.device
) -> PaddedAttend:
    """Its result has a row for each query, and for the padding after each sequence's."""
    sequences, longest = sent_to(device, members), max(own.stop for own in positions)
    places = padded_table(asking, device)
    asked_at = padded_table(positions, device)[:, None, :, None]

    @cache
    def mask(window: int | None, dtype: torch.dtype) -> Tensor:
        return mask_of(asked_at - torch.arange(longest, device=device), window, dtype)

    def attend(layer: Layer, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        # The fused kernel that takes a mask does not take grouped heads. They must be real copies, as it
        # gives some rows the wrong mask where the heads have a stride of 0.
        group = query.shape[1] // keys.shape[2]
        copies = (x[sequences, :longest].repeat_interleave(group, 2) for x in (keys, values))
        queries, keys, values = (part.transpose(1, 2) for part in (query[places], *copies))
        out = fused_attention(layer, queries, keys, values, mask(layer.window, query.dtype))
        return out.transpose(1, 2).flatten(0, 1)

    return attend
