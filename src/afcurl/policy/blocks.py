"""The block that Llama, Qwen and Mistral share, in a third of the operations.

At a few rows a model's time goes to starting operations, not to computing them. Every other architecture runs
through its own modules, and so does one of these if the two disagree when it loads.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from afcurl.policy.activations import rms_norm, swiglu
from afcurl.policy.attention import Attend, Layer
from afcurl.policy.network import Forward, Network

_FAMILY = ("llama", "mistral", "qwen2", "qwen3")
_SIBLINGS = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}

Block = Callable[[Tensor, Tensor, Tensor, Attend], Tensor]  # with the cosines and sines of each token's position
Stack = Block  # all of a model's blocks


def has_fused_blocks(config: Any) -> bool:
    text = config.get_text_config()
    return text.model_type in _FAMILY and text.hidden_act == "silu"


def sibling_of(config: Any, name: str) -> str:
    """The first of the linear layers that are computed in one product with this one."""
    parent, _, own = name.rpartition(".")
    return f"{parent}.{_SIBLINGS.get(own, own)}" if has_fused_blocks(config) else name


class FusedNetwork(Network):
    def forward(self) -> Forward:
        body, eps = self._body, self._config.rms_norm_eps
        layers = [
            (module, Layer(number, module.self_attn.scaling, window, number in self.large_scores))
            for number, (module, window) in enumerate(zip(body.layers, self._windows(), strict=True))
        ]
        stack = self._stack(layers, eps)

        def run(ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
            hidden = body.embed_tokens(ids)
            cos, sin = self._angles(hidden, positions)
            return rms_norm(stack(hidden, cos, sin, attend), body.norm.weight, eps)

        return run

    def _stack(self, layers: Sequence[tuple[Any, Layer]], eps: float) -> Stack:
        return self._in_turn([_block(module, layer, eps) for module, layer in layers])

    def _in_turn(self, blocks: Sequence[Block]) -> Stack:
        def stack(hidden: Tensor, cos: Tensor, sin: Tensor, attend: Attend) -> Tensor:
            for block in blocks:
                if self.checkpointing and torch.is_grad_enabled():
                    hidden = checkpoint(block, hidden, cos, sin, attend, use_reentrant=False, preserve_rng_state=False)
                else:
                    hidden = block(hidden, cos, sin, attend)
            return hidden

        return stack

    def _angles(self, hidden: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        cos, sin = (part[0, :, None] for part in self._body.rotary_emb(hidden, positions[None]))
        sin[..., : sin.shape[-1] // 2].neg_()  # so that rotating is a roll
        return cos, sin


def head_counts(attention: Any) -> tuple[int, int]:
    """Of queries, and of keys."""
    return attention.q_proj.out_features // attention.head_dim, attention.k_proj.out_features // attention.head_dim


def head_norms(attention: Any) -> Tensor | None:
    """A row for each query and key head, in a model that norms them."""
    if not hasattr(attention, "q_norm"):
        return None
    heads, key_heads = head_counts(attention)
    return torch.cat([attention.q_norm.weight.expand(heads, -1), attention.k_norm.weight.expand(key_heads, -1)])


def _block(module: Any, layer: Layer, eps: float) -> Block:
    own, mlp = module.self_attn, module.mlp
    first_norm, second_norm = module.input_layernorm.weight, module.post_attention_layernorm.weight
    qkv, out, gate_up, down = (
        linear.projection.product(first_norm.dtype) for linear in (own.q_proj, own.o_proj, mlp.gate_proj, mlp.down_proj)
    )
    (heads, key_heads), width, norms = head_counts(own), own.head_dim, head_norms(own)

    def block(hidden: Tensor, cos: Tensor, sin: Tensor, attend: Attend) -> Tensor:
        tokens = len(hidden)
        projected = qkv(rms_norm(hidden, first_norm, eps)).view(tokens, -1, width)
        query_key, value = projected.split_with_sizes([heads + key_heads, key_heads], 1)
        if norms is not None:
            query_key = torch.rms_norm(query_key, [width], None, eps) * norms
        rotated = torch.addcmul(query_key * cos, query_key.roll(width // 2, -1), sin)
        query, key = rotated.split_with_sizes([heads, key_heads], 1)
        hidden = out(attend(layer, query, key, value).reshape(tokens, -1)).add_(hidden)
        mixed: Tensor = down(swiglu(gate_up(rms_norm(hidden, second_norm, eps))))
        return mixed.add_(hidden)

    return block
