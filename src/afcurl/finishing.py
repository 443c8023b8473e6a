"""Making a completion give an answer: guided in training, forced in evaluation. The gold is never inserted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random

from afcurl.solver import Solver
from afcurl.tasks.regions import ANSWER_TOKENS
from afcurl.types import Completion, Problem, Request, Tokens


def guided(solver: Solver, cases: Sequence[tuple[Problem, Completion, int]]) -> list[Completion | None]:
    """Each completion, cut at its first marker, with the marker, an answer and an end appended.

    The answer is a label drawn at random, or what the model writes. None where there is none, or it does not fit.
    """
    sampling = solver.config.sampling
    bodies = [_before_marker(solver, completion) for _, completion, _ in cases]
    answers: dict[int, str | None] = {}
    questions = {}
    for index, (problem, completion, seed) in enumerate(cases):
        if problem.choices:
            answers[index] = Random(seed).choice(problem.choices)
            continue
        cap = solver.room(len(completion.prompt), sampling.max_new_tokens)
        room = min(ANSWER_TOKENS, cap // 4 + 1)
        spare = cap - room - len(_ending(solver, completion.prompt + bodies[index], ""))
        if spare >= 0:
            bodies[index] = bodies[index][:spare]
            request = _answer_request(solver, completion.prompt + bodies[index], room)
            questions[index] = (
                problem,
                replace(request, temperature=sampling.temperature, top_p=sampling.top_p, seed=seed),
            )
    answers |= _written(solver, questions)
    return [_appended(solver, case[1], bodies[index], answers.get(index)) for index, case in enumerate(cases)]


def forced(solver: Solver, cases: Sequence[tuple[Problem, Completion]]) -> list[str | None]:
    """The answer that each completion gives once it is made to give one."""
    answers: dict[int, str | None] = {}
    questions = {}
    for index, (problem, completion) in enumerate(cases):
        body = solver.chat.without_stop(completion.tokens)
        longest = max((len(solver.chat.encode(label)) for label in problem.choices), default=ANSWER_TOKENS)
        needed = len(completion.prompt) + len(_ending(solver, completion.prompt + body, "")) + longest
        if (spare := solver.room(needed, len(body))) < 0:
            continue
        start = completion.prompt + body[:spare]
        if problem.choices:
            # Where nothing closes the marker, the end does, or "run" would always beat "run slowly".
            stop = -1 if solver.task.region.closing else None
            scores = solver.policy.likelihoods(
                start, [_ending(solver, start, label)[:stop] for label in problem.choices]
            )
            answers[index] = problem.choices[scores.index(max(scores))]
        else:
            questions[index] = problem, _answer_request(solver, start, ANSWER_TOKENS)
    answers |= _written(solver, questions)
    return [answers.get(index) for index in range(len(cases))]


def _cue(solver: Solver, so_far: Tokens) -> str:
    return solver.task.region.cue_after(solver.chat.decode(so_far))


def _ending(solver: Solver, so_far: Tokens, answer: str) -> Tokens:
    return (*solver.chat.encode(_cue(solver, so_far) + answer + solver.task.region.closing), solver.chat.end_id)


def _before_marker(solver: Solver, completion: Completion) -> Tokens:
    """A faulty answer must go, or the one appended would disagree with it."""
    body, region = solver.chat.without_stop(completion.tokens), solver.task.region
    spans = region.spans(completion) if region.is_marked else []
    return body[: solver.chat.token_at(body, spans[0].start)] if spans else body


def _appended(solver: Solver, completion: Completion, body: Tokens, answer: str | None) -> Completion | None:
    if answer is None:
        return None
    cap = solver.room(len(completion.prompt), solver.config.sampling.max_new_tokens)
    while len(body) + len(ending := _ending(solver, completion.prompt + body, answer)) > cap:
        if not body:
            return None
        body = body[: min(len(body) - 1, max(0, cap - len(ending)))]
    tokens = body + ending
    text, logprobs = solver.chat.decode(tokens[:-1]), completion.logprobs[: len(body)]
    return solver.with_tail(replace(completion, text=text, finished=True, tokens=tokens, logprobs=logprobs))


def _answer_request(solver: Solver, so_far: Tokens, room: int) -> Request:
    region = solver.task.region

    def closed(text: str) -> bool:
        if not region.closing:
            return "\n" in text.lstrip()
        return any(span.answer for span in region.spans(region.as_marked(text)))

    # A trailing space belongs to the answer's first token.
    return Request(so_far + solver.chat.encode(_cue(solver, so_far).rstrip(" ")), room, until=closed)


def _written(solver: Solver, questions: Mapping[int, tuple[Problem, Request]]) -> dict[int, str | None]:
    keys, answers = list(questions), {}
    for place, completion in solver.sample([request for _, request in questions.values()]):
        problem = questions[keys[place]][0]
        answers[keys[place]] = solver.task.extract(problem, solver.task.region.as_marked(completion.text))
    return answers
