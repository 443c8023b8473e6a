"""A model writes worked solutions for the training rows that have none. It is never shown a gold.

That model is a larger teacher or, in a run with a budget, the untrained model itself.
"""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from heapq import nsmallest

from afcurl.core.config import Config
from afcurl.core.errors import AfcurlError
from afcurl.core.files import write_whole
from afcurl.core.types import Problem, derive_seed
from afcurl.grading.judge import Judge
from afcurl.problems.replies import solutions_from
from afcurl.runs.teacher_log import TeacherLog, Written, writing
from afcurl.tasks.task import Task, judge_for
from afcurl.trainer.workplace import Workplace
from afcurl.trainer.writer import Writer

log = logging.getLogger(__name__)

WRITING = "The teacher writes"


def with_solutions(config: Config, task: Task, problems: Sequence[Problem], workplace: Workplace) -> Sequence[Problem]:
    """A run that has begun asks nothing more, and takes them from its log."""
    run, judge = workplace.run, judge_for(task.kind, config.for_judge)
    # By their text, so that every seed asks the same and a larger teacher.rows only adds to them.
    asked = nsmallest(
        config.teacher.rows, (one for one in problems if not one.solution), lambda p: derive_seed(p.asked)
    )
    written = _written(config, asked, judge, workplace)
    solutions = {(one.asked, one.answer): text for one, text in _solutions(config, asked, written, judge).items()}
    if not asked:
        log.warning("Every training row has a worked solution already, so the teacher is not asked.")
    elif not solutions and not config.teaches_itself:
        cut = sum(not one.finished for one in written)
        kept = "true sums (teacher.keep)" if config.teacher.keep == "sums" else "working"
        raise AfcurlError(
            f"The teacher solved none of {len(asked):,} rows with {kept}, and {cut:,} of its replies were cut off. "
            f"Read {run.teacher_log}. Then raise teacher.max_new_tokens, change teacher.system, or name another."
        )
    solved = [replace(one, solution=one.solution or solutions.get((one.asked, one.answer), "")) for one in problems]
    if asked and workplace.group.leads and not run.exists:
        with writing(run.solutions):
            write_whole(run.solutions, "".join(_lines(solved)))
        who = "The model" if config.teaches_itself else "The teacher"
        log.info("%s solved %d of %d rows. Its solutions are in %s.", who, len(solutions), len(asked), run.solutions)
    return solved


def _solutions(
    config: Config, asked: Sequence[Problem], written: Sequence[Written], judge: Judge
) -> dict[Problem, str]:
    by_question: dict[str, list[str]] = {}
    for reply in sorted(written):
        if reply.finished:
            by_question.setdefault(reply.question, []).append(reply.completion.strip())
    replies: Mapping[Problem, Sequence[str]] = {problem: by_question.get(problem.asked, ()) for problem in asked}
    return solutions_from(replies, judge, config.teacher.keep, config.teach.thoughts)


def _written(config: Config, asked: Sequence[Problem], judge: Judge, workplace: Workplace) -> list[Written]:
    """Return the replies of every draw, from the log as far as it has them."""
    run, progress, group = workplace
    writer, has_begun = Writer(config, asked, workplace), group.from_leader(run.exists)
    with nullcontext() if has_begun else workplace.before_beginning():
        # A run that has begun goes by its log, and the `init` that a signature reads may be gone.
        signature = writer.signature() if group.leads and not has_begun else ""
        book = TeacherLog(run.teacher_log, signature, has_begun) if group.leads else None
        written = [Written(*one) for one in group.from_leader(book and book.read())]
        written = [reply for reply in written if reply.draw < len(writer.draws)]
        unanswered = requests = 0
        for draw in () if has_begun else range(len(writer.draws)):
            due, label = asked, WRITING if not draw else f"{WRITING}, try {draw + 1}"
            if config.teaches_itself:
                solved = _solutions(config, asked, [reply for reply in written if reply.draw < draw], judge)
                due, label = [one for one in asked if one not in solved], f"The model solves rows, try {draw + 1}"
            questions = {problem.asked: problem for problem in due}
            done = {reply.question for reply in written if reply.draw == draw}
            left = {question: problem for question, problem in questions.items() if question not in done}
            requests += len(questions)
            if not left:
                continue
            progress.begin(label, len(questions), len(questions) - len(left))
            for reply in writer.replies([*left.values()], draw):
                del left[reply.question]
                written.append(reply)
                if book:
                    book.add(reply)
                progress.advance(label)
            unanswered += len(left)
        if unanswered and not written:
            raise AfcurlError("The teacher answered no row. Mend what the warning above names, or name another.")
        if unanswered:
            log.warning(
                "The teacher refused or failed %d of %d requests, which give no solution.", unanswered, requests
            )
        if book and not has_begun:
            book.put_own_last()
    if asked and not written:
        raise AfcurlError(f"{run.path} has no teacher's solutions to go on with. Restore them, or use another --out.")
    return written


def _lines(problems: Sequence[Problem]) -> Iterator[str]:
    """The shortest solution first. Rows without one come last, for the reward stage of a run on this file."""
    for one in sorted(problems, key=lambda problem: (not problem.solution, len(problem.solution))):
        golds = {"answers": [one.answer, *one.also]} if one.also and not one.choices else {"answer": one.answer}
        more = {"solution": one.solution, "system": one.system, "tools": one.tools}
        record = {"question": one.prompt, **golds, **{name: text for name, text in more.items() if text}}
        yield json.dumps(record, ensure_ascii=False) + "\n"
