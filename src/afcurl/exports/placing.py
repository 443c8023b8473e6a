"""Where an export goes. It replaces nothing, and appears only once all of it is written."""

import json
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from afcurl.core.errors import AfcurlError
from afcurl.core.files import PARTIAL, move
from afcurl.core.types import derive_seed

_LOCK, _MOVING = "lock", "moving.json"


def free_paths(out: Path, kind: str, files: Collection[str] = ()) -> tuple[Path, list[Path]]:
    """The export, and for GGUF its Modelfile, its card and the task's `files`."""
    beside = []
    if kind == "gguf" and ('"""' in out.name or not out.name.isprintable()):
        raise AfcurlError("A Modelfile cannot name a file with three quotes or a line break in its name. Change --out.")
    if kind == "gguf" and out.suffix.lower() == ".gguf":
        beside = [
            out.with_suffix(".Modelfile"),
            out.with_suffix(".md"),
            *(out.with_suffix(f".{name}") for name in files),
        ]
    elif kind == "gguf":
        out, beside = out / "model.gguf", [out / "Modelfile", out / "README.md", *(out / name for name in files)]
    for stage in filter(Path.is_dir, _stages(out)):  # An export to the same place was killed, or is still running.
        _clear(stage, [out, *beside])
    for path in (out, *beside):
        if path.exists() and (kind == "gguf" or not path.is_dir() or any(path.iterdir())):
            raise AfcurlError(f"{path} exists, and an export replaces nothing. Remove it, or choose another --out.")
    return out, beside


@contextmanager
def staging(targets: list[Path]) -> Iterator[list[Path]]:
    """Paths of the same names, which are moved to `targets` if the block succeeds."""
    targets = [target.resolve() for target in targets]
    stage = _stages(targets[0])[0]
    stage.mkdir(mode=0o700)
    try:
        with FileLock(stage / _LOCK):
            made = stage / "made"
            made.mkdir()
            yield [made / target.name for target in targets]
            moves = {made / target.name: target for target in reversed(targets)}
            if targets[0].is_dir():  # It is empty, and may be the user's working folder.
                moves = {file: targets[0] / file.name for file in (made / targets[0].name).iterdir()}
            (stage / _MOVING).write_text(json.dumps([_stamp(file) for file in moves]), encoding="utf-8")
            targets[0].parent.mkdir(parents=True, exist_ok=True)
            for file, target in moves.items():
                move(file, target)
            (stage / _MOVING).unlink()
    finally:
        _clear(stage, targets)


def _stages(target: Path) -> list[Path]:
    """Where an export to `target` may have been staged, the nearest place first."""
    target = target.resolve()
    name = f"afcurl-export-{derive_seed(str(target)):x}{PARTIAL}"
    return [parent / name for parent in target.parents if parent.exists()]


def _clear(stage: Path, targets: list[Path]) -> None:
    """Remove a stage. If its files were being moved, also remove those that arrived and are unchanged since."""
    try:
        with FileLock(stage / _LOCK, timeout=0), suppress(FileNotFoundError, ValueError):
            stamps = json.loads((stage / _MOVING).read_bytes())
            for file in list(targets[0].iterdir()) if targets[0].is_dir() else targets:
                if file.is_file() and _stamp(file) in stamps:
                    file.unlink()
    except Timeout:
        raise AfcurlError(f"Another process is exporting to {targets[0]}. Wait for it, or change --out.") from None
    shutil.rmtree(stage)


def _stamp(file: Path) -> str:
    stat = file.stat()
    return f"{file.name} {stat.st_size} {stat.st_mtime_ns}"
