"""A run's checkpoints. Each appears whole or not at all, and is checked when it is read."""

import hashlib
import json
import logging
import shutil
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from afcurl.core.files import move, sync, write_whole
from afcurl.core.types import ADAPTER_FILES, OPTIMIZER_FILE

log = logging.getLogger(__name__)

STATE, _DIGESTS = "state.json", "digests.json"


@dataclass(frozen=True)
class Checkpoint:
    """All that the next step depends on. Data order, schedule and random streams follow from the step."""

    step: int
    state: Mapping[str, float]  # what the stages carry from step to step
    files: Mapping[str, bytes]  # the adapter and the optimiser


class Checkpoints:
    def __init__(self, path: Path) -> None:
        self._path, self._partial = path, path / "partial"

    def folder(self, step: int) -> Path:
        return self._path / f"step-{step}"

    def steps(self) -> list[int]:
        return sorted(int(path.name[5:]) for path in self._path.glob("step-*") if path.name[5:].isdecimal())

    def newest(self) -> Checkpoint | None:
        """That is whole."""
        for step in reversed(self.steps()):
            if files := self.read(step, (STATE, *ADAPTER_FILES, OPTIMIZER_FILE)):
                with suppress(KeyError, TypeError, ValueError):
                    stored = dict(json.loads(files.pop(STATE)))
                    state = {name: value for name, value in stored.items() if isinstance(value, int | float)}
                    del state["step"]
                    return Checkpoint(step, state | {"baseline": float(stored["baseline"])}, files)
            log.warning("The checkpoint %s is damaged. Going back to the one before.", self.folder(step))
        return None

    def read(self, step: int, names: tuple[str, ...], copy: Path | None = None) -> dict[str, bytes] | None:
        """Files of a checkpoint, or of its `copy`. None if one is missing or is not as it was written."""
        try:
            files = {name: ((copy or self.folder(step)) / name).read_bytes() for name in names}
            if not self.is_signed(step):  # There is nothing to check it by.
                return files
            digests = dict(json.loads((self.folder(step) / _DIGESTS).read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return None
        return files if _digests(files).items() <= digests.items() else None

    def is_signed(self, step: int) -> bool:
        return (self.folder(step) / _DIGESTS).exists()

    def sign(self, folder: Path, files: Mapping[str, bytes]) -> None:
        write_whole(folder / _DIGESTS, json.dumps(_digests(files), indent=1) + "\n")

    def save(self, checkpoint: Checkpoint) -> None:
        state = json.dumps({"step": checkpoint.step, **checkpoint.state}) + "\n"
        files = {**checkpoint.files, STATE: state.encode()}
        self._discard_partial()
        try:
            self._partial.mkdir(parents=True)
            for name, content in files.items():
                write_whole(self._partial / name, content)
            self.sign(self._partial, files)
            sync(self._partial)
            move(self._partial, self.folder(checkpoint.step))
            sync(self._path)
        finally:
            self._discard_partial()

    def prune(self, kept: Container[int | None]) -> None:
        self._discard_partial()
        for step in self.steps():
            if step not in kept:
                with suppress(PermissionError):  # on Windows, one that is being read goes next time
                    self.folder(step).rename(self._partial)  # so that a kill leaves no half of a checkpoint
                self._discard_partial()

    def set_aside_after(self, step: int) -> None:
        for later in self.steps():
            if later > step:
                shutil.rmtree(aside := self._path / f"damaged-{later}", ignore_errors=True)
                move(self.folder(later), aside)

    def _discard_partial(self) -> None:
        shutil.rmtree(self._partial, ignore_errors=True)


def _digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files)}
