"""The LoRA layers of one model, stored in PEFT's format."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING
from transformers.pytorch_utils import Conv1D

from afcurl.core.errors import AfcurlError, did_you_mean
from afcurl.core.shape import SHAPE_KEY, Shape
from afcurl.core.types import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from afcurl.policy.blocks import sibling_of
from afcurl.policy.frozen import freeze
from afcurl.policy.label_rows import SUFFIX, LabelRows
from afcurl.policy.lora import Dropout, LoraLinear, Projection
from afcurl.policy.memory import MappedWeights
from afcurl.policy.text_model import block_linears, non_text_parameters, text_body

_PREFIX = "base_model.model."


def layers_in(files: Mapping[str, bytes]) -> list[str]:
    """The names of those that a stored adapter has."""
    names = (name.removeprefix(_PREFIX) for name in load(files[ADAPTER_WEIGHTS]))
    return [name.removesuffix(".lora_A.weight") for name in names if name.endswith(".lora_A.weight")]


class Adapter:
    """Making it puts LoRA in the model, and the model on `device` in `dtype`, one matrix at a time.

    `stored_layers` are those of an adapter to be loaded, as an earlier release chose others in some models.
    Without them, `targets` choose as in PEFT. The other layers get one of rank 0, which costs nothing.
    The model already has the `shape`.
    """

    def __init__(
        self,
        model: Any,
        rank: int,
        alpha: float,
        dropout: float,
        seed: int,
        *,
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
        int8: bool = False,
        int16: bool = False,
        stored_layers: Collection[str] = (),
        targets: Collection[str] = (),
        shape: Shape | None = None,
    ) -> None:
        self._rank, self._alpha, self._dropout = rank, alpha, Dropout(dropout)
        self._base_name, self._shape = model.name_or_path, shape
        device, stored, dtype = device or model.device, model.dtype, dtype or model.dtype
        groups: dict[str, list[str]] = {}
        modules, unused = dict(model.named_modules()), non_text_parameters(model)
        if not all(type(modules.get(name)) in (nn.Linear, Conv1D) for name in stored_layers):
            raise self._misfit()
        linears = [*block_linears(model)]
        chosen = {*stored_layers} or _named(linears, targets)
        self._loading = _how_peft_loads(model, chosen, modules)
        for name in modules:
            if name in chosen or name in linears:
                groups.setdefault(sibling_of(model.config, name), []).append(name)
        if not groups:
            raise AfcurlError(f"{self._base_name} has no plain linear layers for LoRA. Use an unquantised model.")
        del modules  # or every replaced weight would be kept
        generator, mapped = torch.Generator().manual_seed(seed), MappedWeights()
        self.layers: dict[str, LoraLinear] = {}
        self._projections: list[Projection] = []
        for names in groups.values():
            bases = [model.get_submodule(name) for name in names]
            matrices = [base.weight.T if isinstance(base, Conv1D) else base.weight for base in bases]
            bias = None if bases[0].bias is None else _joined([base.bias for base in bases], device, dtype)
            frozen = freeze(_joined(matrices, device, matrices[0].dtype), bias, int8, int16=int16, dtype=dtype)
            projection = Projection(frozen, alpha / rank, self._dropout)
            self._projections.append(projection)
            for name, base, matrix in zip(names, bases, matrices, strict=True):
                own_rank = rank if name in chosen else 0
                layer = LoraLinear(projection, matrix.shape, own_rank, generator, isinstance(base, Conv1D), name)
                self.layers[name] = layer.to(device)
                model.set_submodule(name, layer)
                mapped.release(base.weight)
        for parameter in model.parameters():  # not buffers: rotary frequencies must stay in fp32
            if not parameter.requires_grad and parameter.dtype == stored and id(parameter) not in unused:
                source, parameter.data = parameter.data, parameter.data.to(device, dtype)
                mapped.release(source)
        for part in (text_body(model), model.get_output_embeddings()):
            part.to(device)
        self.every_layer = [*self.layers.values()]
        self.layers = {name: layer for name, layer in self.layers.items() if layer.rank}
        self.label_rows = None
        if shape and shape.labels:
            rows = len(model.get_output_embeddings().weight)
            self.label_rows = LabelRows(model, range(rows - len(shape.labels), rows))

    def parameters(self) -> dict[str, nn.Parameter]:
        """The trained tensors under PEFT's names."""
        parameters = {
            f"{_PREFIX}{name}.lora_{part}.weight": parameter
            for name, layer in self.layers.items()
            for part, parameter in (("A", layer.lora_a), ("B", layer.lora_b))
        }
        if self.label_rows:
            parameters[self._row_keys()[0]] = self.label_rows.parameter
        return parameters

    @contextmanager
    def dropout(self, seed: int | None) -> Iterator[None]:
        """LoRA's dropout is on inside this block alone, and only with a seed. The base model's own is never on."""
        self._dropout.seed = seed
        try:
            yield
        finally:
            self._dropout.seed = None

    def refresh_copy(self, dtype: torch.dtype) -> None:
        for projection in self._projections:
            projection.refresh_copy(dtype)

    @contextmanager
    def reading_copy(self) -> Iterator[None]:
        """Products that are made in this block read a copy of the adapter, as `refresh_copy` last left it."""
        try:
            for projection in self._projections:
                projection.reads_copy = True
            yield
        finally:
            for projection in self._projections:
                projection.reads_copy = False

    def files(self, tensors: Mapping[str, Tensor] | None = None) -> dict[str, bytes]:
        """With its own weights, or with `tensors` in their place."""
        config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": self._base_name,
            "r": self._rank,
            "lora_alpha": self._alpha,
            "lora_dropout": self._dropout.rate,
            "target_modules": self._loading["target_modules"],
            "fan_in_fan_out": any(layer.transposed for layer in self.layers.values()),
            "bias": "none",
            "inference_mode": True,
        } | self._loading
        tensors = {name: parameter.detach().cpu() for name, parameter in (tensors or self.parameters()).items()}
        if rows := self.label_rows:
            config["trainable_token_indices"] = {name.rpartition(".")[2]: [*rows.ids] for name in rows.module_names}
            first, *others = self._row_keys()
            tensors |= {key: tensors[first].clone() for key in others}
        if self._shape:
            config[SHAPE_KEY] = asdict(self._shape)
        return {
            ADAPTER_CONFIG: (json.dumps(config, indent=None if self._shape else 2) + "\n").encode(),
            ADAPTER_WEIGHTS: save(tensors, metadata={"format": "pt"}),
        }

    @torch.no_grad()
    def load(self, files: Mapping[str, bytes]) -> None:
        stored = self._stored(files)
        parameters = self.parameters()
        if {name: value.shape for name, value in stored.items()} != {n: p.shape for n, p in parameters.items()}:
            raise self._misfit()
        for name, parameter in parameters.items():
            parameter.copy_(stored[name])

    @torch.no_grad()
    def start_from(self, files: Mapping[str, bytes]) -> None:
        """Layers that the adapter lacks stay new, and so change nothing yet."""
        parameters = self.parameters()
        try:
            stored = self._stored(files)
        except SafetensorError as error:
            raise AfcurlError(f"The {ADAPTER_WEIGHTS} of --init is damaged: {error}.") from error
        for name, value in stored.items():
            if name in self._row_keys():  # The rows of new labels follow these.
                value = torch.cat([value, parameters[name][len(value) :].cpu()])
            if name not in parameters or parameters[name].shape != value.shape:
                raise AfcurlError(
                    f"The adapter of --init does not fit the blocks of {self._base_name}, at {name}. "
                    "Check --model, and that lora.targets leaves out none of its layers."
                )
            parameters[name].copy_(value)

    def _row_keys(self) -> list[str]:
        """A model whose head is not its embedding has the same rows under two names."""
        return [_PREFIX + name + SUFFIX for name in self.label_rows.module_names] if self.label_rows else []

    def _stored(self, files: Mapping[str, bytes]) -> dict[str, Tensor]:
        copies = self._row_keys()[1:]
        return {name: value for name, value in load(files[ADAPTER_WEIGHTS]).items() if name not in copies}

    def _misfit(self) -> AfcurlError:
        return AfcurlError(f"The run's adapter does not fit {self._base_name}. Has that model changed?")


def _named(linears: Collection[str], targets: Collection[str]) -> set[str]:
    found = {target: {name for name in linears if f".{name}".endswith(f".{target}")} for target in targets}
    if missing := [target for target in targets if not found[target]]:
        known = dict.fromkeys(name.rpartition(".")[2] for name in linears)
        raise AfcurlError(
            f"lora.targets names '{missing[0]}', but the layers of the blocks are {', '.join(known)}."
            f"{did_you_mean(missing[0], known)}"
        )
    return set().union(*found.values()) or {*linears}


def _how_peft_loads(model: Any, chosen: Collection[str], modules: Collection[str]) -> dict[str, Any]:
    """PEFT takes every module whose name ends in a target, so short names serve only where they match no other."""
    short = {name.rpartition(".")[2] for name in chosen}
    is_exact = all(name in chosen for name in modules if name.rpartition(".")[2] in short)
    loading: dict[str, Any] = {"target_modules": sorted(short if is_exact else chosen)}
    if (
        type(model).__name__.endswith("ForConditionalGeneration")
        and type(model.config) not in MODEL_FOR_CAUSAL_LM_MAPPING
    ):
        own_class = {"base_model_class": type(model).__name__, "parent_library": type(model).__module__}
        loading |= {"task_type": None, "auto_mapping": own_class}
    return loading


def _joined(parts: list[Tensor], device: torch.device, dtype: torch.dtype) -> Tensor:
    return (torch.cat(parts) if len(parts) > 1 else parts[0].detach()).to(device, dtype)
