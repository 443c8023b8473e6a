"""A run's folder: its settings, logs and checkpoints. docs/reference.md describes the format."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from afcurl.config import Config, load_config
from afcurl.config.loading import flatten
from afcurl.errors import AfcurlError
from afcurl.files import whole_lines, write_whole
from afcurl.types import Plan

FORMAT_VERSION = 1
LOGS = ("metrics", "rollouts", "validation")

# These may change when a run is resumed. The data is compared by its content instead.
_PLANNED_FROM = ("runtime.device", "runtime.memory_gb", "runtime.slots", "runtime.micro_batch_tokens")
_FREE = ("steps", "save_every", "data", "dev", "test", "log.tensorboard", *_PLANNED_FROM)


@dataclass(frozen=True)
class State:
    """All that a step depends on, besides the adapter and the optimiser."""

    step: int
    baseline: float
    log_bytes: Mapping[str, int] = field(default_factory=dict)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.adapter = path / "adapter"
        self.evaluations = path / "eval"

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    def config(self) -> Config:
        self._header()
        return load_config(self.path / "config.toml")

    def labels(self) -> list[str]:
        return list(self._header().get("labels", []))

    def plan(self, config: Config) -> Plan | None:
        """The stored memory plan, unless a setting that it was made from has changed."""
        if not self.exists or not (plan := self._header().get("plan")):
            return None
        stored, given = flatten(self.config().model_dump()), flatten(config.model_dump())
        return Plan(**plan) if all(stored[key] == given[key] for key in _PLANNED_FROM) else None

    def keep_plan(self, plan: Plan) -> None:
        if (header := self._header()).get("plan") != asdict(plan):
            write_whole(self.path / "run.json", json.dumps(header | {"plan": asdict(plan)}) + "\n")

    def check(self, config: Config, fingerprint: str) -> None:
        """Refuse a folder that holds anything but this same run."""
        if not self.exists:
            if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
                raise AfcurlError(f"{self.path} exists and is not a run. Choose another --out.")
            return
        stored, given = flatten(self.config().model_dump()), flatten(config.model_dump())
        changes = [
            f"{key} was {stored.get(key)!r} and is now {given.get(key)!r}"
            for key in stored | given
            if key not in _FREE and stored.get(key) != given.get(key)
        ]
        if not changes and self._header().get("data") != fingerprint:
            changes = ["the problems in its data have changed"]
        if changes:
            raise AfcurlError(
                f"{self.path} holds a different run: {'; '.join(changes)}. Undo that to resume, or use another --out."
            )

    def begin(self, config: Config, fingerprint: str, labels: Sequence[str], plan: Plan, state: State) -> None:
        """Write the settings, and drop what was logged after the checkpoint, as those steps will be taken again."""
        self.path.mkdir(parents=True, exist_ok=True)
        write_whole(self.path / "config.toml", tomli_w.dumps({"extends": "paper", **config.model_dump()}))
        header = {"format": FORMAT_VERSION, "data": fingerprint, "labels": labels, "plan": asdict(plan)}
        write_whole(self.path / "run.json", json.dumps(header) + "\n")
        for name in LOGS:
            with self._log(name).open("ab") as log:
                log.truncate(min(log.tell(), state.log_bytes.get(name, 0)))

    def append(self, name: str, records: Iterable[Mapping[str, Any]]) -> None:
        with self._log(name).open("a", encoding="utf-8") as log:
            log.writelines(json.dumps(record, allow_nan=False) + "\n" for record in records)

    def records(self, name: str) -> Iterator[dict[str, Any]]:
        if (path := self._log(name)).exists():
            try:
                yield from map(json.loads, whole_lines(path))
            except ValueError as error:
                raise AfcurlError(f"{path} is damaged: a line of it is not JSON.") from error

    def best_step(self) -> int | None:
        """The step with the highest validation accuracy. Of equals, the last."""
        return max(((record["accuracy"], record["step"]) for record in self.records("validation")), default=(0, None))[
            1
        ]

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step}"

    def chosen(self, which: str | int) -> tuple[Path, int]:
        """The adapter and the step of "last", "best" or a step."""
        which = str(which).strip().lower()
        if not self.adapter.is_dir():
            raise AfcurlError(f"The run {self.path} has no adapter yet. Resume it with the command that started it.")
        last = self.last_checkpoint()
        last_step = last[1].step if last else sum(1 for _ in self.records("metrics"))
        if which in ("last", str(last_step)):
            return self.adapter, last_step
        if which != "best" and not which.isdecimal():
            raise AfcurlError(f"--checkpoint takes last, best or a step's number, but was given '{which}'.")
        if (step := self.best_step() if which == "best" else int(which)) is None:
            raise AfcurlError(f"The run {self.path} was not validated, so it has no best checkpoint. Use the last.")
        if not self.checkpoint(step).is_dir():
            kept = ", ".join(map(str, self._saved_steps())) or "none"
            raise AfcurlError(f"The run {self.path} has no checkpoint of step {step}. The steps kept are: {kept}.")
        return self.checkpoint(step), step

    def last_checkpoint(self) -> tuple[Path, State] | None:
        if not (steps := self._saved_steps()):
            return None
        folder = self.checkpoint(steps[-1])
        try:
            return folder, State(**json.loads((folder / "state.json").read_text(encoding="utf-8")))
        except (OSError, ValueError, TypeError) as error:
            raise AfcurlError(
                f"The checkpoint {folder} is damaged. Remove it to resume from the one before."
            ) from error

    def save_checkpoint(self, step: int, baseline: float, write: Callable[[Path], None]) -> None:
        """The checkpoint appears whole or not at all. `adapter/` follows it."""
        state = State(step, baseline, {name: self._log(name).stat().st_size for name in LOGS})
        partial = self.path / "checkpoints" / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        write(partial)
        (partial / "state.json").write_text(json.dumps(asdict(state)) + "\n", encoding="utf-8")
        self.publish(partial.rename(self.checkpoint(step)))

    def publish(self, checkpoint: Path) -> None:
        """Make `adapter/` that of the checkpoint."""
        self.adapter.mkdir(exist_ok=True)
        for source in checkpoint.glob("adapter_*"):
            target = self.adapter / source.name
            if not target.exists() or target.read_bytes() != source.read_bytes():
                Path(shutil.copyfile(source, self.adapter / "partial")).replace(target)

    def _saved_steps(self) -> list[int]:
        return sorted(int(path.name[5:]) for path in self.path.glob("checkpoints/step-*") if path.name[5:].isdecimal())

    def _log(self, name: str) -> Path:
        return self.path / f"{name}.jsonl"

    def _header(self) -> dict[str, Any]:
        try:
            header = dict(json.loads((self.path / "run.json").read_text(encoding="utf-8")))
            newer = header["format"] > FORMAT_VERSION
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise AfcurlError(f"{self.path / 'run.json'} is damaged, so the run cannot be opened.") from error
        if newer:
            raise AfcurlError(
                f"{self.path} has run format {header['format']}, from a newer afcurl. Upgrade to open it."
            )
        return header
