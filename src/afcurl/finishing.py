"""Making a completion give an answer: guided in training, forced in evaluation. The gold is never looked at."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from afcurl.solver import Solver
from afcurl.types import Completion, Problem, Request, Tokens

ANSWER_TOKENS = 32


def guided(solver: Solver, cases: Sequence[tuple[Problem, Completion, int]]) -> list[Completion | None]:
    """Each completion, cut at its first marker, with the marker, an answer and an end appended.

    The answer is a label drawn at random, or what the model writes. None where the result would not fit the cap.
    """
    chat, sampling, region = solver.chat, solver.config.sampling, solver.task.region
    endings: dict[int, Tokens] = {}
    bodies, requests = [], {}
    for index, (problem, completion, seed) in enumerate(cases):
        cap = solver.room(len(completion.prompt), sampling.max_new_tokens)
        body = _before_marker(solver, completion)
        cue = _cue(solver, completion.prompt + body)
        if problem.choices:
            endings[index] = _label_ending(solver, cue, Random(seed).choice(problem.choices))
            bodies.append(body[: max(0, cap - len(endings[index]))])
        else:
            endings[index] = chat.encode(cue.rstrip(" "))
            room = min(ANSWER_TOKENS, cap // 4 + 1)
            bodies.append(body[: max(0, cap - len(endings[index]) - room - 1)])
            prompt = completion.prompt + bodies[index] + endings[index]
            if len(prompt) + room < len(completion.prompt) + cap:
                requests[index] = replace(
                    _answer_request(solver, prompt, room), temperature=sampling.temperature, top_p=sampling.top_p, seed=seed
                )
    for place, written in solver.sampler.sample(list(requests.values())):
        index = list(requests)[place]
        text = region.opening + written.text
        answer = next((span.answer for span in region.spans(Completion(text)) if span.answer), "")
        # Only the answer is kept, as the token that closes it often goes on: "}$ and".
        cue = _cue(solver, cases[index][1].prompt + bodies[index])
        endings[index] = chat.encode(cue + answer.strip() + region.closing) + (chat.end_id,) if answer else ()
    finished: list[Completion | None] = []
    for index, (_, completion, _) in enumerate(cases):
        tokens = bodies[index] + endings[index]
        fits = len(tokens) <= solver.room(len(completion.prompt), sampling.max_new_tokens)
        if not fits or endings[index][-1:] != (chat.end_id,):
            finished.append(None)
            continue
        text, logprobs = chat.decode(tokens[:-1]), completion.logprobs[: len(bodies[index])]
        finished.append(solver.with_tail(replace(completion, text=text, finished=True, tokens=tokens, logprobs=logprobs)))
    return finished


def forced(solver: Solver, cases: Sequence[tuple[Problem, Completion]]) -> list[str | None]:
    """The answer that each completion gives once it is made to give one."""
    chat, region = solver.chat, solver.task.region
    answers: list[str | None] = [None] * len(cases)
    requests = {}
    for index, (problem, completion) in enumerate(cases):
        body = chat.without_stop(completion.tokens)
        cue = _cue(solver, completion.prompt + body)
        room = solver.room(len(completion.prompt) + len(chat.encode(cue)) + ANSWER_TOKENS, len(body))
        if room < 0:
            continue
        start = completion.prompt + body[:room]
        if problem.choices:
            endings = [_label_ending(solver, cue, label)[: -1 if region.closing else None] for label in problem.choices]
            likelihoods = solver.policy.likelihoods(start, endings)
            answers[index] = problem.choices[likelihoods.index(max(likelihoods))]
        else:
            requests[index] = _answer_request(solver, start + chat.encode(cue.rstrip(" ")), ANSWER_TOKENS)
    indices = list(requests)
    for place, written in solver.sampler.sample(list(requests.values())):
        marked = Completion(region.opening + written.text, finished=True)
        answers[indices[place]] = solver.task.grade(cases[indices[place]][0], marked).extracted
    return answers


def _cue(solver: Solver, so_far: Tokens) -> str:
    """The task's cue, after closing any thinking that the template or the model left open."""
    text = solver.chat.decode(so_far)
    return ("\n</think>" if text.rfind("<think>") > text.rfind("</think>") else "") + solver.task.region.cue


def _label_ending(solver: Solver, cue: str, label: str) -> Tokens:
    return (*solver.chat.encode(cue + label + solver.task.region.closing), solver.chat.end_id)


def _before_marker(solver: Solver, completion: Completion) -> Tokens:
    """A faulty answer must go, or the one appended would disagree with it."""
    body, region = solver.chat.without_stop(completion.tokens), solver.task.region
    spans = region.spans(completion) if region.is_marked else []
    return body[: solver.chat.token_at(body, spans[0].start)] if spans else body


def _answer_request(solver: Solver, prompt: Tokens, room: int) -> Request:
    region = solver.task.region

    def closed(text: str) -> bool:
        if not region.closing:
            return "\n" in text.lstrip()
        return any(span.answer for span in region.spans(Completion(region.opening + text, finished=False)))

    return Request(prompt, room, until=closed)
