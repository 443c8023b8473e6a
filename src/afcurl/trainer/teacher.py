"""A larger model writes worked solutions for the training rows that have none. It is never shown a gold."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from heapq import nsmallest
from itertools import chain
from typing import NamedTuple

from afcurl.core.config import Config, override
from afcurl.core.distributed import Group
from afcurl.core.errors import AfcurlError
from afcurl.core.files import write_whole
from afcurl.core.types import Problem, derive_seed
from afcurl.grading.judge import system_prompt
from afcurl.problems.replies import solutions_from
from afcurl.progress import Progress
from afcurl.rollout.endpoint import Endpoint, is_address
from afcurl.rollout.remote import RemoteTeacher
from afcurl.rollout.sampler import Sampler
from afcurl.runs.folder import RunFolder
from afcurl.runs.settings import with_absolute_paths
from afcurl.runs.teacher_log import TeacherLog, Written, writing
from afcurl.tasks.task import Task, judge_for

log = logging.getLogger(__name__)

WRITING = "The teacher writes"


class Try(NamedTuple):
    problem: Problem
    draw: int


def with_solutions(
    config: Config, task: Task, problems: Sequence[Problem], run: RunFolder, progress: Progress, group: Group
) -> Sequence[Problem]:
    """A run that has begun asks nothing more, and takes them from its log."""
    judge = judge_for(task.kind, config.for_judge)
    asked, written = _written(config, problems, run, progress, group)
    replies = {
        one: [reply.completion.strip() for reply in written.get(one.asked, ()) if reply.finished] for one in asked
    }
    written_out = solutions_from(replies, judge, config.teacher.keep, config.teach.thoughts)
    solutions = {(one.asked, one.answer): solution for one, solution in written_out.items()}
    if not asked:
        log.warning("Every training row has a worked solution already, so the teacher is not asked.")
    elif not solutions:
        cut = sum(not one.finished for tries in written.values() for one in tries)
        kept = "true sums (teacher.keep)" if config.teacher.keep == "sums" else "working"
        raise AfcurlError(
            f"The teacher solved none of {len(asked):,} rows with {kept}, and {cut:,} of its replies were cut off. "
            f"Read {run.teacher_log}. Then raise teacher.max_new_tokens, change teacher.system, or name another."
        )
    solved = [replace(one, solution=one.solution or solutions.get((one.asked, one.answer), "")) for one in problems]
    if asked and group.leads and not run.exists:
        with writing(run.solutions):
            write_whole(run.solutions, "".join(_lines(solved)))
        log.info(
            "The teacher solved %d of %d rows. Its solutions are in %s.", len(solutions), len(asked), run.solutions
        )
    return solved


def _written(
    config: Config, problems: Sequence[Problem], run: RunFolder, progress: Progress, group: Group
) -> tuple[list[Problem], Mapping[str, Sequence[Written]]]:
    """The problems that the teacher is asked, and its replies by question."""
    # By their text, so that every seed asks the same and a larger teacher.rows only adds to them.
    asked = nsmallest(
        config.teacher.rows, (one for one in problems if not one.solution), lambda p: derive_seed(p.asked)
    )
    teacher = _settings_of_teacher(with_absolute_paths(config))
    has_begun = group.from_leader(run.exists)
    with run.before_beginning() if group.leads and not has_begun else nullcontext():
        book = TeacherLog(run.teacher_log, _signature(teacher), has_begun) if group.leads else None
        written = [Written(*one) for one in group.from_leader(book and book.read())]
        done = {(one.question, one.draw) for one in written}
        tries = {(one.asked, n): Try(one, n) for n in range(config.teacher.samples) for one in asked}
        if left := [one for key, one in tries.items() if key not in done and not has_begun]:
            progress.begin(WRITING, len(tries), len(tries) - len(left))
            for one in _replies(config, teacher, left, group):
                written.append(one)
                if book:
                    book.add(one)
                progress.advance(WRITING)
            if not written:
                raise AfcurlError("The teacher answered no row. Mend what the warning above names, or name another.")
            if unanswered := len(tries.keys() - {(one.question, one.draw) for one in written}):
                log.warning(
                    "The teacher refused or failed %d of %d requests, which give no solution.", unanswered, len(tries)
                )
        if book and not has_begun:
            book.put_own_last()
    if asked and not written:
        raise AfcurlError(f"{run.path} has no teacher's solutions to go on with. Restore them, or use another --out.")
    by_question: dict[str, list[Written]] = {}
    for one in sorted(written):
        if one.draw < config.teacher.samples:
            by_question.setdefault(one.question, []).append(one)
    return asked, by_question


def _settings_of_teacher(config: Config) -> Config:
    """The template and the adapter are the student's own."""
    own = config.teacher
    prompt = config.prompt.model_copy(update={"system": own.system, "template_args": {}, "template": ""})
    changes = {"model": own.model, "sampling.max_new_tokens": own.max_new_tokens, "sampling.greedy": True}
    return override(config.model_copy(update={"prompt": prompt}), changes)


def _signature(teacher: Config) -> str:
    system = system_prompt(teacher.prompt.system, teacher.region)
    return f"{derive_seed(teacher.model, system, teacher.sampling.max_new_tokens):x}"


def _replies(student: Config, teacher: Config, tries: Sequence[Try], group: Group) -> Iterator[Written]:
    """Those of every process. The teacher is freed when they end."""
    from afcurl.rollout.opening import open_chat

    open_chat(student.for_model)  # a mistake in its name shows now, and not after the writing
    blind = [Try(Problem(p.prompt, origin=p.origin, system=p.system, tools=p.tools), draw) for p, draw in tries]
    sampler = _opened(teacher, [one.problem for one in blind])
    size = sum(group.gather(sampler.round_size))
    for is_first in (True, False):
        sampler.sampling = teacher.sampling.in_use() if is_first else teacher.sampling
        todo = [one for one in blind if (one.draw == 0) == is_first]
        for start in range(0, len(todo), size):
            own, made = group.own(todo[start : start + size]), []
            seeds = [derive_seed("teacher", one.problem.asked, one.draw) for one in own]
            for index, completion in sampler.sample([one.problem for one in own], seeds):
                made.append(Written(own[index].problem.asked, own[index].draw, completion.text, completion.finished))
                yield made[-1]
            shares = group.gather(made)
            yield from (Written(*one) for one in chain(*shares[: group.rank], *shares[group.rank + 1 :]))


def _opened(teacher: Config, problems: Sequence[Problem]) -> Sampler:
    judge = judge_for(None, teacher.for_judge)
    if is_address(teacher.model):
        return RemoteTeacher(Endpoint(teacher.model, teacher.runtime), judge, teacher.sampling, {})
    from afcurl.rollout.local import LocalSampler
    from afcurl.rollout.opening import open_chat, open_model

    chat = open_chat(teacher.for_model)
    model = open_model(teacher.for_model, chat, sequences=len(problems), prompt_tokens=chat.longest_prompt(problems))
    return LocalSampler(model, judge, teacher.sampling)


def _lines(problems: Sequence[Problem]) -> Iterator[str]:
    """The shortest solution first. Rows without one come last, for the reward stage of a run on this file."""
    for one in sorted(problems, key=lambda problem: (not problem.solution, len(problem.solution))):
        golds = {"answers": [one.answer, *one.also]} if one.also and not one.choices else {"answer": one.answer}
        more = {"solution": one.solution, "system": one.system, "tools": one.tools}
        record = {"question": one.prompt, **golds, **{name: text for name, text in more.items() if text}}
        yield json.dumps(record, ensure_ascii=False) + "\n"
