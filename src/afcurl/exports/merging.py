"""The adapter added to its base in fp32, one matrix at a time, and only then rounded."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load
from torch import Tensor

from afcurl.core.config import Config
from afcurl.core.errors import AfcurlError
from afcurl.core.shape import shape_of
from afcurl.core.types import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from afcurl.exports.call_templates import Calling
from afcurl.exports.companions import generation_config, keep_base_keys, write_tokenizer
from afcurl.exports.templates import portable_template
from afcurl.policy.label_rows import SUFFIX
from afcurl.policy.loading import load_model, without_bars
from afcurl.policy.reshaping import reshape
from afcurl.rollout.opening import open_chat

log = logging.getLogger(__name__)

_ENOUGH_KEPT = 0.95


class Merge:
    def __init__(self, model: Any, adapter: Mapping[str, bytes]) -> None:
        settings, tensors = json.loads(adapter[ADAPTER_CONFIG]), load(adapter[ADAPTER_WEIGHTS])
        self._scale, self._transposed = settings["lora_alpha"] / settings["r"], settings["fan_in_fan_out"]
        self.weights: dict[str, Tensor] = dict(model.named_parameters())  # a tied matrix stands once
        self._factors = {
            key.removeprefix("base_model.model.").replace(".lora_A", ""): (tensors[key.replace("_A.", "_B.")], down)
            for key, down in tensors.items()
            if ".lora_A." in key
        }
        self._label_rows = {
            key.removeprefix("base_model.model.").replace(SUFFIX, ".weight"): rows
            for key, rows in tensors.items()
            if key.endswith(SUFFIX)
        }
        for name, (up, down) in self._factors.items():
            shape = (len(up), down.shape[1])[:: -1 if self._transposed else 1]
            if name not in self.weights or self.weights[name].shape != shape:
                raise AfcurlError(f"The run's adapter does not fit {model.name_or_path}. Has that model changed?")

    def exact(self, name: str) -> Tensor:
        weight = self.weights[name].detach().float()
        if (rows := self._label_rows.get(name)) is not None:
            return torch.cat([weight[: -len(rows)], rows])
        return weight + self._change(name) if name in self._factors else weight

    def rounded(self, name: str, dtype: torch.dtype) -> Tensor:
        if not (weight := self.exact(name).to(dtype)).isfinite().all():
            raise AfcurlError(f"{name} is not finite in {dtype}. Choose another --precision.")
        return weight

    def share_kept(self, dtype: torch.dtype) -> float:
        """Of the adapter's change, along its own direction. A weight that moves by under half a place rounds back."""
        kept = whole = 0.0
        for name in self._factors:
            weight, change = self.weights[name].detach().float(), self._change(name)
            kept += float((((weight + change).to(dtype).float() - weight.to(dtype).float()) * change).sum())
            whole += float(change.square().sum())
        return kept / whole if whole else 1.0

    def warn_if_lost(self, dtype: torch.dtype, remedy: str) -> None:
        if (kept := self.share_kept(dtype)) < _ENOUGH_KEPT:
            log.warning("Rounding keeps only %.0f%% of what training changed. %s", 100 * kept, remedy)

    def _change(self, name: str) -> Tensor:
        up, down = self._factors[name]
        change: Tensor = self._scale * up @ down
        return change.T if self._transposed else change


def write_merged(
    folder: Path, config: Config, adapter: Mapping[str, bytes], precision: str | None, calling: Calling | None
) -> None:
    chat = open_chat(config.for_model, shape_of(adapter))
    model = reshape(load_model(config.model, config.runtime.trust_remote_code), chat)
    merge, stored = Merge(model, adapter), model.dtype
    dtype = getattr(torch, precision) if precision else stored
    if precision:
        merge.warn_if_lost(dtype, "Use --precision float32.")
    elif (kept := merge.share_kept(dtype)) < _ENOUGH_KEPT:
        log.info(
            "Writing float32, as the base's %s would keep only %.0f%% of what training changed.", dtype, 100 * kept
        )
        dtype = torch.float32
    for name, parameter in merge.weights.items():
        parameter.data = merge.rounded(name, dtype if parameter.dtype == stored else parameter.dtype).contiguous()
    model.generation_config = generation_config(chat, config.sampling)
    with without_bars():
        model.save_pretrained(folder)
    keep_base_keys(folder, config.model)
    write_tokenizer(folder, config.model, chat, portable_template(chat, calling))
