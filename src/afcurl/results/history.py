"""A run keeps its evaluations, so that its folder is enough for a report. Here they are filed, and chosen among."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from filelock import FileLock

from afcurl.core.attempts import Attempt, by_problem, problem_of
from afcurl.core.errors import AfcurlError
from afcurl.core.files import write_whole
from afcurl.results.identity import UNKNOWN, Identity, adapter_digest, departures, settings_that_matter
from afcurl.results.result import Result
from afcurl.results.store import Store, claim_folder
from afcurl.runs import migrate
from afcurl.runs.folder import RunFolder

Problems = Counter[tuple[str, str]]  # a table's rows may be observed alike more than once

_FILE, _LOCK = "history.json", "history.lock"


def own_identity(run: RunFolder, adapter: Mapping[str, bytes] | None = None) -> Identity:
    """That of a result on no problems, measured as the run is shipped."""
    settings = settings_that_matter(run.config_for_use().in_use(), 1, {})
    return Identity(run.weights(), adapter_digest(adapter or {}), "", settings)


def file_with_run(run: RunFolder, result: Result, own: Store, base: Store | None) -> None:
    """It replaces only a result of the same identity."""
    claim_folder(run.evaluations)
    for store in filter(None, (own, base)):
        store.copy_to(run.evaluations)
    with FileLock(run.evaluations / _LOCK):
        entries = _entries(run)
        same = [old for old in entries if (old.step, old.identity) == (result.step, result.identity)]
        if not result.base and any(old.base and old.completions == result.completions for old in same):
            return
        kept = [*(old for old in entries if old not in same), result]
        records = [one.record() | {"base_completions": one.base and one.base.completions} for one in kept]
        write_whole(run.evaluations / _FILE, json.dumps(records, indent=1) + "\n")


def filed(run: RunFolder) -> list[Result]:
    """The oldest first, each with its departures from the run's own settings.

    One is left out if its adapter is no longer the run's, or if another that was measured alike has all its problems.
    """
    own, adapters = own_identity(run), dict[int | None, str | None]()
    results = []
    for result in _entries(run):
        if result.step not in adapters:
            adapters[result.step] = adapter_digest(run.kept_adapter(result.step or 0))
        if not result.identity or adapters[result.step] in (None, result.identity.adapter):
            results.append(replace(result, departures=departures(result.identity, own)))
    problems = [problems_in(Store(run.evaluations, one.completions).in_order(), one.scores.k) for one in results]

    def is_covered(small: int, large: int) -> bool:
        a, b = results[small], results[large]
        if _conditions(a) != _conditions(b) or (a.base and not b.base) or not problems[small]:
            return False
        return problems[small] <= problems[large] and (
            (problems[small].total(), bool(a.base), small) < (problems[large].total(), bool(b.base), large)
        )

    return [one for n, one in enumerate(results) if not any(is_covered(n, other) for other in range(len(results)))]


def problems_in(attempts: Sequence[Attempt], k: int) -> Problems:
    return Counter(map(problem_of, by_problem(attempts, k)))


def _conditions(result: Result) -> object:
    if result.identity is None:
        return result.step, UNKNOWN, result.scores.k, result.scores.max_new_tokens
    return result.step, replace(result.identity, problems="")


def _entries(run: RunFolder) -> list[Result]:
    path = run.evaluations / _FILE
    try:
        entries = json.loads(path.read_bytes()) if path.exists() else []
        return [Result.from_record(migrate.current_result(entry)) for entry in entries]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise AfcurlError(f"{path} is damaged. Remove it, and evaluate again: the completions are kept.") from error
