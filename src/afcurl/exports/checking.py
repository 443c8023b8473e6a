"""A GGUF file beside its run, on dev rows, before it is put in its place."""

import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

from afcurl.core.config import Config, override
from afcurl.core.errors import AfcurlError
from afcurl.core.shape import shape_of
from afcurl.core.stats import paired_difference
from afcurl.core.types import Problem, derive_seed
from afcurl.core.waits import waiting
from afcurl.exports.gguf_file import read_weights
from afcurl.exports.llama_server import PROGRAM, serving
from afcurl.rollout.endpoint import Endpoint
from afcurl.rollout.local import LocalSampler
from afcurl.rollout.opening import open_chat, open_model
from afcurl.rollout.remote import RemoteSampler
from afcurl.rollout.sampler import Sampler, graded
from afcurl.runs.choosing import has_learned_dev
from afcurl.runs.folder import RunFolder
from afcurl.tasks.kind import Kind
from afcurl.tasks.task import judge_for

log = logging.getLogger(__name__)

_FEWEST_ROWS, _MOST_ROWS, _TOKENS = 16, 300, 12_000
_NOTABLE_LOSS = 0.05


class _Answer(NamedTuple):
    given: object
    is_right: bool


class _Forgiving(RemoteSampler):
    """llama-server fails on a reply that it cannot parse. That is one wrong answer."""

    def _unanswered(self, problem: Problem, drawing: dict[str, Any], error: AfcurlError) -> None:
        return


@waiting("Checking the file on dev rows")
def check_gguf(file: Path, run: RunFolder, config: Config, adapter: Mapping[str, bytes], step: int) -> str:
    """Log and return how the file does, or raise if it is clearly worse than the run. Both decode greedily."""
    kind, megabytes = run.task().kind.of_golds, file.stat().st_size / 1e6
    if not (dev := _dev_rows(run, config, kind)) or config.region.function:
        why = "your own function finds its answers" if dev else "the run has no dev rows"
        log.warning("The file of %.1f MB is not checked, as %s.", megabytes, why)
        return ""
    has_golds = all(problem.answer for problem in dev) and not config.grader.function
    if config.grader.function:  # An export runs none of the user's code.
        config = override(config, {"grader.function": "", "grader.kind": "auto"})
    config = override(config, {"sampling.temperature": 0})
    own = _in_process(config, kind, dev, adapter)
    if shutil.which(PROGRAM):
        theirs, seconds = _served(file, config, kind, dev, adapter)
        where = f"In llama.cpp it takes {1000 * seconds:,.0f} ms for an answer, and"
    else:
        theirs = _in_process(config, kind, dev, adapter, partial(read_weights, path=file))
        where = f"{PROGRAM} is not installed, so its rounded weights ran in afcurl. It"
    agreed = sum(one.given == other.given for one, other in zip(own, theirs, strict=True))
    report = f"The file has {megabytes:.1f} MB. {where} agrees with the run on {agreed} of {len(dev)} dev rows."
    if not has_golds:
        log.info("%s", report)
        return report
    weights = kind.weights([problem.answer for problem in dev])
    of_file, of_run = ([float(answer.is_right) for answer in side] for side in (theirs, own))
    change = paired_difference(of_file, of_run, 1, weights)
    if has_learned_dev(run, step):
        report += f" Its accuracy differs by {100 * change.value:+.1f} points. These rows were taught too, so measure"
        report += " the accuracy itself on a test set."
    else:
        report += f" It gets {fmean(of_file, weights):.1%} right, and the run {fmean(of_run, weights):.1%}."
    if change.value < 0 and config.sampling.constrained and shutil.which(PROGRAM):
        report += " The run decodes under a grammar, and a server does not."
    if change.high < 0:
        raise AfcurlError(
            f"{report} That loss is beyond the interval, so nothing was written. Choose a finer --precision, or "
            "write it regardless with --no-check."
        )
    if change.value < -_NOTABLE_LOSS:
        log.warning("%s The rows are too few to prove that loss, so measure the file on a test set.", report)
    else:
        log.info("%s", report)
    return report


def _dev_rows(run: RunFolder, config: Config, kind: Kind) -> list[Problem]:
    count = min(_MOST_ROWS, max(_FEWEST_ROWS, _TOKENS // config.sampling.max_new_tokens))
    rows = sorted(run.rows("dev"), key=lambda problem: derive_seed(problem.asked))[:count]
    return [replace(problem, choices=problem.choices or kind.choices) for problem in rows]


def _in_process(
    config: Config,
    kind: Kind,
    dev: Sequence[Problem],
    adapter: Mapping[str, bytes],
    merge: Callable[[Any], None] | None = None,
) -> list[_Answer]:
    """`merge` gives the base its merged weights, in place of the adapter."""
    chat = open_chat(config.for_model, shape_of(adapter))
    model = open_model(
        config.for_model,
        chat,
        sequences=len(dev),
        prompt_tokens=chat.longest_prompt(dev),
        adapter=None if merge else adapter,
        change_base=merge,
    )
    return _answers(LocalSampler(model, judge_for(kind, config.for_judge), config.sampling, kind=kind), kind, dev)


def _served(
    file: Path, config: Config, kind: Kind, dev: Sequence[Problem], adapter: Mapping[str, bytes]
) -> tuple[list[_Answer], float]:
    """Return the answers, and the seconds for one when they are asked in turn."""
    longest = max(open_chat(config.for_model, shape_of(adapter)).prompt_lengths(dev))
    with serving(file, longest + config.sampling.max_new_tokens + 64) as address:
        endpoint = Endpoint(address, config.runtime.model_copy(update={"requests": 1, "retries": 0}))
        judge = judge_for(kind, config.for_judge)
        sampler = _Forgiving(endpoint, judge, config.sampling, config.prompt.template_args, kind)
        started = perf_counter()
        return _answers(sampler, kind, dev), (perf_counter() - started) / len(dev)


def _answers(sampler: Sampler, kind: Kind, dev: Sequence[Problem]) -> list[_Answer]:
    answers = dict.fromkeys(range(len(dev)), _Answer(None, False))
    for index, completion, grade in graded(sampler, dev, [0] * len(dev)):
        given = completion.text.strip() if grade.extracted is None else kind.canonical(grade.extracted)
        answers[index] = _Answer(given, grade.correct)
    return list(answers.values())
