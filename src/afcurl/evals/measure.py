"""Models by data sets: sampling what is not saved yet, and comparing each run with its base."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from afcurl.core.distributed import ALONE, Group
from afcurl.core.files import is_forbidden
from afcurl.core.types import labels_of, question_key
from afcurl.evals.subject import Subject
from afcurl.grading.rewards import Rewards
from afcurl.grading.task import Task
from afcurl.problems.dataset import Dataset
from afcurl.progress import Progress
from afcurl.results.attempts import by_problem, with_rewards
from afcurl.results.classical import beside_classical, classical_answers, training_rows
from afcurl.results.comparison import compare
from afcurl.results.history import file_with_run, own_identity
from afcurl.results.identity import departures
from afcurl.results.result import Result
from afcurl.results.scores import summarise
from afcurl.results.store import Store, claim_folder
from afcurl.rollout.attempts import Assignment, attempt
from afcurl.rollout.remote import RemoteSampler
from afcurl.rollout.sampler import Sampler
from afcurl.runs.folder import RunFolder

log = logging.getLogger(__name__)


def measure(
    subjects: Sequence[Subject],
    datasets: Sequence[Dataset],
    k: int,
    out: Path,
    progress: Progress,
    base: bool = True,
    group: Group = ALONE,
) -> tuple[list[Result], dict[str, Store]]:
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
    rewards = [Rewards(subject.config.reward) for subject in everyone]  # a missing one shows before any sampling
    _fill(everyone, datasets, k, stores, out, progress, group)
    claim_folder(out)
    # Saved completions are scored anew, as what a function reads may have changed while its code has not.
    pairs = product(zip(everyone, rewards, strict=True), datasets)
    for name, (functions, dataset) in {s.store_name(d, k): (own, d) for (s, own), d in pairs if own}.items():
        for number, one in stores[name].attempts.items():
            stores[name].attempts[number] = with_rewards(one, dataset.problems[number // k], functions)
        stores[name].save()

    def scored(subject: Subject, dataset: Dataset) -> tuple[Result, Store]:
        store = stores[subject.store_name(dataset, k)]
        store.copy_to(out)
        scores = summarise(store.in_order(), k, subject.config.sampling.max_new_tokens, labels_of(dataset.problems))
        identity = subject.identity(dataset, k)
        apart = departures(identity, own_identity(subject.run)) if subject.run else ""
        return Result(
            subject.name, dataset.name, scores, store.name, subject.step, identity=identity, departures=apart
        ), store

    results = []
    for subject in subjects:
        rollouts = subject.run.records("rollouts") if subject.run else ()
        trained_on = {question_key(record["prompt"]) for record in rollouts}
        for dataset in datasets:
            (result, own), before = scored(subject, dataset), None
            if seen := sum(question_key(problem.asked) in trained_on for problem in dataset.problems):
                log.warning("%s was trained on %d of the problems in %s.", subject.name, seen, dataset.name)
                result = replace(result, trained_on=seen)
            if subject.run and base:
                of_base, before = scored(subject.base, dataset)
                comparison = compare(
                    by_problem(own.in_order(), k), by_problem(before.in_order(), k), bool(result.scores.on_labels)
                )
                result = replace(result, base=of_base, comparison=comparison)
            if subject.run and set(labels_of(dataset.problems)) & set(subject.run.labels()):
                answers = classical_answers(training_rows(subject.run), dataset.problems)
                result = replace(result, classical=beside_classical(by_problem(own.in_order(), k), answers))
            if subject.run:
                _file(subject.run, result, own, before)
            results.append(result)
    return results, stores


def _file(run: RunFolder, result: Result, own: Store, base: Store | None) -> None:
    if result.departures:
        log.info("%s is measured with %s, which its card and report will say.", result.model, result.departures)
    try:
        file_with_run(run, result, own, base)
    except OSError as error:
        if not is_forbidden(error):
            raise
        log.warning("%s cannot be written, so its card and report will lack this result.", run.path)


def _fill(
    subjects: Sequence[Subject],
    datasets: Sequence[Dataset],
    k: int,
    stores: Mapping[str, Store],
    out: Path,
    progress: Progress,
    group: Group,
) -> None:
    def unfinished(subject: Subject) -> list[tuple[Assignment, Store]]:
        pairs = ((dataset, stores[subject.store_name(dataset, k)]) for dataset in datasets)
        return [
            (
                Assignment(f"{subject.name} on {own.name}", own.problems, subject.config.seed, k, [*store.attempts]),
                store,
            )
            for own, store in pairs
            if len(store.attempts) < k * len(own.problems)
        ]

    tasks = [(subject, Task(subject.config)) for subject in subjects if unfinished(subject)]
    for subject, _ in tasks:
        if not subject.endpoint:
            from afcurl.rollout.opening import open_chat  # after the checks, as it imports torch

            open_chat(subject.config)  # a mistake in any model's name shows before the first is measured
    for subject, task in tasks:
        if work := unfinished(subject):  # several runs share a base
            claim_folder(out)
            _attempt_all(subject, task, work, progress, group)


def _attempt_all(
    subject: Subject, task: Task, work: Sequence[tuple[Assignment, Store]], progress: Progress, group: Group
) -> None:
    """Its model is freed on return, before the next is loaded."""
    config = subject.config
    sampler: Sampler
    if subject.endpoint:
        sampler, group = RemoteSampler(subject.endpoint, task, config.sampling, config.prompt.template_args), ALONE
    else:
        from afcurl.evals.workers import lead

        sampler = lead(config, task, subject.adapter, [assignment for assignment, _ in work], group)
    for assignment, store in work:
        for number, one in attempt(sampler, assignment, progress, group):
            store.add(number, one)
