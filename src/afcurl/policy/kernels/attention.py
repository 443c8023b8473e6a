"""Attention in which each sequence lists the places of its keys. See attention.cpp."""

import ctypes
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from afcurl.policy.attention import Layer
from afcurl.policy.kernels.library import call
from afcurl.policy.network import Unsupported

_QUERIES_IN_PIECE = 192  # so that threads can share one long sequence

Places = Sequence[int] | NDArray[Any]


class AttentionDescription(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("pieces", "places")),
        *((name, ctypes.c_int64) for name in ("piece_count", "cached_places", "heads", "key_heads", "width")),
        *((name, ctypes.c_int64) for name in ("window", "is_bf16")),
        ("scale", ctypes.c_float),
    )


class Stores:
    """The cached keys and values of each layer, as heads x places x width, so that a head is read in order."""

    def __init__(self, places: int) -> None:
        self.places = places
        self._layers: dict[int, Sequence[Tensor]] = {}
        self._addresses: Any = None

    def of_layer(self, number: int, key: Tensor) -> Sequence[Tensor]:
        """`key` gives the shape and type of a layer that has none yet."""
        if number not in self._layers:
            self._layers[number] = [key.new_empty(key.shape[1], self.places, key.shape[2]) for _ in range(2)]
        return self._layers[number]

    def addresses(self, layers: int, key: Tensor) -> Any:
        """Return an array that points to each layer's keys, and then to its values."""
        if self._addresses is None:
            stores = [store for number in range(layers) for store in self.of_layer(number, key)]
            self._addresses = (ctypes.c_void_p * len(stores))(*(store.data_ptr() for store in stores))
        return self._addresses


class ListedAttention:
    """Each sequence has so many new tokens, laid end to end. They are the last of its places.

    A place is one of those tokens or, with `stores`, a row of the cache.
    """

    def __init__(self, counts: Sequence[int], places: Sequence[Places], stores: Stores | None = None) -> None:
        pieces, query, place = [], 0, 0
        for count, own in zip(counts, places, strict=True):
            for start in range(0, count, _QUERIES_IN_PIECE):
                end = min(count, start + _QUERIES_IN_PIECE)
                pieces.append((query + start, end - start, place, len(own) - count + end))
            query, place = query + count, place + len(own)
        self._arrays = numpy.array(pieces, numpy.int64), numpy.concatenate(places, dtype=numpy.int32)
        self.pieces = (*(array.ctypes.data for array in self._arrays), len(pieces), stores.places if stores else 0)
        self.part_starts = list(accumulate((piece[3] for piece in pieces), initial=0))
        self.stores = stores

    def __call__(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if key.shape != value.shape or not query.dtype == key.dtype == value.dtype:
            raise Unsupported("its keys and values differ in size or type")
        query, key, value = (x if x.stride()[1:] == (x.shape[2], 1) else x.contiguous() for x in (query, key, value))
        if torch.is_grad_enabled():
            out: Tensor = _Attention.apply(query, key, value, layer, self)  # type: ignore[no-untyped-call]
            return out
        cached = self.stores.of_layer(layer.number, key) if self.stores else (None, None)
        out = query.new_empty(query.shape)
        call("attend", *self.arguments(layer, query, key, value), *cached, out)
        return out

    def arguments(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> tuple[Any, ...]:
        shape = (query.shape[1], *key.shape[1:], layer.window or 0, query.dtype == torch.bfloat16)
        description = ctypes.byref(AttentionDescription(*self.pieces, *shape, layer.scale))
        return description, query, query.stride(0), key, key.stride(0), value, value.stride(0)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, layer: Layer, listed: ListedAttention) -> Tensor:
        ctx.layer, ctx.listed = layer, listed
        ctx.save_for_backward(query, key, value)
        out = query.new_empty(query.shape)
        call("attend", *listed.arguments(layer, query, key, value), None, None, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, starts = ctx.saved_tensors, ctx.listed.part_starts
        parts = torch.empty(2, starts[-1], *inputs[1].shape[1:], dtype=torch.float32)
        grads = [x.new_empty(x.shape) for x in inputs]
        known = ctx.listed.arguments(ctx.layer, *inputs)
        call("attend_back", *known, len(grad), grad.contiguous(), torch.tensor(starts), parts, *grads)
        return *grads, None, None
