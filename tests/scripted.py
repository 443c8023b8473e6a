"""A solver, and a sampler whose completions the test writes."""

from afcurl.config import load_config
from afcurl.engine.scheduler import Row
from afcurl.planning import Work
from afcurl.progress import Progress
from afcurl.scoring import attempt
from afcurl.solver import Solver, chat_for, plan_for
from afcurl.tasks.task import Task


def solver_for(folder, recipe="default", settings=None, script=None):
    config = load_config(
        recipe, {"model": folder, "runtime.device": "cpu", "runtime.dtype": "float32", **(settings or {})}
    )
    task = Task(config)
    solver = Solver(config, task, chat_for(config, task), plan_for(config, Work(32, 256, trains=True)))
    if script:
        solver.sampler = Scripted(solver.chat, script)
    return solver


def attempts_of(solver, problems, k):
    return [one for _, one in sorted(attempt(solver, problems, k, Progress(), ""))]


class Scripted:
    """Replies with `script(text of the prompt)` and an end, as far as the request allows."""

    def __init__(self, chat, script):
        self._chat, self._script = chat, script
        self.requests = []

    def sample(self, requests):
        self.requests += requests
        for index, request in enumerate(requests):
            row = Row(index, request, self._chat)
            for token in (*self._chat.encode(self._script(self._chat.decode(request.prompt))), self._chat.end_id):
                if not row.done:
                    row.append(token, -1.0, 0.0)
            yield index, row.completion()
