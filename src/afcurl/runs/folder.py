"""A run's folder: its settings, logs and checkpoints. docs/reference.md describes the format."""

import json
import logging
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from heapq import nsmallest
from pathlib import Path
from typing import Any, Self

import tomli_w

from afcurl.core.config import Config, load_config, override
from afcurl.core.config.loading import flatten
from afcurl.core.config.values import is_python_object
from afcurl.core.errors import AfcurlError
from afcurl.core.files import PARTIAL, read_text, whole_lines, write_whole
from afcurl.core.types import ADAPTER_FILES, Plan, Problem, derive_seed
from afcurl.core.weights import weights_digest
from afcurl.problems.formats.in_memory import InMemory
from afcurl.runs import migrate
from afcurl.runs.checkpoints import Checkpoint, Checkpoints
from afcurl.runs.locking import LOCK, locked
from afcurl.runs.logs import Logs
from afcurl.runs.settings import PLANNED_FROM, binding_settings, differences, is_gone, moved_with, paths_from
from afcurl.tasks.kind import MainScore
from afcurl.tasks.splits import Splits
from afcurl.tasks.task import Task

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
_MOST_ROWS_KEPT = 50_000


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.adapter = path / "adapter"
        self.evaluations = path / "eval"
        self.teacher_log, self.solutions = path / "teacher.jsonl", path / "solutions.jsonl"
        self.survey = path / "survey" / "survey.json"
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

    @property
    def is_surveyed(self) -> bool:
        """Its prompt is the one under which the untrained model did best in the budget, so step 0 is its control."""
        return self.survey.is_file() and self.config().budget.tokens > 0

    def neighbours(self) -> list["RunFolder"]:
        """Return this user's other runs in the same folder, whose measurements of a base may serve this one."""
        found, own = [], self.path.resolve()
        with suppress(OSError):
            for path in sorted(own.parent.iterdir()):
                with suppress(OSError):
                    if path != own and (path / "run.json").is_file() and path.stat().st_uid == own.stat().st_uid:
                        found.append(RunFolder(path))
        return found

    def config(self) -> Config:
        paths = self._header().get("paths", {})
        return moved_with(self.path, load_config("paper", migrate.current_settings(self._settings())), paths)

    def task(self) -> Task:
        try:
            return Task.from_record(self._header().get("task") or json.loads((self.path / "task.json").read_bytes()))
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise AfcurlError(f"{self.path / 'task.json'} is damaged, so the run cannot be opened.") from error

    def recipe(self) -> str:
        """Return the name of the built-in recipe that it began with, if that is known."""
        return str(self._header().get("recipe", ""))

    def decay_steps(self) -> int:
        """Return the step by which the rate of teaching has fallen. More steps do not move it."""
        return int(self._header()["decay_steps"])

    def check_base(self, config: Config) -> None:
        """An adapter means nothing on other weights."""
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

    def rows(self, name: str) -> list[Problem]:
        """Return the problems of "training" or "dev", or the parent's of "init/training" or "init/dev"."""
        try:
            lines = whole_lines(path) if (path := self.path / f"{name}.jsonl").exists() else ()
            return [Problem.from_record(json.loads(line) | {"origin": str(path)}) for line in lines]
        except (ValueError, TypeError, KeyError) as error:
            raise AfcurlError(f"{path} is damaged. Remove it.") from error

    def keep_rows(self, name: str, problems: Sequence[Problem]) -> None:
        if (path := self.path / f"{name}.jsonl").exists() or not problems:
            return
        if len(problems) > _MOST_ROWS_KEPT:
            problems = nsmallest(_MOST_ROWS_KEPT, problems, key=lambda problem: derive_seed(problem.asked))
        labels = self.task().kind.of_golds.choices
        bare = (replace(p, origin="", row="", choices=() if p.choices == labels else p.choices) for p in problems)
        path.parent.mkdir(exist_ok=True)
        write_whole(path, "".join(json.dumps(problem.record()) + "\n" for problem in bare))

    def validations(self) -> list[dict[str, Any]]:
        try:
            return [*map(migrate.current_result, self.records("validation"))]
        except (KeyError, TypeError) as error:
            raise AfcurlError(f"{self.path / 'validation.jsonl'} is damaged: a line of it is no validation.") from error

    def scores(self) -> dict[int, MainScore]:
        """Return the main score of each validation, by its step."""
        return {record["step"]: MainScore(**record["score"]) for record in self.validations()}

    def plan(self, config: Config) -> Plan | None:
        """The stored memory plan, unless a setting that it was made from has changed."""
        if not self.exists or not (plan := self._header().get("plan")):
            return None
        stored, given = flatten(self.config().model_dump()), flatten(config.model_dump())
        return Plan(**plan) if all(stored[key] == given[key] for key in PLANNED_FROM) else None

    def keep_plan(self, plan: Plan) -> None:
        if (header := self._header()).get("plan") != asdict(plan):
            write_whole(self.path / "run.json", json.dumps(header | {"plan": asdict(plan)}) + "\n")

    def check_settings(self, config: Config, recipe: str = "") -> None:
        """Refuse a folder that holds anything but a run with these settings."""
        if not self.exists:
            self._check_free()
            return
        old, new = binding_settings(self.config()), binding_settings(config)
        moved = [key for key in old if is_gone(key, old[key])]
        if old["model"] != new["model"] and self.weights() and self.weights() == weights_digest(config.model):
            moved.append("model")
        changes = differences(old | {key: new[key] for key in moved}, new, "{} was {!r} and is now {!r}")
        # Nobody need type the name "default", so it may stand for any.
        if recipe not in ("", "default") and (begun_with := self.recipe()) not in (recipe, ""):
            changes.insert(0, f"the recipe was '{begun_with}' and is now '{recipe}'")
        if changes:
            raise AfcurlError(
                f"{self.path} holds a different run: {'; '.join(changes)}. Undo that to resume, or use another --out."
            )
        self.check_base(config)

    def check(self, config: Config, splits: Splits) -> None:
        """Refuse a folder that holds anything but this same run."""
        self.check_settings(config)
        if not self.exists or (header := self._header())["data"] == splits.fingerprint:
            return
        cause = "the problems in its data have changed"
        if header["format"] < FORMAT_VERSION:
            if migrate.is_same_data(header["data"], splits, self.task().kind.of_golds.choices):
                return
            cause += ", or this release reads and splits them otherwise than the one that began it (see CHANGELOG.md)"
        old, new = ({"data": ", ".join(one.data), "dev": one.dev} for one in (self.config(), config))
        named = "; ".join(differences(old, new, "{} was {!r} and is now {!r}")) or ", ".join(filter(None, new.values()))
        raise AfcurlError(
            f"{self.path} holds a different run: {cause} ({named}). It can still be evaluated and exported. "
            f"To go on from it with this data, give --init {self.path} and another --out."
        )

    def keep_paths(self, config: Config) -> None:
        """Of a finished run, whose model or data may have moved."""
        stored = self.config()
        if any(map(is_python_object, (*config.data, config.dev, *config.test))):
            return
        if (old := paths_from(self.path, stored)).keys() != paths_from(self.path, config).keys() and any(
            not Path(name).exists() for name in old
        ):
            self._keep(
                stored.model_copy(update=config.model_dump(include={"model", "init", "data", "dev"})), self._header()
            )

    @contextmanager
    def claimed(self, config: Config, splits: Splits) -> Iterator[None]:
        """For this process alone."""
        self.check(config, splits)
        with locked(self.path):
            self.check(config, splits)  # another process may have begun meanwhile
            yield

    @contextmanager
    def before_beginning(self) -> Iterator[None]:
        """For the files of a survey or a teacher. The folder is not yet a run, so any setting may still change."""
        self._check_free()
        with locked(self.path):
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

    def begin(self, config: Config, task: Task, given: Mapping[str, InMemory], facts: Mapping[str, Any]) -> None:
        """Store the run's settings, its task, a copy of the rows that were given in memory, and `facts` in run.json."""
        names = {name: self._copy(name, rows) for name, rows in given.items()}
        sources = {key: [names.get(name, name) for name in getattr(config, key)] for key in ("data", "test")}
        config = override(config, {**sources, "dev": names.get(config.dev, config.dev)})
        earlier = (
            {key: x for key, x in self._header().items() if key in ("recipe", "kept_steps")} if self.exists else {}
        )
        write_whole(self.path / "task.json", json.dumps(task.record(), indent=1, ensure_ascii=False) + "\n")
        self._keep(config, {"format": FORMAT_VERSION, **facts, **earlier, "weights": weights_digest(config.model)})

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

    def prune(self, every: int, keep: int, also: Sequence[int | None]) -> None:
        """The last but one stays in case the last is damaged. Those saved on the timer push out no scheduled one."""
        steps = self.checkpoints.steps()
        scheduled = [step for step in steps if step == 0 or (every and step % every == 0)]
        self.checkpoints.prune([*steps[-2:], *scheduled[-keep:], *also, *self._header().get("kept_steps", ())])

    def _copy(self, name: str, rows: InMemory) -> str:
        self._copies.mkdir(exist_ok=True)
        write_whole(path := self._copies / f"{name[1:-1].replace(' ', '-')}.jsonl", "".join(rows.lines))
        return str(path.resolve())

    def _keep(self, config: Config, header: dict[str, Any]) -> None:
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
        prepared = (self.teacher_log, self.solutions, self.survey.parent, self._copies)
        early = (LOCK, "run.json", "task.json", *(path.name for path in prepared))
        is_ours = LOCK in names or self.teacher_log.name in names
        return not names or (is_ours and all(name in early or name.endswith(PARTIAL) for name in names))

    def _settings(self) -> dict[str, Any]:
        try:
            settings = flatten(tomllib.loads(read_text(self.path / "config.toml")))
        except ValueError as error:
            raise AfcurlError(f"{self.path / 'config.toml'} cannot be read as TOML: {error}") from error
        return {key: value for key, value in settings.items() if key != "extends"}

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
        is_current = header["format"] == FORMAT_VERSION or "task" in header
        return header if is_current else migrate.current_header(self.path, header, self._settings())
