"""A run's folder: its settings, logs and checkpoints. docs/reference.md describes the format."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import tomli_w
from filelock import FileLock, Timeout

from afcurl.core.config import Config, load_config, override
from afcurl.core.config.loading import flatten
from afcurl.core.errors import AfcurlError
from afcurl.core.files import PARTIAL, write_whole
from afcurl.core.lent import is_lent_name
from afcurl.core.types import ADAPTER_FILES, Plan
from afcurl.core.weights import weights_digest
from afcurl.runs.checkpoints import Checkpoint, Checkpoints
from afcurl.runs.copies import with_copies
from afcurl.runs.logs import Logs
from afcurl.runs.settings import PLANNED_FROM, binding_settings, differences, is_gone, moved_with, paths_from

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
_LOCK = "run.lock"
SCORE_KEYS = ("reward", "balanced_accuracy", "accuracy")  # a validation is judged by the first that it has


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.adapter = path / "adapter"
        self.evaluations = path / "eval"
        self.teacher_log, self.solutions = path / "teacher.jsonl", path / "solutions.jsonl"
        self._initial, self._copies = path / "init", path / "data"
        self.checkpoints, self.logs = Checkpoints(path / "checkpoints"), Logs(path)
        self.records = self.logs.records

    @classmethod
    def named(cls, name: str | os.PathLike[str]) -> Self:
        if not (run := cls(Path(name))).exists:
            raise AfcurlError(f"{name} is not a run's folder. Name the --out of `afcurl train`.")
        return run

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").is_file() and not self._never_began()

    def config(self) -> Config:
        header = self._header()
        stored = load_config(self.path / "config.toml", run_format=header.get("first_format", 1))
        return moved_with(self.path, stored, header.get("paths", {}))

    def check_base(self, config: Config) -> None:
        """An adapter means nothing on other weights. A run of format 1 does not know its own."""
        if config.runtime.allow_changed_weights or not (own := self.weights()):
            return
        if weights_digest(config.model) not in (own, None):
            raise AfcurlError(
                f"The weights of {config.model} are not those that {self.path} was trained on. Name the right model "
                "with --set model=FOLDER, or go on regardless with --set runtime.allow_changed_weights=true."
            )

    def config_for_use(self) -> Config:
        """For asking, measuring or exporting. The run's hardware, and its trust in code, do not carry over."""
        return self.config().model_copy(update={"runtime": Config().runtime})

    def weights(self) -> str | None:
        """The digest of its base's."""
        return self._header().get("weights")

    def kept_adapter(self, step: int) -> dict[str, bytes]:
        """Empty if that step's is not kept."""
        return self.checkpoints.read(step, ADAPTER_FILES) or {}

    def labels(self) -> list[str]:
        return list(self._header().get("labels", []))

    def tools(self) -> str:
        """Those that every training row had, which a question without any is given."""
        return str(self._header().get("tools", ""))

    def label_weights(self) -> dict[str, float]:
        """How much commoner each label is in the data than it was in teaching, up to a factor."""
        teach = self.config().teach
        return dict(self._header().get("label_counts", {})) if teach.shows_labels and teach.balanced else {}

    @property
    def first_format(self) -> int | None:
        """That in which it was begun, whose recipes its command means."""
        return int(self._header().get("first_format", 1)) if self.exists else None

    def plan(self, config: Config) -> Plan | None:
        """The stored memory plan, unless a setting that it was made from has changed."""
        if not self.exists or not (plan := self._header().get("plan")):
            return None
        stored, given = flatten(self.config().model_dump()), flatten(config.model_dump())
        return Plan(**plan) if all(stored[key] == given[key] for key in PLANNED_FROM) else None

    def keep_plan(self, plan: Plan) -> None:
        if (header := self._header()).get("plan") != asdict(plan):
            write_whole(self.path / "run.json", json.dumps(header | {"plan": asdict(plan)}) + "\n")

    def check(self, config: Config, fingerprint: str) -> None:
        """Refuse a folder that holds anything but this same run."""
        if not self.exists:
            self._check_free()
            return
        old, new = binding_settings(self.config()), binding_settings(config)
        moved = [key for key in old if is_gone(key, old[key])]
        if (weights := self.weights()) and old["model"] != new["model"]:
            moved += ["model"] * (weights == weights_digest(config.model))
        changes = differences(old | {key: new[key] for key in moved}, new, "{} was {!r} and is now {!r}")
        remedy = f"Undo that or train from {self.path / 'config.toml'} to resume"
        if not changes and self._header().get("data") != fingerprint:
            changes, remedy = [self._change_of_data(config)], "Undo that to resume"
        if changes:
            raise AfcurlError(
                f"{self.path} holds a different run: {'; '.join(changes)}. {remedy}, or use another --out."
            )
        self.check_base(config)

    def keep_paths(self, config: Config) -> None:
        """Of a finished run, whose model or data may have moved."""
        stored = self.config()
        if any(map(is_lent_name, (*config.data, config.dev))):
            return
        if (old := paths_from(self.path, stored)).keys() != paths_from(self.path, config).keys() and any(
            not Path(name).exists() for name in old
        ):
            self._keep(config.model_copy(update={"steps": stored.steps}), self._header())

    @contextmanager
    def claimed(self, config: Config, fingerprint: str) -> Iterator[None]:
        """For this process alone."""
        self.check(config, fingerprint)
        with self._locked():
            self.check(config, fingerprint)  # another process may have begun meanwhile
            yield

    @contextmanager
    def before_beginning(self) -> Iterator[None]:
        """For a teacher's files. The folder is not yet a run, so any setting may still change."""
        self._check_free()
        with self._locked():
            self._check_free()
            yield

    def keep_initial(self, files: Mapping[str, bytes]) -> None:
        self._initial.mkdir(exist_ok=True)
        for name in ADAPTER_FILES:
            write_whole(self._initial / name, files[name])

    def initial_adapter(self) -> dict[str, bytes]:
        """That which it began from, if any."""
        return {name: (self._initial / name).read_bytes() for name in ADAPTER_FILES} if self.config().init else {}

    def _check_free(self) -> None:
        if self.path.exists() and not (self.path.is_dir() and self._never_began()):
            raise AfcurlError(f"{self.path} exists and is not a run. Choose another --out.")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The system holds the lock, so it ends with the process however that ends."""
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / _LOCK)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise AfcurlError(
                f"Another process is training in {self.path}. Wait for it, stop it, or use another --out."
            ) from None
        try:
            yield
        finally:
            lock.release()
            if is_new and os.listdir(self.path) in ([], [_LOCK]):  # noqa: PTH208
                with suppress(OSError):
                    (self.path / _LOCK).unlink(missing_ok=True)
                    self.path.rmdir()

    def begin(
        self, config: Config, fingerprint: str, labels: Sequence[str], counts: Mapping[str, int], plan: Plan, tools: str
    ) -> None:
        header = {"format": FORMAT_VERSION, "data": fingerprint, "labels": labels, "plan": asdict(plan)}
        header |= {"label_counts": counts, "first_format": self.first_format or FORMAT_VERSION}
        header |= {"tools": tools} if tools else {}
        self._keep(config, header | {"weights": weights_digest(config.model)})

    def rewind(self) -> Checkpoint | None:
        """Make the folder that of its newest whole checkpoint. None if there is nothing to resume."""
        checkpoint, steps = self.checkpoints.newest(), self.checkpoints.steps()
        if checkpoint is None and steps != [0] and (steps or self.adapter.exists()):
            raise AfcurlError(
                f"{self.path} has no whole checkpoint to resume from, so it is left as it is. "
                "Restore checkpoints/ from a copy, or start again with another --out."
            )
        for half_written in (*self.path.glob(f"*{PARTIAL}"), *self.adapter.glob(f"*{PARTIAL}")):
            half_written.unlink()
        step = checkpoint.step if checkpoint else -1
        self.logs.cut_after(step)
        self.checkpoints.set_aside_after(step)
        if checkpoint:
            self._publish(checkpoint)
            if (logged := sum(1 for _ in self.records("metrics"))) < step:
                log.warning("%s has lost lines: it has %d for %d steps.", self.path / "metrics.jsonl", logged, step)
        return checkpoint

    def save(self, checkpoint: Checkpoint) -> None:
        self.logs.sync()
        self.checkpoints.save(checkpoint)
        self._publish(checkpoint)

    def prune(self, every: int, keep: int, also: int | None = None) -> None:
        """The last but one stays in case the last is damaged. Those saved on the timer push out no scheduled one."""
        steps = self.checkpoints.steps()
        scheduled = [step for step in steps if step == 0 or (every and step % every == 0)]
        self.checkpoints.prune([*steps[-2:], *scheduled[-keep:], self.best_step(), also])

    def best_step(self) -> int | None:
        """The step with the highest validation accuracy, balanced on labels, or reward. Of equals, the last."""
        scores = [
            (next((one[key] for key in SCORE_KEYS if one.get(key) is not None), 0.0), one["step"])
            for one in self.records("validation")
        ]
        return max(scores)[1] if scores else None

    def better_step(self) -> int | None:
        """An earlier step that is shipped in place of the last, if there is one."""
        best = self.best_step() if self.config().validation.ship_best else None
        return best if best in self.checkpoints.steps()[:-1] else None

    def chosen(self, which: str | int) -> tuple[Path, int]:
        """The adapter and the step of "auto", "last", "best" or a step."""
        if (which := str(which).strip().lower()) == "auto":
            if (step := self.better_step()) is None:
                return self.chosen("last")
            log.info("Using step %d of %s, which validated best. --checkpoint last takes the last.", step, self.path)
            if not step:
                log.warning("Step 0 is the model before training, as no later step did as well.")
            return self.chosen(step)
        if which not in ("last", "best") and not which.isdecimal():
            raise AfcurlError(f"--checkpoint takes auto, last, best or a step's number, but was given '{which}'.")
        steps = self.checkpoints.steps()
        if not steps and not self.adapter.is_dir():
            raise AfcurlError(f"The run {self.path} has no adapter yet. Resume it with the command that started it.")
        last = steps[-1] if steps else sum(1 for _ in self.records("metrics"))
        step = last if which == "last" else self.best_step() if which == "best" else int(which)
        if step is None:
            raise AfcurlError(f"The run {self.path} was not validated, so it has no best checkpoint. Use the last.")
        if step != last and step not in steps:
            kept = ", ".join(map(str, steps)) or "none"
            raise AfcurlError(f"The run {self.path} has no checkpoint of step {step}. The steps kept are: {kept}.")
        for number in [step, *(reversed(steps[:-1]) if which == "last" else ())]:
            # The checkpoint first, as `adapter/` changes while a run trains.
            for folder in [self.checkpoints.folder(number), *[self.adapter] * (number == last)]:
                if self.checkpoints.read(number, ADAPTER_FILES, folder):
                    if number != step:
                        log.warning("The adapter of step %d is damaged. Using that of step %d.", step, number)
                    return folder, number
        raise AfcurlError(f"The adapter of step {step} in {self.path} is damaged. Choose another --checkpoint.")

    def adapter_at(self, which: str | int) -> tuple[dict[str, bytes], int]:
        """The files and the step of `chosen`. Read at once, as a run that is still training prunes its checkpoints."""
        folder, step = self.chosen(which)
        return {name: (folder / name).read_bytes() for name in ADAPTER_FILES}, step

    def _keep(self, config: Config, header: dict[str, Any]) -> None:
        config = with_copies(config, self._copies)
        write_whole(self.path / "run.json", json.dumps(header | {"paths": paths_from(self.path, config)}) + "\n")
        config = override(config, {"runtime.allow_changed_weights": False})  # which holds for one command
        write_whole(self.path / "config.toml", tomli_w.dumps({"extends": "paper", **config.model_dump()}))

    def _publish(self, checkpoint: Checkpoint) -> None:
        self.adapter.mkdir(exist_ok=True)
        for name in ADAPTER_FILES:
            if not (target := self.adapter / name).exists() or target.read_bytes() != checkpoint.files[name]:
                try:
                    write_whole(target, checkpoint.files[name])
                except PermissionError:  # Windows, while another program has it open
                    log.warning("%s is in use, so it is not yet that of step %d.", target, checkpoint.step)

    def _never_began(self) -> bool:
        """It is empty, or a process died in it before the settings were written."""
        names = {path.name for path in self.path.iterdir()}
        early = (_LOCK, "run.json", self.teacher_log.name, self.solutions.name, self._copies.name)
        is_ours = _LOCK in names or self.teacher_log.name in names
        return not names or (is_ours and all(name in early or name.endswith(PARTIAL) for name in names))

    def _change_of_data(self, config: Config) -> str:
        old, new = ({"data": ", ".join(one.data), "dev": one.dev} for one in (self.config(), config))
        named = differences(old, new, "{} was {!r} and is now {!r}")
        return f"the problems in its data have changed ({'; '.join(named) or ', '.join(filter(None, new.values()))})"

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
