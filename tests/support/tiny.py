"""Tiny random models and tokenizers, built here so that tests need no download."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from afcurl.core.types import Batch
from afcurl.policy.adapter import Adapter
from afcurl.policy.chat import Chat
from afcurl.policy.model import Backend, Policy

TEMPERATURE = 0.7  # the paper's
CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% if enable_thinking is false %}<think></think>{% endif %}"
    "{% endif %}"
)
# Like the paper's model's: it writes BOS itself, and opens the thinking.
THINKING = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}<|user|>{% endif %}{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|assistant|><think>\n' }}{% endif %}"
)
_TEXT = (
    "The final answer is \\boxed{12}. Pump: heat run cool. How many apples does Ada have now? system user assistant é"
)


@cache
def _bpe():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=340,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|bos|>", "<|end|>", "<|other|>", "<|start|>", "<|user|>", "<|assistant|>"],
        show_progress=False,
    )
    bpe.train_from_iterator([_TEXT], trainer)
    bpe.add_tokens(["<think>", "</think>"])
    bpe.post_processor = processors.TemplateProcessing(single="<|bos|> $A", special_tokens=[("<|bos|>", 0)])
    return bpe.to_str()


def tokenizer(template=CHATML, eos="<|end|>"):
    """Adds BOS by itself, and pads with its end-of-sequence token."""
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_bpe()),
        bos_token="<|bos|>",
        eos_token=eos,
        pad_token=eos,
        chat_template=template,
    )


_SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {**_SHAPE, "num_key_value_heads": 2}
ARCHITECTURES = {
    "llama": ("llama", {**GROUPED, "attention_dropout": 0.5}),
    "qwen2": ("qwen2", GROUPED),
    "qwen3": ("qwen3", {**GROUPED, "head_dim": 16}),
    "one-key-head": ("llama", {**_SHAPE, "num_key_value_heads": 1}),
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 256}),
    "sliding": ("mistral", {**GROUPED, "sliding_window": 6}),
    "half-sliding": ("qwen2", {**GROUPED, "use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}),
}
NEED_GENERATE = {
    "bloom": ("bloom", {"hidden_size": 32, "n_layer": 2, "n_head": 4}),
    "gemma2": ("gemma2", {**GROUPED, "head_dim": 8}),
}


def model(architecture="llama", spare_rows=0, spread=0.2):
    kind, shape = (ARCHITECTURES | NEED_GENERATE)[architecture]
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer()) + spare_rows,
        initializer_range=spread,
        bos_token_id=0,
        eos_token_id=1,
        pad_token_id=None,
        **shape,
    )
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


def policy(architecture="llama", dropout=0.0, base=None, chat=None, int8=False, backend=Backend.COMPILED, int16=False):
    """With an adapter that is not zero."""
    base = base or model(architecture)
    adapter = Adapter(base, 4, 8, dropout, seed=0, int8=int8, int16=int16)
    generator = torch.Generator().manual_seed(1)
    for layer in adapter.layers.values():
        layer.lora_b.data.normal_(0, 0.1, generator=generator)
    return Policy(base, chat or Chat(tokenizer(), "", {}), adapter, backend)


def save(folder, base=None, template=CHATML):
    (base or model()).save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return str(folder)


def save_adapter(policy, folder):
    for name, content in policy.adapter.files().items():
        (folder / name).write_bytes(content)


def as_batch(samples):
    return Batch(samples, TEMPERATURE, len(samples))


def take_step(updater, samples, seed=0):
    updater.apply(update := updater.clip(updater.gradient(as_batch(samples), seed)))
    return update


def loss_and_gap(updater, samples, seed=0):
    """Leaves the gradient on the adapter, unclipped."""
    loss, gaps, tokens = updater.gradient(as_batch(samples), seed)[-3:].tolist()
    return loss, gaps / tokens if tokens else None


def prompts(lengths, shared=3, seed=0):
    generator = torch.Generator().manual_seed(seed)
    prefix = tuple(range(20, 20 + shared))
    return [(prefix + tuple(torch.randint(6, 300, (n,), generator=generator).tolist()))[:n] for n in lengths]


_LAYERS = {**GROUPED, "head_dim": 8}
_SIGLIP = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_d_ssm": 64, "mamba_chunk_size": 8}
_SLIDING = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
TEXT_MODELS = {
    "gemma3_text": {**_LAYERS, **_SLIDING},
    "gemma4_text": {
        **_LAYERS,
        "num_hidden_layers": 4,
        "sliding_window": 6,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "global_head_dim": 16,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 400,
        "final_logit_softcapping": 30.0,
    },
    "ministral3": _LAYERS,
    "qwen3_5_text": {
        **_LAYERS,
        "head_dim": 32,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "lfm2": {**GROUPED, "layer_types": ["conv", "full_attention"], "block_multiple_of": 8},
    "falcon_h1": {**_LAYERS, **_MAMBA},
    "nemotron_h": {
        **_LAYERS,
        "layers_block_type": ["mamba", "attention"],
        "mamba_num_heads": 8,
        "mamba_head_dim": 8,
        "ssm_state_size": 8,
        "n_groups": 1,
        "chunk_size": 8,
    },
}
MULTIMODAL = {
    "gemma3": ("gemma3_text", {**_SIGLIP, "image_size": 16, "patch_size": 4}, {"mm_tokens_per_image": 4}),
    "gemma4": ("gemma4_text", {**_SIGLIP, "num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16}, {}),
    "mistral3": (
        "ministral3",
        {**_SIGLIP, "model_type": "pixtral", "head_dim": 8, "image_size": 16, "patch_size": 4},
        {},
    ),
    "qwen3_5": (
        "qwen3_5_text",
        {"depth": 1, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32},
        {},
    ),
    "lfm2_vl": ("lfm2", {**_SIGLIP, "model_type": "siglip2_vision_model"}, {"projector_hidden_size": 16}),
}


def of_family(kind):
    """A text model, or one that also sees, under its `model_type`."""
    text, vision, more = MULTIMODAL.get(kind, (kind, None, {}))
    ids = {"vocab_size": len(tokenizer()), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
    shape = {**TEXT_MODELS[text], **ids, "initializer_range": 0.1}
    torch.manual_seed(0)
    if vision is None:
        return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **shape)).eval()
    config = transformers.AutoConfig.for_model(
        kind, text_config={"model_type": text, **shape}, vision_config=vision, **more
    )
    return transformers.AutoModelForImageTextToText.from_config(config).eval()
