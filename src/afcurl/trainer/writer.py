"""The model that writes solutions, and how it is asked in each draw."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from afcurl.core.config import Config, override
from afcurl.core.shape import shape_of
from afcurl.core.types import Problem, derive_seed
from afcurl.core.weights import weights_digest
from afcurl.grading.judge import system_prompt
from afcurl.results.identity import adapter_digest
from afcurl.rollout.endpoint import Endpoint, is_address
from afcurl.rollout.remote import RemoteTeacher
from afcurl.rollout.sampler import Sampler
from afcurl.runs.initial import read_initial
from afcurl.runs.settings import with_absolute_paths
from afcurl.runs.teacher_log import Written
from afcurl.tasks.task import judge_for
from afcurl.trainer.workplace import Workplace

if TYPE_CHECKING:
    from afcurl.rollout.model import LoadedModel


class Writer:
    """Its model is loaded for the first reply, and freed with it."""

    def __init__(self, student: Config, problems: Sequence[Problem], workplace: Workplace) -> None:
        self._student, self._problems, self._workplace = student, problems, workplace
        config = with_absolute_paths(student)
        self.draws = _own_draws(config) if config.teaches_itself else _teachers_draws(config)

    def signature(self) -> str:
        """Return a name for all that its replies depend on."""
        asking = [
            (draw.model, system_prompt(draw.prompt.system, draw.region), draw.sampling.max_new_tokens)
            for draw in self.draws[:2]
        ]
        student = self._student
        if not student.teaches_itself:
            return f"{derive_seed(*asking[0]):x}"
        adapter = adapter_digest(read_initial(student.init).files) if student.init else None
        template = student.prompt.template, student.prompt.template_args
        return f"{derive_seed(asking, template, weights_digest(student.model), adapter):x}"

    def replies(self, problems: Sequence[Problem], draw: int) -> Iterator[Written]:
        """Yield those of every process."""
        group, sampler = self._workplace.group, self._sampler(self.draws[draw])
        blind = [Problem(p.prompt, origin=p.origin, system=p.system, tools=p.tools) for p in problems]
        size = sum(group.gather(sampler.round_size))
        for start in range(0, len(blind), size):
            own, made = group.own(blind[start : start + size]), []
            seeds = [derive_seed("teacher", problem.asked, draw) for problem in own]
            for index, completion in sampler.sample(own, seeds):
                made.append(Written(own[index].asked, draw, completion.text, completion.finished))
                yield made[-1]
            shares = group.gather(made)
            yield from (Written(*one) for one in chain(*shares[: group.rank], *shares[group.rank + 1 :]))

    def _sampler(self, config: Config) -> Sampler:
        if is_address(config.model):
            self._server.sampling = config.sampling
            return self._server
        from afcurl.rollout.local import LocalSampler

        judge = judge_for(None, config.for_judge)
        chat = self._model.chat.asking_with(judge.system, config.prompt.template_args)
        return LocalSampler(self._model, judge, config.sampling, chat)

    @cached_property
    def _server(self) -> RemoteTeacher:
        self._check_student()
        config = self.draws[0]
        return RemoteTeacher(
            Endpoint(config.model, config.runtime), judge_for(None, config.for_judge), config.sampling, {}
        )

    @cached_property
    def _model(self) -> "LoadedModel":
        from afcurl.rollout.opening import open_chat, open_model

        self._check_student()
        settings = max(self.draws, key=lambda draw: draw.sampling.max_new_tokens).for_model
        adapter = self._workplace.initial_adapter(self._student) if self._student.teaches_itself else {}
        chat = open_chat(settings, shape_of(adapter))
        longest = chat.longest_prompt(self._problems)
        return open_model(settings, chat, sequences=len(self._problems), prompt_tokens=longest, adapter=adapter)

    def _check_student(self) -> None:
        """A mistake in its name shows now, and not after the writing."""
        from afcurl.rollout.opening import open_chat

        open_chat(self._student.for_model)


def _teachers_draws(config: Config) -> list[Config]:
    """The first is greedy. The template and the adapter are the student's own, so the teacher gets neither."""
    own = config.teacher
    prompt = config.prompt.model_copy(update={"system": own.system, "template_args": {}, "template": ""})
    changes = {"model": own.model, "sampling.max_new_tokens": own.max_new_tokens, "sampling.greedy": True}
    sampled = override(config.model_copy(update={"prompt": prompt}), changes)
    return [sampled.in_use(), *[sampled] * (own.samples - 1)]


def _own_draws(config: Config) -> list[Config]:
    """The model is asked as the control is, then with room to work, and after that as the control but sampled."""
    # A reply of up to twice the budget often fits once it is cut down to its sums.
    terse = override(config, {"sampling.max_new_tokens": 2 * config.budget.tokens, "sampling.greedy": True})
    roomy = override(
        terse, {"prompt.system": config.teacher.system, "sampling.max_new_tokens": config.teacher.max_new_tokens}
    )
    return [terse.in_use(), roomy.in_use(), *[terse] * config.budget.tries][: config.budget.tries]
