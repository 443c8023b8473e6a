"""The block that Llama, Qwen and Mistral share, as four frozen products between kernels."""

from typing import Any

import torch
from torch import Tensor

from afcurl.policy.attention import Attend, Layer
from afcurl.policy.blocks import Block, FusedNetwork, head_counts, head_norms
from afcurl.policy.kernels.products import Before, Product, rotate


class CompiledNetwork(FusedNetwork):
    def _angles(self, hidden: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        cos, sin = self._body.rotary_emb(torch.empty(0, dtype=torch.float32), positions[None])
        return cos[0].contiguous(), sin[0].contiguous()

    @staticmethod
    def _made(module: Any, layer: Layer, eps: float) -> Block:
        own, mlp, dtype = module.self_attn, module.mlp, module.input_layernorm.weight.dtype
        qkv = Product(own.q_proj.projection, dtype, Before.NORM, module.input_layernorm.weight, eps)
        gate_up = Product(mlp.gate_proj.projection, dtype, Before.NORM, module.post_attention_layernorm.weight, eps)
        out, down = Product(own.o_proj.projection, dtype), Product(mlp.down_proj.projection, dtype, Before.SWIGLU)
        (heads, key_heads), width = head_counts(own), own.head_dim
        norms = None if (weights := head_norms(own)) is None else weights.float()

        def block(hidden: Tensor, cos: Tensor, sin: Tensor, attend: Attend) -> Tensor:
            tokens = hidden.shape[0]
            projected = rotate(qkv(hidden).view(tokens, -1, width), heads + key_heads, cos, sin, norms, eps)
            attended = attend(layer, *projected.split_with_sizes([heads, key_heads, key_heads], 1))
            hidden = out(attended.reshape(tokens, -1), hidden)
            return down(gate_up(hidden), hidden)

        return block
