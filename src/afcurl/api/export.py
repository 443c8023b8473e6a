"""A run's model in a form that needs no afcurl."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, overload

from safetensors import SafetensorError

from afcurl.api.calling import verb
from afcurl.core.config import Config, override
from afcurl.core.config.loading import flatten
from afcurl.core.config.schema import Size
from afcurl.core.errors import AfcurlError, did_you_mean
from afcurl.core.files import write_whole
from afcurl.core.types import ADAPTER_CONFIG, joined
from afcurl.exports.call_templates import calling_of
from afcurl.exports.card import model_card
from afcurl.exports.hub import Repository
from afcurl.exports.placing import free_paths, staging
from afcurl.results.shipping import adapter_to_ship
from afcurl.runs.folder import RunFolder
from afcurl.runs.settings import with_absolute_paths
from afcurl.tasks.task import Task

log = logging.getLogger(__name__)

_PRECISIONS = {"adapter": ("float32",), "merged": ("float32", "bfloat16", "float16"), "gguf": ("f16", "q8_0", "q4_0")}
_SPELLINGS = {
    "float32": ("f32", "fp32"),
    "bfloat16": ("bf16",),
    "float16": ("f16", "fp16"),
    "f16": ("float16", "fp16"),
    "q8_0": ("q8",),
    "q4_0": ("q4",),
}
_SETTINGS = ("model", "runtime.trust_remote_code", "runtime.allow_changed_weights")


@overload
def export(
    run: str | PathLike[str],
    *,
    format: str | None = ...,
    out: str | PathLike[str],
    push: str | None = ...,
    public: bool = ...,
    checkpoint: str | int = ...,
    precision: str | None = ...,
    check: bool = ...,
    settings: Mapping[str, Any] | None = ...,
) -> Path: ...


@overload
def export(
    run: str | PathLike[str],
    *,
    format: str | None = ...,
    out: str | PathLike[str] | None = ...,
    push: str | None = ...,
    public: bool = ...,
    checkpoint: str | int = ...,
    precision: str | None = ...,
    check: bool = ...,
    settings: Mapping[str, Any] | None = ...,
) -> Path | str: ...


@verb
def export(
    run: str | PathLike[str],
    *,
    format: str | None = None,
    out: str | PathLike[str] | None = None,
    push: str | None = None,
    public: bool = False,
    checkpoint: str | int = "auto",
    precision: str | None = None,
    check: bool = True,
    settings: Mapping[str, Any] | None = None,
) -> Path | str:
    """Write the run as an "adapter", a "merged" model or a "gguf" file. Returns that folder or file.

    The format is an adapter unless it is given. A run with `max_mb` gives GGUF, and another that was cut down, merged.
    `push` puts it in that repository of the Hugging Face Hub, which is private unless `public`. Without `out`, nothing
    stays here, and the repository's address is returned.
    `precision` is f16, q8_0 or q4_0 for GGUF, and float32, bfloat16 or float16 for a merged model.
    With `check`, a GGUF file is run on dev rows, and is not written if it does clearly worse than the run.
    `settings` may name a base `model` that has moved, or set runtime.trust_remote_code or allow_changed_weights.
    """
    folder = RunFolder.named(run)
    size = folder.config().size
    kind = _format(format, size)
    if size.max_mb and kind == "gguf" and out is None and not push:
        out = f"{folder.path.resolve().name}.gguf"
    if not push and (out is None or public):
        raise AfcurlError("--public needs --push." if public else "Say where it goes: --out PATH, --push OWNER/NAME.")
    precision = _precision(precision, kind) if precision else size.precision if kind == "gguf" else None
    if others := [key for key in flatten(settings or {}) if key not in _SETTINGS]:
        raise AfcurlError(f"A run is exported as it was trained, so {others[0]} cannot be set.")
    config, (adapter, step) = (
        override(folder.config_for_use(), settings or {}).in_use(),
        adapter_to_ship(folder, checkpoint),
    )
    # An instruction that every training row had is a part of the system prompt that users must send.
    task, as_measured = folder.task(), config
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
        name = push if push and kind != "gguf" else main.name
        card = partial(model_card, folder, config, adapter, step, kind, name)
        repository = Repository(push, public) if push else None
        with _staged([main, *beside]) as staged:
            if kind == "gguf":
                # These import torch, so they come after the checks.
                from afcurl.exports.calibration import calibration_texts
                from afcurl.exports.checking import check_gguf
                from afcurl.exports.gguf_file import write_gguf

                file, precision = staged[0], precision or "f16"
                calibration = partial(calibration_texts, folder, as_measured, adapter)
                modelfile = write_gguf(file, config, adapter, precision, calling_of(config, task), calibration)
                if 0 < size.max_mb * 1e6 < file.stat().st_size:
                    log.warning("In %s, the file is over the run's --max-mb %g.", precision, size.max_mb)
                checked = check_gguf(file, folder, as_measured, adapter, step) if check else ""
                for path, text in zip(staged[1:], [modelfile, card(checked), *files.values()], strict=True):
                    write_whole(path, text)
            else:
                _write_folder(staged[0], kind, config, task, adapter, precision, card())
        if repository:
            repository.put([main, *beside], f"Add step {step} as {kind}")
            log.info("Pushed to %s.", repository.url)
    return repository.url if repository and out is None else main


@contextmanager
def _staged(paths: list[Path]) -> Iterator[list[Path]]:
    try:
        with staging(paths) as staged:
            yield staged
    except (OSError, SafetensorError) as error:
        raise AfcurlError(f"{paths[0]} cannot be written: {error}. Is the disk full? The run is unchanged.") from error


def _write_folder(
    folder: Path, kind: str, config: Config, task: Task, adapter: Mapping[str, bytes], precision: str | None, card: str
) -> None:
    from afcurl.exports.adapter_folder import write_adapter  # These import torch.
    from afcurl.exports.merging import write_merged

    folder.mkdir()
    if kind == "merged":
        write_merged(folder, config, adapter, precision, calling_of(config, task))
    else:
        write_adapter(folder, config, adapter)
    for name, text in {"README.md": card, **task.kind.files(task.reader.tools)}.items():
        write_whole(folder / name, text)


def _format(given: str | None, size: Size) -> str:
    is_cut = size.layers or size.vocabulary
    if given is None:
        return "gguf" if size.max_mb else "merged" if is_cut else "adapter"
    if (kind := given.strip().lower()) not in _PRECISIONS:
        raise AfcurlError(f"--format takes adapter, merged or gguf, not '{given}'.{did_you_mean(kind, _PRECISIONS)}")
    if kind == "adapter" and is_cut:
        raise AfcurlError("The run's model was cut down, so its adapter does not fit the base. Use merged or gguf.")
    return kind


def _precision(given: str, kind: str) -> str:
    for name in _PRECISIONS[kind]:
        if given.strip().lower() in (name, *_SPELLINGS[name]):
            return name
    raise AfcurlError(f"--precision cannot be '{given}' for the format {kind}. Use {' or '.join(_PRECISIONS[kind])}.")
