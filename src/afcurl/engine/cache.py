"""Keys and values in preallocated slots, and the two kinds of attention that use them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from afcurl.engine.scheduler import Admission
from afcurl.policy.attention import Attend, Layer, causal_attention


class SlotCache:
    def __init__(self, slots: int, capacity: int) -> None:
        self._slots, self._capacity = slots, capacity
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}  # each slots x heads x capacity x width

    def move(self, source: int, target: int) -> None:
        for stores in self._layers.values():
            for store in stores:
                store[target] = store[source]

    def prefill(self, admitted: Sequence[Admission]) -> Attend:
        """Attention for the unshared prompt tokens of new rows, laid end to end."""

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values = self._stores(layer, key, value)
            outputs, start = [], 0
            for row, slot, donor, shared in admitted:
                own = slice(start, start + row.length - shared)
                for store, new in ((keys, key), (values, value)):
                    store[slot, :, :shared] = store[donor, :, :shared]
                    store[slot, :, shared : row.length] = new[:, own]
                seen = (slot, slice(None), slice(row.length))
                outputs.append(causal_attention(layer, query[:, own], keys[seen], values[seen]))
                start = own.stop
            return torch.cat(outputs)

        return attend

    def decode(self, positions: Tensor, longest: int) -> Attend:
        """Attention for one new token in each of the first slots."""
        rows = len(positions)
        slots = torch.arange(rows, device=positions.device)
        age = positions[:, None] - torch.arange(longest, device=positions.device)
        masks: dict[tuple[int | None, int], Tensor] = {}

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values = self._stores(layer, key, value)
            keys[slots, :, positions] = key.transpose(0, 1)
            values[slots, :, positions] = value.transpose(0, 1)
            heads = key.shape[0]
            if (layer.window, heads) not in masks:
                hidden = (age < 0) | (age >= (layer.window or longest))
                mask = query.new_zeros(age.shape).masked_fill_(hidden, -torch.inf)
                masks[layer.window, heads] = mask.repeat_interleave(heads, 0)[:, None]
            # The query heads that share a key head are the rows of one small product, so no key is repeated.
            grouped = query.transpose(0, 1).reshape(rows * heads, -1, query.shape[-1])
            seen_keys = keys[:rows, :, :longest].flatten(0, 1)
            scores = torch.baddbmm(masks[layer.window, heads], grouped, seen_keys.mT, alpha=layer.scale)
            out = torch.bmm(scores.softmax(-1), values[:rows, :, :longest].flatten(0, 1))
            return out.view(rows, query.shape[0], -1)

        return attend

    def _stores(self, layer: Layer, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if layer.number not in self._layers:
            # Zeros, because a masked place is still multiplied, and must not hold a NaN.
            keys, values = (x.new_zeros(self._slots, x.shape[0], self._capacity, x.shape[2]) for x in (key, value))
            self._layers[layer.number] = keys, values
        return self._layers[layer.number]
