"""Keys and values in slots, and the two kinds of attention that use them."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from afcurl.engine.scheduler import Admission
from afcurl.policy.attention import Attend, Layer, attention, by_key_head, by_token, mask_of

_QUERIES_AT_ONCE = 256  # bounds the scores of a long prompt


class SlotCache:
    """A decode step reads all of each slot, because a part of it would have to be copied. So it grows as needed."""

    def __init__(self, slots: int) -> None:
        self._slots, self._length = slots, 0
        self._layers: dict[int, list[Tensor]] = {}  # keys and values, each slots x heads x length x width

    def reserve(self, length: int) -> None:
        if length > self._length:
            for stores in self._layers.values():
                stores[:] = [torch.nn.functional.pad(store, (0, 0, 0, length - self._length)) for store in stores]
            self._length = length

    def move(self, source: int, target: int) -> None:
        for stores in self._layers.values():
            for store in stores:
                store[target] = store[source]

    def prefill(self, admitted: Sequence[Admission]) -> Attend:
        """Attention for the unshared prompt tokens of new rows, laid end to end."""

        @cache
        def mask(start: int, end: int, window: int | None, group: int, dtype: torch.dtype, on: torch.device) -> Tensor:
            age = torch.arange(start, end, device=on).repeat_interleave(group)[:, None] - torch.arange(end, device=on)
            return mask_of(age, window, dtype)[None]

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values = self._stores(layer, key, value)
            group, counts = query.shape[1] // key.shape[1], [new.row.length - new.shared for new in admitted]
            queries = by_key_head(query, key.shape[1]).split([count * group for count in counts], 1)
            parts = zip(queries, *(x.transpose(0, 1).split(counts, 1) for x in (key, value)), strict=True)
            outputs = []
            for (row, slot, donor, shared), (own_query, own_key, own_value) in zip(admitted, parts, strict=True):
                seen_keys, seen_values = (
                    torch.cat([store[donor, :, :shared], own], 1)
                    for store, own in ((keys, own_key), (values, own_value))
                )
                keys[slot, :, : row.length], values[slot, :, : row.length] = seen_keys, seen_values
                for number, part in enumerate(own_query.split(_QUERIES_AT_ONCE * group, 1)):
                    start = shared + number * _QUERIES_AT_ONCE
                    end = min(start + _QUERIES_AT_ONCE, row.length)
                    hidden = mask(start, end, layer.window, group, query.dtype, query.device)
                    outputs.append(attention(layer, part, seen_keys[:, :end], seen_values[:, :end], hidden))
            return by_token(torch.cat(outputs, 1), len(query))

        return attend

    def decode(self, positions: Tensor) -> Attend:
        """Attention for one new token in each of the first slots. No shape depends on the positions."""
        rows, length, device = len(positions), self._length, positions.device

        @cache
        def mask(window: int | None, heads: int, dtype: torch.dtype) -> Tensor:
            age = positions[:, None] - torch.arange(length, device=device)
            return mask_of(age, window, dtype)[:, None, None].expand(-1, heads, 1, -1).flatten(0, 1)

        @cache
        def places(heads: int) -> Tensor:
            return (torch.arange(rows * heads, device=device).view(rows, -1) * length + positions[:, None]).flatten()

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            heads = key.shape[1]
            seen = []
            for store, new in zip(self._stores(layer, key, value), (key, value), strict=True):
                store.view(-1, new.shape[2]).index_copy_(0, places(heads), new.flatten(0, 1))
                seen.append(store[:rows].flatten(0, 1))
            grouped = query.reshape(rows * heads, -1, query.shape[2])
            out = attention(layer, grouped, seen[0], seen[1], mask(layer.window, heads, query.dtype))
            return out.reshape(rows, query.shape[1], -1)

        return attend

    def _stores(self, layer: Layer, key: Tensor, value: Tensor) -> list[Tensor]:
        if layer.number not in self._layers:
            # Zeros, because a masked place is still multiplied, and must not hold a NaN.
            self._layers[layer.number] = [
                x.new_zeros(self._slots, x.shape[1], self._length, x.shape[2]) for x in (key, value)
            ]
        return self._layers[layer.number]
