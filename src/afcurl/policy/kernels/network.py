"""The block that Llama, Qwen and Mistral share, as four frozen products between kernels."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from afcurl.policy.attention import Attend, Layer
from afcurl.policy.blocks import FusedNetwork, Stack, head_counts, head_norms
from afcurl.policy.kernels.attention import AttentionDescription, ListedAttention
from afcurl.policy.kernels.library import call
from afcurl.policy.kernels.products import Before, Product, rotate


class _BlockDescription(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("qkv", "out", "gate_up", "down", "head_norms")),
        ("attention", AttentionDescription),
    )


class _Block:
    def __init__(self, module: Any, layer: Layer, eps: float) -> None:
        attention, mlp, dtype = module.self_attn, module.mlp, module.input_layernorm.weight.dtype
        self.layer, self._eps = layer, eps
        self.qkv = Product(attention.q_proj.projection, dtype, Before.NORM, module.input_layernorm.weight, eps)
        self.out = Product(attention.o_proj.projection, dtype)
        self.gate_up = Product(
            mlp.gate_proj.projection, dtype, Before.NORM, module.post_attention_layernorm.weight, eps
        )
        self.down = Product(mlp.down_proj.projection, dtype, Before.SWIGLU)
        self.products = self.qkv, self.out, self.gate_up, self.down
        self.heads, self.key_heads = head_counts(attention)
        self.width: int = attention.head_dim
        norms = head_norms(attention)
        self._norms = None if norms is None else norms.float()

    def __call__(self, hidden: Tensor, cos: Tensor, sin: Tensor, attend: Attend) -> Tensor:
        tokens = len(hidden)
        projected = self.qkv(hidden).view(tokens, -1, self.width)
        rotated = rotate(projected, self.heads + self.key_heads, cos, sin, self._norms, self._eps)
        attended = attend(self.layer, *rotated.split_with_sizes([self.heads, self.key_heads, self.key_heads], 1))
        hidden = self.out(attended.reshape(tokens, -1), hidden)
        return self.down(self.gate_up(hidden), hidden)

    def description(self) -> _BlockDescription:
        shape = self.heads, self.key_heads, self.width, self.layer.window or 0
        attention = AttentionDescription(None, None, 0, 0, *shape, False, self.layer.scale)
        norms = None if self._norms is None else self._norms.data_ptr()
        return _BlockDescription(*(product.address for product in self.products), norms, attention)


class _InOneCall:
    """All the blocks, without a gradient. See network.cpp."""

    def __init__(self, blocks: Sequence[_Block]) -> None:
        self._blocks = blocks
        self._descriptions = (_BlockDescription * len(blocks))(*(block.description() for block in blocks))
        self._widths = (
            max(product.ranks for block in blocks for product in block.products),
            max(block.qkv.outputs for block in blocks),
            max(block.heads * block.width for block in blocks),
            max(block.gate_up.outputs for block in blocks),
        )

    def __call__(self, hidden: Tensor, cos: Tensor, sin: Tensor, attend: ListedAttention) -> Tensor:
        first, rows = self._blocks[0], len(hidden)
        if cos.shape != (rows, first.width):
            raise ValueError("only a part of each head is rotated")
        hidden = hidden.clone(memory_format=torch.contiguous_format)
        key = hidden.new_empty(0, first.key_heads, first.width)
        caches = attend.stores.addresses(len(self._blocks), key) if attend.stores else None
        buffers = (hidden.new_empty(rows, width) for width in self._widths)
        blocks = self._descriptions, len(self._blocks)
        call("run_blocks", *blocks, rows, hidden, cos, sin, *attend.pieces, caches, *buffers)
        return hidden


class CompiledNetwork(FusedNetwork):
    def _angles(self, hidden: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        cos, sin = self._body.rotary_emb(torch.empty(0, dtype=torch.float32), positions[None])
        return cos[0].contiguous(), sin[0].contiguous()

    def _stack(self, layers: Sequence[tuple[Any, Layer]], eps: float) -> Stack:
        blocks = [_Block(module, layer, eps) for module, layer in layers]
        in_turn = self._in_turn(blocks)
        if not all(product.is_in_integers for block in blocks for product in block.products):
            return in_turn
        in_one_call = _InOneCall(blocks)

        def stack(hidden: Tensor, cos: Tensor, sin: Tensor, attend: Attend) -> Tensor:
            if isinstance(attend, ListedAttention) and not torch.is_grad_enabled():
                return in_one_call(hidden, cos, sin, attend)
            return in_turn(hidden, cos, sin, attend)

        return stack
