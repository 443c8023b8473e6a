"""Attention in which each sequence lists the places of its keys. See attention.cpp."""

import ctypes
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from afcurl.policy.attention import Attend, Layer
from afcurl.policy.kernels.library import call
from afcurl.policy.network import Unsupported

_QUERIES_IN_PIECE = 192  # so that threads can share one long sequence

Places = Sequence[int] | NDArray[Any]
# For a layer and its new keys, the keys and values of its cache, each places x heads x width.
Stores = Callable[[Layer, Tensor], Sequence[Tensor]]


class _Description(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("pieces", "places")),
        *((name, ctypes.c_int64) for name in ("piece_count", "heads", "key_heads", "width", "window", "is_bf16")),
        ("scale", ctypes.c_float),
    )


class _Pieces:
    def __init__(self, counts: Sequence[int], places: Sequence[Places]) -> None:
        pieces, query, place = [], 0, 0
        for count, own in zip(counts, places, strict=True):
            for start in range(0, count, _QUERIES_IN_PIECE):
                end = min(count, start + _QUERIES_IN_PIECE)
                pieces.append((query + start, end - start, place, len(own) - count + end))
            query, place = query + count, place + len(own)
        self._arrays = numpy.array(pieces, numpy.int64), numpy.concatenate(places, dtype=numpy.int32)
        self._fixed = (*(array.ctypes.data for array in self._arrays), len(pieces))
        self.part_starts = list(accumulate((piece[3] for piece in pieces), initial=0))

    def arguments(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> tuple[Any, ...]:
        shape = (query.shape[1], *key.shape[1:], layer.window or 0, query.dtype == torch.bfloat16)
        description = ctypes.byref(_Description(*self._fixed, *shape, layer.scale))
        return description, query, query.stride(0), key, key.stride(0), value, value.stride(0)


def listed_attention(counts: Sequence[int], places: Sequence[Places], stores: Stores | None = None) -> Attend:
    """Each sequence has so many new tokens, laid end to end. They are the last of its places.

    A place is one of those tokens or, with `stores`, a row of the cache.
    """
    pieces = _Pieces(counts, places)

    def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if key.shape != value.shape or not query.dtype == key.dtype == value.dtype:
            raise Unsupported("its keys and values differ in size or type")
        query, key, value = (x if x.stride()[1:] == (x.shape[2], 1) else x.contiguous() for x in (query, key, value))
        if torch.is_grad_enabled():
            out: Tensor = _Attention.apply(query, key, value, layer, pieces)  # type: ignore[no-untyped-call]
            return out
        cached = stores(layer, key) if stores else (None, None)
        call("attend", *pieces.arguments(layer, query, key, value), *cached, out := query.new_empty(query.shape))
        return out

    return attend


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, layer: Layer, pieces: _Pieces) -> Tensor:
        ctx.layer, ctx.pieces = layer, pieces
        ctx.save_for_backward(query, key, value)
        call("attend", *pieces.arguments(layer, query, key, value), None, None, out := query.new_empty(query.shape))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, starts = ctx.saved_tensors, ctx.pieces.part_starts
        parts = torch.empty(2, starts[-1], *inputs[1].shape[1:], dtype=torch.float32)
        grads = [x.new_empty(x.shape) for x in inputs]
        known = ctx.pieces.arguments(ctx.layer, *inputs)
        call("attend_back", *known, len(grad), grad.contiguous(), torch.tensor(starts), parts, *grads)
        return *grads, None, None
