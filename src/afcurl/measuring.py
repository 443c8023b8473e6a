"""Models by data sets: sampling what is not saved yet, and comparing each run with its base."""

import hashlib
import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from afcurl.config import Config
from afcurl.distributed import ALONE, Group
from afcurl.endpoint import Endpoint, ask_endpoint
from afcurl.progress import Progress
from afcurl.results.attempts import Part, by_problem, summarise
from afcurl.results.comparison import compare
from afcurl.results.store import Store, claim_folder, file_with_run
from afcurl.runs import RunFolder
from afcurl.tasks.data import Dataset
from afcurl.tasks.task import Task
from afcurl.types import ADAPTER_FILES

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Subject:
    """A model with the settings to measure it by. A run also has an adapter."""

    name: str
    config: Config
    run: RunFolder | None = None
    adapter: Path | None = None
    step: int | None = None
    endpoint: Endpoint | None = None

    @property
    def base(self) -> "Subject":
        return Subject(self.config.model, self.config)

    @cached_property
    def files(self) -> dict[str, bytes]:
        """Read once, as a run that is still training prunes its checkpoints."""
        return {name: (self.adapter / name).read_bytes() for name in ADAPTER_FILES} if self.adapter else {}

    @cached_property
    def identity(self) -> str:
        """A digest of all that its attempts depend on, apart from the problems."""
        config, folder = self.config, Path(self.config.model)
        settings = config.model_dump(include={"seed", "sampling", "prompt", "region", "grader"})
        model: object = config.model
        if folder.is_dir():
            files = sorted(path for path in folder.resolve().iterdir() if path.is_file())
            model = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        digest = hashlib.sha256(
            json.dumps([version("afcurl"), model, settings, config.runtime.dtype, config.runtime.quantize]).encode()
        )
        code = [Path(name.rpartition(":")[0]) for name in (config.grader.function, config.region.function) if name]
        for content in (*(path.read_bytes() for path in code if path.is_file()), *self.files.values()):
            digest.update(content)
        return digest.hexdigest()

    def store_name(self, dataset: Dataset, k: int) -> str:
        problems = [(problem.prompt, problem.answer, problem.choices) for problem in dataset.problems]
        digest = hashlib.sha256(json.dumps([self.identity, k, problems]).encode()).hexdigest()
        words = [Path(self.config.model).resolve().name, f"step-{self.step}" * bool(self.run), Path(dataset.name).name]
        return ".".join([*(re.sub(r"[^\w-]", "-", word)[:40] for word in words if word), digest[:16], "jsonl"])


def measure(
    subjects: Sequence[Subject],
    datasets: Sequence[Dataset],
    k: int,
    out: Path,
    progress: Progress,
    base: bool = True,
    group: Group = ALONE,
) -> tuple[list[dict[str, Any]], dict[str, Store]]:
    """A result for each subject and data set, and the stores that the results name."""
    everyone = [*subjects, *(subject.base for subject in subjects if subject.run and base)]
    elsewhere = [subject.run.evaluations for subject in subjects if subject.run]
    names = {subject.store_name(dataset, k) for subject in everyone for dataset in datasets}
    stores = {name: Store(out, name, elsewhere) for name in names}
    for subject, dataset in product(subjects, datasets):
        attempts = stores[subject.store_name(dataset, k)].attempts
        if subject.endpoint and len(attempts) == k * len(dataset.problems):
            attempts.clear()  # the address may serve another file by now
    if saved := sum(len(store.attempts) for store in stores.values()):
        log.info("Using %d completions that are already saved.", saved)
    _fill(everyone, datasets, k, stores, out, progress, group)
    claim_folder(out)

    def scored(subject: Subject, dataset: Dataset) -> tuple[dict[str, Any], Store]:
        store = stores[subject.store_name(dataset, k)]
        store.copy_to(out)
        scores = summarise(store.in_order(), k, subject.config.sampling.max_new_tokens)
        return {"model": subject.name, "data": dataset.name, **scores, "completions": store.name}, store

    results = []
    for subject in subjects:
        trained_on = {record["prompt"] for record in subject.run.records("rollouts")} if subject.run else set()
        for dataset in datasets:
            result, own = scored(subject, dataset)
            results.append(result)
            if not subject.run:
                continue
            result |= {"step": subject.step, "trained_on": sum(p.prompt in trained_on for p in dataset.problems)}
            if seen := result["trained_on"]:
                log.warning("%s was trained on %d of the problems in %s.", subject.name, seen, dataset.name)
            before = None
            if base:
                result["base"], before = scored(subject.base, dataset)
                result |= compare(by_problem(own.in_order(), k), by_problem(before.in_order(), k))
            file_with_run(subject.run, result, own, before)
    return results, stores


def _fill(
    subjects: Sequence[Subject],
    datasets: Sequence[Dataset],
    k: int,
    stores: Mapping[str, Store],
    out: Path,
    progress: Progress,
    group: Group,
) -> None:
    def unfinished(subject: Subject) -> list[tuple[Dataset, Store]]:
        pairs = ((dataset, stores[subject.store_name(dataset, k)]) for dataset in datasets)
        return [(dataset, store) for dataset, store in pairs if len(store.attempts) < k * len(dataset.problems)]

    tasks = [(subject, Task(subject.config)) for subject in subjects if unfinished(subject)]
    for subject, task in tasks:
        if not subject.endpoint:
            from afcurl.solver import chat_for  # after the checks, as it imports torch

            chat_for(subject.config, task)  # a mistake in any model's name shows before the first is measured
    for subject, task in tasks:
        if not (work := unfinished(subject)):  # several runs share a base
            continue
        claim_folder(out)
        parts = [Part(f"{subject.name} on {d.name}", d.problems, list(store.attempts)) for d, store in work]
        if subject.endpoint:
            made = ask_endpoint(subject.endpoint, subject.config, task, parts, k, progress)
        else:
            from afcurl.assignments import lead

            made = lead(subject.config, task, subject.files, parts, k, group, progress)
        for place, number, one in made:
            work[place][1].add(number, one)
