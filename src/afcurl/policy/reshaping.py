"""A base with fewer layers, fewer tokens, or a token for each label."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from afcurl.policy.chat import Chat

# In these, every layer is alike, and the logits are one product with the last state.
RESHAPABLE = ("llama", "mistral", "qwen2", "qwen3", "smollm3")


@torch.no_grad()
def reshape(model: Any, chat: Chat) -> Any:
    """Give the model the shape of `chat`, in place. It may be an outline without weights."""
    if chat.shape.layers:
        _keep_layers(model, chat.shape.layers, chat.shape.last_layers)
    if chat.shape.tokens or chat.shape.labels:
        _fit_embeddings(model, chat)
    return model


def _keep_layers(model: Any, count: int, last: int) -> None:
    config, before = model.config, model.config.num_hidden_layers
    kept = [*range(count - last), *range(before - last, before)]
    model.model.layers = nn.ModuleList(model.model.layers[index] for index in kept)
    for index, layer in enumerate(model.model.layers):
        layer.self_attn.layer_idx = index  # It is the layer's place in the key-value cache.
    config.num_hidden_layers = count
    for key, value in config.to_dict().items():
        if "layer" in key and isinstance(value, list) and len(value) == before:
            setattr(config, key, [value[index] for index in kept])


def _fit_embeddings(model: Any, chat: Chat) -> None:
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    is_tied = head.weight is embedding.weight
    embedding.weight = _fitted(embedding.weight, chat)
    head.weight = embedding.weight if is_tied else _fitted(head.weight, chat)
    embedding.num_embeddings = head.out_features = model.config.vocab_size = chat.vocabulary_size
    embedding.padding_idx = model.config.pad_token_id = None
    model.config.bos_token_id = chat.tokenizer.bos_token_id
    model.config.eos_token_id = chat.end_id


def _fitted(matrix: Tensor, chat: Chat) -> nn.Parameter:
    """A label's row starts as the mean of the rows of its words."""
    count = chat.vocabulary_size - len(chat.label_ids)
    rows = matrix[list(chat.shape.tokens)] if chat.shape.tokens else matrix[:count]
    rows = nn.functional.pad(rows, (0, 0, 0, count - len(rows))) if len(rows) < count else rows
    starts = [rows[_words(chat, label, count)].mean(0, keepdim=True) for label in chat.shape.labels.values()]
    return nn.Parameter(torch.cat([rows, *starts]), requires_grad=False)


def _words(chat: Chat, label: str, count: int) -> list[int]:
    words = re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", label).split()
    return [token for token in chat.encode(" " + " ".join(words)) if token < count] or [chat.end_id]
