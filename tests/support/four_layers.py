"""A random model that is deep enough to cut, and wide enough to quantise."""

from pathlib import Path

import tiny
import torch
import transformers

FAST = {"optimizer.lr": 0.01, "validation.every": 1000, "runtime.dtype": "float32"}


def base(is_tied=True, template=tiny.CHATML, name="model", family="llama", **changes):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4, "num_attention_heads": 2}
    ids = {"vocab_size": len(tiny.tokenizer()) + 3, "bos_token_id": 0, "eos_token_id": 1}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, initializer_range=0.1, tie_word_embeddings=is_tied, **sizes | changes, **ids
    )
    return tiny.save(Path(name).resolve(), transformers.AutoModelForCausalLM.from_config(config), template)
