"""A merged Llama, Qwen2 or Qwen3 model as one GGUF file, written a tensor at a time."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from math import prod
from pathlib import Path
from typing import Any

import gguf
import numpy
import torch
from gguf import GGMLQuantizationType as Kind

from afcurl.core.config import Config
from afcurl.core.config.schema import Sampling
from afcurl.core.errors import AfcurlError
from afcurl.core.shape import shape_of
from afcurl.core.types import Tokens
from afcurl.core.waits import waiting
from afcurl.exports.call_templates import Calling
from afcurl.exports.four_bits import fitted_matrices
from afcurl.exports.merging import Merge
from afcurl.exports.templates import modelfile
from afcurl.exports.vocabulary import Vocabulary
from afcurl.policy.loading import load_model, load_outline
from afcurl.policy.precisions import stored_as
from afcurl.policy.reshaping import reshape
from afcurl.rollout.opening import open_chat

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen2": gguf.MODEL_ARCH.QWEN2, "qwen3": gguf.MODEL_ARCH.QWEN3}
_ROPE_FACTORS = "rope_freqs.weight"
_MOST_WEIGHTS_FITTED = 1e9  # Fitting a matrix takes time with the cube of its width.


def write_gguf(
    path: Path,
    config: Config,
    adapter: Mapping[str, bytes],
    precision: str,
    calling: Calling | None,
    calibration: Callable[[], Sequence[Tokens]],
) -> str:
    """Return the Modelfile that goes beside it. Four-bit weights are fitted to the texts that `calibration` returns."""
    trusted = config.runtime.trust_remote_code
    chat = open_chat(config.for_model, shape_of(adapter))
    vocabulary = Vocabulary(chat, calling, config.region)
    if obstacle := _obstacle(load_outline(config.model, trusted).config, vocabulary):
        raise AfcurlError(
            f"{config.model} cannot be written as GGUF here: {obstacle}. Export it with --format merged, "
            "and give that folder to llama.cpp's convert_hf_to_gguf.py."
        )
    model = reshape(load_model(config.model, trusted), chat)
    shape, merge = model.config, Merge(model, adapter)
    if precision == "f16":
        merge.warn_if_lost(torch.float16, "Train for longer, or at a higher optimizer.lr.")
    fitted = {}
    if precision == "q4_0" and model.num_parameters() <= _MOST_WEIGHTS_FITTED:
        with waiting("Fitting the four-bit weights to training rows"):
            if texts := calibration():
                fitted = fitted_matrices(model, merge, texts)
    names = _names_in_file(model)
    kinds = {name: stored_as(name, weight, precision) for name, weight in merge.weights.items()}
    factors = _rope_factors(model)

    with closing(gguf.GGUFWriter(path, shape.model_type)) as writer:
        writer.add_name(f"{Path(config.model).name}, trained by afcurl")
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{precision.upper()}"])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _describe(writer, shape, config.sampling)
        vocabulary.write(writer, shape.vocab_size)
        for name, own in kinds.items():
            sizes = gguf.quant_shape_to_byte_shape(merge.weights[name].shape, own)
            writer.add_tensor_info(names[name], sizes, numpy.dtype("uint8"), prod(sizes), own)
        if factors is not None:
            writer.add_tensor_info(_ROPE_FACTORS, factors.shape, factors.dtype, factors.nbytes)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, own in kinds.items():
            if name in fitted:
                stored = fitted[name].numpy()
            else:
                weight = merge.rounded(name, torch.float16 if own == Kind.F16 else torch.float32)
                stored = gguf.quantize(weight.numpy(), own)
            writer.write_tensor_data(stored[_order_of_rows(name, len(stored), shape)])
        if factors is not None:
            writer.write_tensor_data(factors)
    return modelfile(path.name, chat, vocabulary.template, config.sampling, calling)


def read_weights(model: Any, path: Path) -> None:
    """Give each of the model's weights the value that it has in the file."""
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name, name_in_file in _names_in_file(model).items():
        tensor = tensors[name_in_file]
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        order = _order_of_rows(name, len(values), model.config)
        model.get_parameter(name).data = torch.from_numpy(values[order.argsort()]).half()


def _names_in_file(model: Any) -> dict[str, str]:
    names = gguf.get_tensor_name_map(_ARCHITECTURES[model.config.model_type], model.config.num_hidden_layers)
    return {name: str(names.get_name(name, (".weight", ".bias"))) for name, _ in model.named_parameters()}


def _obstacle(shape: Any, vocabulary: Vocabulary) -> str | None:
    """What llama.cpp would refuse, or worse, run as another model."""
    if (kind := shape.model_type) not in _ARCHITECTURES:
        return f"it is a {kind} model, and afcurl writes Llama, Qwen2 and Qwen3"
    rope = shape.rope_parameters["rope_type"]
    known_ropes = ("default", "llama3", "linear") if kind == "llama" else ("default",)
    obstacles = {
        f"it scales positions by {rope}": rope not in known_ropes,
        f"its activation is {shape.hidden_act}": shape.hidden_act != "silu",
        "it has a sliding window": "sliding_attention" in (getattr(shape, "layer_types", None) or ()),
        "its attention has biases": kind == "qwen3" and shape.attention_bias,
        "its heads do not add up to its width": kind == "qwen2"
        and _head_size(shape) * shape.num_attention_heads != shape.hidden_size,
        "its tokenizer is not of a kind that afcurl can name to llama.cpp": vocabulary.pre_tokenizer is None,
    }
    return next((obstacle for obstacle, found in obstacles.items() if found), None)


def _describe(writer: gguf.GGUFWriter, shape: Any, sampling: Sampling) -> None:
    writer.add_vocab_size(shape.vocab_size)
    writer.add_context_length(shape.max_position_embeddings)
    writer.add_embedding_length(shape.hidden_size)
    writer.add_feed_forward_length(shape.intermediate_size)
    writer.add_block_count(shape.num_hidden_layers)
    writer.add_head_count(shape.num_attention_heads)
    writer.add_head_count_kv(shape.num_key_value_heads)
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(_head_size(shape))
    writer.add_layer_norm_rms_eps(shape.rms_norm_eps)
    writer.add_rope_freq_base(shape.rope_parameters["rope_theta"])
    writer.add_sampling_temp(sampling.temperature)
    writer.add_sampling_top_p(sampling.top_p)
    writer.add_sampling_top_k(0)
    writer.add_sampling_min_p(0.0)


def _head_size(shape: Any) -> int:
    return int(getattr(shape, "head_dim", None) or shape.hidden_size // shape.num_attention_heads)


def _order_of_rows(name: str, count: int, shape: Any) -> Any:
    """transformers rotates a head's row i with row i + half, and llama.cpp's Llama rotates neighbours."""
    order = numpy.arange(count)
    if shape.model_type == "llama" and name.split(".")[-2] in ("q_proj", "k_proj"):
        return order.reshape(-1, 2, _head_size(shape) // 2).swapaxes(1, 2).flatten()
    return order


def _rope_factors(model: Any) -> Any:
    """By how much each of the model's rotary frequencies is slower than the plain one. None if none is."""
    if (rope := model.config.rope_parameters)["rope_type"] == "default":
        return None
    own = model.model.rotary_emb.inv_freq.float()
    return (rope["rope_theta"] ** -(torch.arange(len(own)) / len(own)) / own).numpy()
