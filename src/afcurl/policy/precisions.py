"""How each tensor is stored in a GGUF file of a given precision."""

import gguf
from gguf import GGMLQuantizationType as Stored
from torch import Tensor

PRECISIONS = {"f16": Stored.F16, "q8_0": Stored.Q8_0, "q4_0": Stored.Q4_0}


def stored_as(name: str, weight: Tensor, precision: str) -> Stored:
    """Norms and biases stay in fp32. A quantised row must be whole blocks."""
    if weight.dim() == 1:
        return Stored.F32
    stored = PRECISIONS[precision]
    if stored == Stored.Q4_0 and is_embedding(name):  # Errors in these go straight into the logits.
        stored = Stored.Q8_0
    return Stored.F16 if weight.shape[1] % gguf.GGML_QUANT_SIZES[stored][0] else stored


def stored_bytes(name: str, weight: Tensor, precision: str) -> int:
    block, size = gguf.GGML_QUANT_SIZES[stored_as(name, weight, precision)]
    return weight.numel() // block * size


def is_embedding(name: str) -> bool:
    return name.endswith(("embed_tokens.weight", "lm_head.weight"))
