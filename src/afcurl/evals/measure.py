"""Models by data sets: sampling what is not saved yet, and comparing each run with its base."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from afcurl.core.attempts import by_problem
from afcurl.core.distributed import ALONE, Group
from afcurl.core.files import is_forbidden
from afcurl.evals.freshness import with_freshness
from afcurl.evals.subject import Subject
from afcurl.grading.rewards import Rewards
from afcurl.progress import Progress
from afcurl.results.classical import beside_classical, classical_answers
from afcurl.results.comparison import compare
from afcurl.results.history import file_with_run, own_identity
from afcurl.results.identity import departures
from afcurl.results.judging import circumstances_of, judged
from afcurl.results.pairing import common_kind, differing_settings, matched, paired
from afcurl.results.result import Result
from afcurl.results.scores import summarise
from afcurl.results.store import Store, claim_folder
from afcurl.results.survey import Survey, survey_of
from afcurl.results.unlimited import Unlimited, beside_unlimited
from afcurl.rollout.attempts import Assignment, attempt
from afcurl.rollout.remote import RemoteSampler
from afcurl.rollout.sampler import Sampler
from afcurl.runs.folder import RunFolder
from afcurl.tasks.dataset import Dataset
from afcurl.tasks.task import judge_for

log = logging.getLogger(__name__)

_UNLIMITED_TOKENS, _FEWEST_UNLIMITED = 40_000, 50


def measure(
    subjects: Sequence[Subject],
    k: int,
    out: Path,
    progress: Progress,
    base: bool = True,
    group: Group = ALONE,
) -> tuple[list[Result], dict[str, Store]]:
    """A result for each subject and data set, and the stores that the results name."""
    everyone = [*subjects, *(subject.base for subject in subjects if subject.run and base)]
    runs = [subject.run for subject in subjects if subject.run]
    # The user's code may have changed in ways that no digest shows, so its grades stay with their run.
    if not any(subject.config.grades_with_users_code for subject in subjects):
        runs += [neighbour for run in runs for neighbour in run.neighbours()]
    elsewhere = [run.evaluations for run in runs]
    names = {subject.store_name(dataset, k) for subject, dataset in _with_data(everyone)}
    stores = {name: Store(out, name, elsewhere) for name in names}
    for subject, dataset in _with_data(subjects):
        attempts = stores[subject.store_name(dataset, k)].attempts
        if subject.endpoint and len(attempts) == k * len(dataset.problems):
            attempts.clear()  # the address may serve another file by now
    if saved := sum(len(store.attempts) for store in stores.values()):
        log.info("Using %d completions that are already saved.", saved)
    rewards = [Rewards(one.config.reward, one.functions) for one in everyone]  # A missing one shows before sampling.
    _fill(everyone, k, stores, out, progress, group)
    claim_folder(out)
    # Saved completions are scored anew, as what a function reads may have changed while its code has not.
    rewarded = {
        subject.store_name(dataset, k): (functions, dataset)
        for subject, functions in zip(everyone, rewards, strict=True)
        for dataset in subject.datasets
        if functions
    }
    for name, (functions, dataset) in rewarded.items():
        for number, one in stores[name].attempts.items():
            stores[name].attempts[number] = functions.scored(one, dataset.problems[number // k])
        stores[name].save()

    def scored(subject: Subject, dataset: Dataset) -> tuple[Result, Store]:
        store = stores[subject.store_name(dataset, k)]
        store.copy_to(out)
        scores = summarise(store.in_order(), k, subject.config.sampling.max_new_tokens, dataset.task.kind)
        identity = subject.identity(dataset, k)
        apart = departures(identity, own_identity(subject.run)) if subject.run else ""
        return Result(
            subject.name, dataset.name, scores, store.name, subject.step, identity=identity, departures=apart
        ), store

    results = []
    for subject, dataset in _with_data(subjects):
        result, own = scored(subject, dataset)
        if run := subject.run:
            after, kind, before = by_problem(own.in_order(), k), dataset.task.kind, None
            if base:
                of_base, before = scored(subject.base, dataset)
                comparison = compare(after, by_problem(before.in_order(), k), kind)
                if (survey := survey_of(run)) and not result.departures:
                    unlimited = _beside_unlimited(subject, survey, dataset, own, out, elsewhere, progress, group)
                    comparison = replace(comparison, control_asked=survey.control.way.name, unlimited=unlimited)
                result = replace(result, base=of_base, comparison=comparison)
            classical = beside_classical(after, classical_answers(run, kind, dataset.problems), kind)
            result = with_freshness(replace(result, classical=classical), run, dataset.problems)
            _file(run, result, own, before)
            result = judged(result, circumstances_of(run))
        results.append(result)
    return _with_pairings(results, subjects, stores), stores


def _with_data(subjects: Sequence[Subject]) -> list[tuple[Subject, Dataset]]:
    return [(subject, dataset) for subject in subjects for dataset in subject.datasets]


def _with_pairings(results: Sequence[Result], subjects: Sequence[Subject], stores: Mapping[str, Store]) -> list[Result]:
    """Set each later model against the first. Two runs may word a row differently, so rows are matched by place."""
    first, measured = subjects[0], []
    for result, (subject, dataset) in zip(results, _with_data(subjects), strict=True):
        attempts = by_problem(stores[result.completions].in_order(), result.scores.k)
        measured.append((subject, result, [*zip((one.origin for one in dataset.problems), attempts, strict=True)]))
    count = len(first.datasets)
    with_pairings = list(results[:count])
    for (subject, result, rows), (_, of_first, rows_of_first) in zip(measured[count:], cycle(measured[:count])):
        before, after = matched(rows_of_first, rows)
        if before and (kind := common_kind(of_first.scores, result.scores)):
            settings = differing_settings(first.run, subject.run) if first.run and subject.run else {}
            result = replace(result, pairing=paired((first.name, subject.name), before, after, kind, settings))
        with_pairings.append(result)
    return with_pairings


def _beside_unlimited(
    subject: Subject,
    survey: Survey,
    dataset: Dataset,
    own: Store,
    out: Path,
    elsewhere: Sequence[Path],
    progress: Progress,
    group: Group,
) -> Unlimited:
    """Measure the base with room to finish. One that is long-winded gets only the first problems."""
    way, base = survey.unlimited.way, subject.base
    count = max(_FEWEST_UNLIMITED, int(_UNLIMITED_TOKENS / survey.unlimited.mean_tokens))
    first = replace(dataset, problems=dataset.problems[:count])
    roomy = replace(base, name=f"{base.name} with room", config=way.applied_to(base.config), datasets=[first])
    store = Store(out, roomy.store_name(first, 1), elsewhere)
    _fill([roomy], 1, {store.name: store}, out, progress, group)
    return beside_unlimited(own.in_order(), store.in_order(), way.max_new_tokens)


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
    k: int,
    stores: Mapping[str, Store],
    out: Path,
    progress: Progress,
    group: Group,
) -> None:
    def unfinished(subject: Subject) -> list[tuple[Dataset, Store]]:
        pairs = ((dataset, stores[subject.store_name(dataset, k)]) for dataset in subject.datasets)
        return [(dataset, store) for dataset, store in pairs if len(store.attempts) < k * len(dataset.problems)]

    # A mistake in the user's code, or in any model's name, shows before the first model is measured.
    for subject in filter(unfinished, subjects):
        judge_for(None, subject.config.for_judge)
        if not subject.endpoint:
            from afcurl.rollout.opening import open_chat  # It imports torch, so it comes after the checks.

            open_chat(subject.config.for_model)
    for subject in subjects:
        if left := unfinished(subject):  # Several runs share a base.
            claim_folder(out)
            _attempt_all(subject, left, k, progress, group)


def _attempt_all(
    subject: Subject, left: Sequence[tuple[Dataset, Store]], k: int, progress: Progress, group: Group
) -> None:
    """The model is freed on return, before the next is loaded."""
    config = subject.config
    work = [
        (Assignment(f"{subject.name} on {own.name}", own.problems, config.seed, k, [*store.attempts]), own.task.kind)
        for own, store in left
    ]
    samplers: Sequence[Sampler]
    if endpoint := subject.endpoint:
        arguments = config.prompt.template_args
        samplers = [
            RemoteSampler(endpoint, judge_for(kind, config.for_judge), config.sampling, arguments, kind)
            for _, kind in work
        ]
        group = ALONE
    else:
        from afcurl.evals.workers import lead

        samplers = lead(config, subject.adapter, work, group)
    for sampler, (assignment, _), (_, store) in zip(samplers, work, left, strict=True):
        for number, one in attempt(sampler, assignment, progress, group):
            store.add(number, one)
