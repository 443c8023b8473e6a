"""A run's model in a form that needs no afcurl."""

import json
import logging
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, overload

from safetensors import SafetensorError

from afcurl.api.calling import verb
from afcurl.core.config import Config, override
from afcurl.core.config.loading import flatten
from afcurl.core.errors import AfcurlError, did_you_mean
from afcurl.core.files import write_whole
from afcurl.core.types import ADAPTER_CONFIG, CHAT_TEMPLATE, joined
from afcurl.exports.call_templates import calling_of
from afcurl.exports.card import model_card
from afcurl.exports.hub import Repository
from afcurl.exports.placing import free_paths, staging
from afcurl.results.shipping import adapter_to_ship
from afcurl.runs.folder import RunFolder
from afcurl.runs.settings import with_absolute_paths
from afcurl.tasks.task import Task

log = logging.getLogger(__name__)

_PRECISIONS = {"adapter": ("float32",), "merged": ("float32", "bfloat16", "float16"), "gguf": ("f16", "q8_0")}
_SPELLINGS = {
    "float32": ("f32", "fp32"),
    "bfloat16": ("bf16",),
    "float16": ("f16", "fp16"),
    "f16": ("float16", "fp16"),
    "q8_0": ("q8",),
}
_SETTINGS = ("model", "runtime.trust_remote_code", "runtime.allow_changed_weights")


@overload
def export(
    run: str | PathLike[str],
    *,
    format: str = ...,
    out: str | PathLike[str],
    push: str | None = ...,
    public: bool = ...,
    checkpoint: str | int = ...,
    precision: str | None = ...,
    settings: Mapping[str, Any] | None = ...,
) -> Path: ...


@overload
def export(
    run: str | PathLike[str],
    *,
    format: str = ...,
    out: str | PathLike[str] | None = ...,
    push: str | None = ...,
    public: bool = ...,
    checkpoint: str | int = ...,
    precision: str | None = ...,
    settings: Mapping[str, Any] | None = ...,
) -> Path | str: ...


@verb
def export(
    run: str | PathLike[str],
    *,
    format: str = "adapter",
    out: str | PathLike[str] | None = None,
    push: str | None = None,
    public: bool = False,
    checkpoint: str | int = "auto",
    precision: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Path | str:
    """Write the run as an "adapter", a "merged" model or a "gguf" file. Returns that folder or file.

    `push` puts it in that repository of the Hugging Face Hub, which is private unless `public`. Without `out`, nothing
    stays here, and the repository's address is returned.
    `precision` is f16 or q8_0 for GGUF, and float32, bfloat16 or float16 for a merged model.
    `settings` may name a base `model` that has moved, or set runtime.trust_remote_code or allow_changed_weights.
    """
    if not push and (out is None or public):
        raise AfcurlError("--public needs --push." if public else "Say where it goes: --out PATH, --push OWNER/NAME.")
    if (kind := format.strip().lower()) not in _PRECISIONS:
        raise AfcurlError(f"--format takes adapter, merged or gguf, not '{format}'.{did_you_mean(kind, _PRECISIONS)}")
    precision = precision and _precision(precision, kind)
    if others := [key for key in flatten(settings or {}) if key not in _SETTINGS]:
        raise AfcurlError(f"A run is exported as it was trained, so {others[0]} cannot be set.")
    folder = RunFolder.named(run)
    config, (adapter, step) = (
        override(folder.config_for_use(), settings or {}).in_use(),
        adapter_to_ship(folder, checkpoint),
    )
    # An instruction that every training row had is a part of the system prompt that users must send.
    task = folder.task()
    config = override(config, {"prompt.system": joined(task.reader.system, config.prompt.system)})
    files = task.kind.files(task.reader.tools)
    with TemporaryDirectory(prefix="afcurl-") as scratch:
        main, beside = free_paths(Path(scratch, "model") if out is None else Path(out), kind, files)
        folder.check_base(config)
        base = with_absolute_paths(config).model
        if push and kind == "adapter" and Path(base).is_absolute():
            base = Path(base).name  # a path can name a person
            log.warning("The base is a folder here, so the adapter names it only '%s'. Load that base yourself.", base)
        loading = json.loads(adapter[ADAPTER_CONFIG]) | {"base_model_name_or_path": base}
        adapter[ADAPTER_CONFIG] = (json.dumps(loading, indent=2) + "\n").encode()
        card = model_card(folder, config, adapter, step, kind, push if push and kind != "gguf" else main.name)
        repository = Repository(push, public) if push else None
        _write([main, *beside], kind, config, task, adapter, precision, card)
        if repository:
            repository.put([main, *beside], f"Add step {step} as {kind}")
            log.info("Pushed to %s.", repository.url)
    return repository.url if repository and out is None else main


def _write(
    paths: list[Path],
    kind: str,
    config: Config,
    task: Task,
    adapter: Mapping[str, bytes],
    precision: str | None,
    card: str,
) -> None:
    files, calling = task.kind.files(task.reader.tools), calling_of(config, task)
    try:
        with staging(paths) as (staged, *others_staged):
            if kind == "gguf":
                from afcurl.exports.gguf_file import write_gguf  # after the checks, as it imports torch

                modelfile = write_gguf(staged, config, adapter, precision or "f16", calling)
                for path, text in zip(others_staged, [modelfile, card, *files.values()], strict=True):
                    write_whole(path, text)
                return
            staged.mkdir()
            if kind == "merged":
                from afcurl.exports.merging import write_merged

                write_merged(staged, config, adapter, precision, calling)
            else:
                for name, content in adapter.items():
                    write_whole(staged / name, content)
                if config.prompt.template:
                    write_whole(staged / CHAT_TEMPLATE, config.prompt.template)
            for name, text in {"README.md": card, **files}.items():
                write_whole(staged / name, text)
    except (OSError, SafetensorError) as error:
        raise AfcurlError(f"{paths[0]} cannot be written: {error}. Is the disk full? The run is unchanged.") from error


def _precision(given: str, kind: str) -> str:
    for name in _PRECISIONS[kind]:
        if given.strip().lower() in (name, *_SPELLINGS[name]):
            return name
    raise AfcurlError(f"--precision cannot be '{given}' for the format {kind}. Use {' or '.join(_PRECISIONS[kind])}.")
