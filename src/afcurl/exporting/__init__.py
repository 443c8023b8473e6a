"""A run's model in a form that needs no afcurl. Nothing appears until all of it is written."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors import SafetensorError

from afcurl.config.loading import flatten
from afcurl.errors import AfcurlError, did_you_mean
from afcurl.exporting.card import model_card
from afcurl.files import write_whole
from afcurl.runs import RunFolder, settings_for
from afcurl.tasks.task import system_prompt
from afcurl.types import ADAPTER_FILES

_PRECISIONS = {"adapter": ("float32",), "merged": ("float32", "bfloat16", "float16"), "gguf": ("f16", "q8_0")}
_SPELLINGS = {
    "float32": ("f32", "fp32"),
    "bfloat16": ("bf16",),
    "float16": ("f16", "fp16"),
    "f16": ("float16", "fp16"),
    "q8_0": ("q8",),
}
_SETTINGS = ("model", "runtime.trust_remote_code")


def export(
    run: str | PathLike[str],
    *,
    format: str,
    out: str | PathLike[str],
    checkpoint: str | int = "last",
    precision: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Write the run as an "adapter", a "merged" model or a "gguf" file. Returns that folder or file.

    `precision` is f16 or q8_0 for GGUF, and float32, bfloat16 or float16 for a merged model.
    `settings` may name a base `model` that has moved, or set runtime.trust_remote_code.
    """
    if (kind := format.strip().lower()) not in _PRECISIONS:
        raise AfcurlError(f"--format takes adapter, merged or gguf, not '{format}'.{did_you_mean(kind, _PRECISIONS)}")
    precision = precision and _precision(precision, kind)
    if others := [key for key in flatten(settings or {}) if key not in _SETTINGS]:
        raise AfcurlError(f"A run is exported as it was trained, so {others[0]} cannot be set.")
    folder = RunFolder.named(run)
    config, (source, step) = settings_for(folder, None, None, settings), folder.chosen(checkpoint)
    main, beside = _paths(Path(out), kind)
    system = system_prompt(config)
    card = model_card(folder, step, system, kind, main.name)
    try:
        adapter = {name: (source / name).read_bytes() for name in ADAPTER_FILES}
        with _staged([main, *beside]) as (staged, *others_staged):
            if kind == "gguf":
                from afcurl.exporting.gguf_file import write_gguf  # after the checks, as it imports torch

                write_whole(others_staged[0], write_gguf(staged, config, system, adapter, precision or "f16"))
                write_whole(others_staged[1], card)
                return main
            staged.mkdir()
            if kind == "merged":
                from afcurl.exporting.merging import write_merged

                write_merged(staged, config, system, adapter, precision)
            else:
                for name, content in adapter.items():
                    write_whole(staged / name, content)
            write_whole(staged / "README.md", card)
    except (OSError, SafetensorError) as error:
        raise AfcurlError(f"{main} cannot be written: {error}. Is the disk full? The run is unchanged.") from error
    return main


def _precision(given: str, kind: str) -> str:
    for name in _PRECISIONS[kind]:
        if given.strip().lower() in (name, *_SPELLINGS[name]):
            return name
    raise AfcurlError(f"--precision cannot be '{given}' for the format {kind}. Use {' or '.join(_PRECISIONS[kind])}.")


def _paths(out: Path, kind: str) -> tuple[Path, list[Path]]:
    """The export, and for GGUF its Modelfile and its card."""
    beside = []
    if kind == "gguf" and out.suffix.lower() == ".gguf":
        beside = [out.with_suffix(".Modelfile"), out.with_suffix(".md")]
    elif kind == "gguf":
        out, beside = out / "model.gguf", [out / "Modelfile", out / "README.md"]
    for path in (out, *beside):
        if path.exists() and (kind == "gguf" or not path.is_dir() or any(path.iterdir())):
            raise AfcurlError(f"{path} exists, and an export replaces nothing. Remove it, or choose another --out.")
    return out, beside


@contextmanager
def _staged(targets: list[Path]) -> Iterator[list[Path]]:
    """Paths of the same names, which are moved to `targets` if the block succeeds."""
    targets = [target.resolve() for target in targets]
    nearest = next(parent for parent in targets[0].parents if parent.exists())
    with TemporaryDirectory(prefix="afcurl-export-", suffix=".partial", dir=nearest) as stage:
        yield [Path(stage, target.name) for target in targets]
        targets[0].parent.mkdir(parents=True, exist_ok=True)
        for target in reversed(targets):
            made = Path(stage, target.name)
            if target.is_dir():  # empty, and it may be the user's working folder
                for file in list(made.iterdir()):
                    file.rename(target / file.name)
            else:
                made.rename(target)
