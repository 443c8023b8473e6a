"""Where an export goes. It replaces nothing, and appears only once all of it is written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from afcurl.core.errors import AfcurlError
from afcurl.core.files import move


def free_paths(out: Path, kind: str) -> tuple[Path, list[Path]]:
    """The export, and for GGUF its Modelfile and its card."""
    beside = []
    if kind == "gguf" and ('"""' in out.name or not out.name.isprintable()):
        raise AfcurlError("A Modelfile cannot name a file with three quotes or a line break in its name. Change --out.")
    if kind == "gguf" and out.suffix.lower() == ".gguf":
        beside = [out.with_suffix(".Modelfile"), out.with_suffix(".md")]
    elif kind == "gguf":
        out, beside = out / "model.gguf", [out / "Modelfile", out / "README.md"]
    for path in (out, *beside):
        if path.exists() and (kind == "gguf" or not path.is_dir() or any(path.iterdir())):
            raise AfcurlError(f"{path} exists, and an export replaces nothing. Remove it, or choose another --out.")
    return out, beside


@contextmanager
def staging(targets: list[Path]) -> Iterator[list[Path]]:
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
                    move(file, target / file.name)
            else:
                move(made, target)
