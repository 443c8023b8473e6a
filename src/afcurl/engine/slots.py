"""Keys and values in a slot for each row, read by PyTorch's own operations."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from afcurl.engine.scheduler import Admission, Row
from afcurl.policy.attention import Attend, Layer, attention, by_key_head, by_token, mask_of
from afcurl.policy.hardware import sent_to
from afcurl.policy.padded import attention_over, padded_table

_QUERIES_AT_ONCE = 256  # bounds the scores of a long prompt
_GROWTH, _LEAST_SPAN = 32, 256  # tokens


class SlotCache:
    """On a CPU a decode step reads all of each slot, as a part would have to be copied. So it grows as needed."""

    kept: Sequence[Row] = ()

    def __init__(self, slots: int, length: int = 0) -> None:
        self._slots, self._length = slots, length
        self._layers: dict[int, list[Tensor]] = {}  # keys and values, each slots x heads x length x width

    def retire(self, done: Sequence[Row], moves: Sequence[tuple[int, int]]) -> None:
        for source, target in moves:
            for stores in self._layers.values():
                for store in stores:
                    store[target] = store[source]

    def prefill(self, admitted: Sequence[Admission]) -> Attend:
        self._reserve(max(new.row.length for new in admitted))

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
            for (row, donor, shared), (own_query, own_key, own_value) in zip(admitted, parts, strict=True):
                seen_keys, seen_values = (
                    torch.cat([store[donor.slot, :, :shared], own], 1)
                    for store, own in ((keys, own_key), (values, own_value))
                )
                keys[row.slot, :, : row.length], values[row.slot, :, : row.length] = seen_keys, seen_values
                for number, part in enumerate(own_query.split(_QUERIES_AT_ONCE * group, 1)):
                    start = shared + number * _QUERIES_AT_ONCE
                    end = min(start + _QUERIES_AT_ONCE, row.length)
                    hidden = mask(start, end, layer.window, group, query.dtype, query.device)
                    outputs.append(attention(layer, part, seen_keys[:, :end], seen_values[:, :end], hidden))
            return by_token(torch.cat(outputs, 1), len(query))

        return attend

    def decode(self, rows: Sequence[Row], positions: Tensor) -> Attend:
        """No shape depends on the positions, of which there may be more than rows."""
        self._reserve(max(row.length for row in rows))
        count, length, device = len(positions), self._length, positions.device
        span = self.span(rows)

        @cache
        def mask(window: int | None, heads: int, dtype: torch.dtype) -> Tensor:
            age = positions[:, None] - torch.arange(span, device=device)
            return mask_of(age, window, dtype)[:, None, None].expand(-1, heads, 1, -1).flatten(0, 1)

        @cache
        def places(heads: int) -> Tensor:
            return (torch.arange(count * heads, device=device).view(count, -1) * length + positions[:, None]).flatten()

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            heads = key.shape[1]
            seen = []
            for store, new in zip(self._stores(layer, key, value), (key, value), strict=True):
                store.view(-1, new.shape[2]).index_copy_(0, places(heads), new.flatten(0, 1))
                seen.append(store[:count, :, :span].flatten(0, 1))
            grouped = query.reshape(count * heads, -1, query.shape[2])
            out = attention(layer, grouped, seen[0], seen[1], mask(layer.window, heads, query.dtype))
            return out.reshape(count, query.shape[1], -1)

        return attend

    def span(self, rows: Sequence[Row]) -> int:
        """Return how many tokens of each slot a decode step reads."""
        return self._length

    def _reserve(self, length: int) -> None:
        if length > self._length:
            length += -length % _GROWTH
            for stores in self._layers.values():
                stores[:] = [torch.nn.functional.pad(store, (0, 0, 0, length - self._length)) for store in stores]
            self._length = length

    def _stores(self, layer: Layer, key: Tensor, value: Tensor) -> list[Tensor]:
        if layer.number not in self._layers:
            # Zeros, because a masked place is still multiplied, and must not hold a NaN.
            self._layers[layer.number] = [
                x.new_zeros(self._slots, x.shape[1], self._length, x.shape[2]) for x in (key, value)
            ]
        return self._layers[layer.number]


class BatchedSlotCache(SlotCache):
    """For a GPU: the operations of a prefill do not grow with its rows."""

    def __init__(self, slots: int, length: int, device: torch.device) -> None:
        super().__init__(slots, length)
        self._device = device

    def span(self, rows: Sequence[Row]) -> int:
        """It is a power of two, so that few graphs are recorded."""
        longest = max(row.length for row in rows)
        return min(self._length, max(_LEAST_SPAN, 1 << (longest - 1).bit_length()))

    def prefill(self, admitted: Sequence[Admission]) -> Attend:
        lengths, counts = [new.row.length for new in admitted], [new.row.length - new.shared for new in admitted]
        self._reserve(max(lengths))
        # The slot that first holds each token, as a donor may be new itself.
        holders: dict[Row, list[int]] = {}
        for row, donor, shared in admitted:
            holders[row] = holders.get(donor, [donor.slot] * shared)[:shared] + [row.slot] * (row.length - shared)
        sources, places = (padded_table(x, self._device) for x in ([*holders.values()], [*map(range, lengths)]))
        own_slots = sent_to(self._device, [[new.row.slot] for new in admitted])
        fresh = [(row.slot, place) for row, _, shared in admitted for place in range(shared, row.length)]
        (new_slots, new_places), over = sent_to(self._device, fresh).T, attention_over(counts, lengths, self._device)

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            seen = []
            for store, new in zip(self._stores(layer, key, value), (key, value), strict=True):
                store[new_slots, :, new_places] = new
                seen.append(store[sources, :, places])
                store[own_slots, :, places] = seen[-1]
            return over(layer, query, *seen)

        return attend
