"""A model's attempts at data sets, shared among a job's processes. Only the leader needs the run and the data."""

from collections.abc import Iterator, Mapping, Sequence

from afcurl.config import Config
from afcurl.distributed import Group
from afcurl.planning import Work
from afcurl.progress import Progress
from afcurl.results.attempts import Attempt, Part
from afcurl.scoring import attempt
from afcurl.solver import Solver, chat_for, plan_for
from afcurl.tasks.task import Task
from afcurl.types import Problem


def lead(
    config: Config,
    task: Task,
    adapter: Mapping[str, bytes],
    parts: Sequence[Part],
    k: int,
    group: Group,
    progress: Progress,
) -> Iterator[tuple[int, int, Attempt]]:
    """Each attempt, after the place of its part and its own number."""
    sent = [(label, [vars(problem) for problem in problems], done) for label, problems, done in parts]
    group.from_leader([config.model_dump(), sent, k])
    return _attempts(config, task, group.files_from_leader(adapter), parts, k, group, progress)


def follow(group: Group) -> None:
    """Until the leader sends None."""
    while assignment := group.from_leader(None):
        settings, sent, k = assignment
        config = Config.model_validate(settings)
        parts = [
            Part(label, [Problem(**fields | {"choices": tuple(fields["choices"])}) for fields in problems], done)
            for label, problems, done in sent
        ]
        for _ in _attempts(config, Task(config), group.files_from_leader({}), parts, k, group, Progress()):
            pass


def _attempts(
    config: Config,
    task: Task,
    adapter: Mapping[str, bytes],
    parts: Sequence[Part],
    k: int,
    group: Group,
    progress: Progress,
) -> Iterator[tuple[int, int, Attempt]]:
    chat, prompts = chat_for(config, task), [problem.prompt for part in parts for problem in part.problems]
    longest = len(chat.prompt(max(prompts, key=len))) + config.sampling.max_new_tokens
    solver = Solver(config, task, chat, plan_for(config, Work(k * len(prompts), longest, trains=False)), adapter)
    for place, part in enumerate(parts):
        for number, one in attempt(solver, part.problems, k, progress, part.label, set(part.done), group):
            yield place, number, one
