"""What a model's files are by content, wherever they lie. No torch."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from afcurl.core.waits import waiting

_WHOLE, _INDEXES = ("model.safetensors", "pytorch_model.bin"), ".index.json"
_SETTINGS = ("*config.json", "*.jinja", "tokenizer*", "vocab*", "merges.txt", "*tokens*.json", "*.py")


@waiting("Fetching and checking the model's files")
def weights_digest(model: str) -> str | None:
    """None if they cannot be found, which loading the model will explain. A hub model's are downloaded."""
    for name in _WHOLE:
        if whole := model_file(model, name):
            return _digest([whole])
        if index := model_file(model, name + _INDEXES):
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                parts = [
                    model_file(model, part) for part in sorted({*json.loads(index.read_bytes())["weight_map"].values()})
                ]
                return _digest(filter(None, parts))
    return None


def settings_digest(model: str) -> str:
    """Of the configuration and the tokenizer. On the hub, the revision stands for them."""
    if Path(model).is_dir():
        return _digest(sorted({path for pattern in _SETTINGS for path in Path(model).glob(pattern) if path.is_file()}))
    return config.parent.name if (config := model_file(model, "config.json")) else model


def model_file(model: str, name: str) -> Path | None:
    if Path(model).is_dir():
        return path if (path := Path(model, name)).is_file() else None
    return _from_hub(model, name)


@lru_cache(maxsize=256)
def _from_hub(model: str, name: str) -> Path | None:
    from huggingface_hub import hf_hub_download

    with suppress(Exception):  # the network and the hub raise their own kinds
        return Path(hf_hub_download(model, name))
    return None


def _digest(paths: Iterable[Path]) -> str:
    files = ((path, path.stat()) for path in map(Path.resolve, paths))
    own = [_of_file(path, (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)) for path, stat in files]
    return hashlib.sha256(" ".join(own).encode()).hexdigest()


@lru_cache(maxsize=256)
def _of_file(path: Path, state: tuple[int, ...]) -> str:
    if path.parent.name == "blobs" and len(path.name) == 64:  # the hub's cache names a large file by this same digest
        return path.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
