"""Making a completion give an answer: guided in training, forced in evaluation. The gold is never inserted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from random import Random

from afcurl.core.config.schema import Sampling
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion, Problem, Request, Tokens
from afcurl.core.waits import waiting
from afcurl.grading.judge import Judge
from afcurl.grading.regions import closing_of_thought
from afcurl.grading.thoughts import after_prompt, opens_thought
from afcurl.rollout.label_tree import LabelTree
from afcurl.rollout.model import LoadedModel

_LABELS_SCORED_WHOLE = 20


class Finisher:
    def __init__(self, model: LoadedModel, judge: Judge, sampling: Sampling) -> None:
        self._model, self._chat, self._sampling = model, model.chat, sampling
        self._judge, self._region = judge, judge.region
        self._answer_tokens = judge.region.answer_tokens(sampling.max_new_tokens)
        self._tree = lru_cache(maxsize=16)(self._new_tree)

    def guided(self, cases: Sequence[tuple[Problem, Completion, int]]) -> list[Completion | None]:
        """Each completion, cut at its first marker, with the marker, an answer and an end appended.

        The answer is a label drawn at random, or what the model writes. None where there is none, or it does not fit.
        """
        bodies = [self._before_marker(completion) for _, completion, _ in cases]
        answers: dict[int, str | None] = {}
        questions = {}
        for index, (problem, completion, seed) in enumerate(cases):
            if problem.choices:
                answers[index] = Random(seed).choice(problem.choices)
                continue
            cap = self._model.room(len(completion.prompt), self._sampling.max_new_tokens)
            room = min(self._answer_tokens, (3 if self._region.is_json else 1) * cap // 4 + 1)
            spare = cap - room - len(self._ending(completion.prompt, bodies[index], ""))
            if spare >= 0:
                bodies[index] = bodies[index][:spare]
                request = self._answer_request(completion.prompt, bodies[index], room)
                questions[index] = (
                    problem,
                    replace(request, temperature=self._sampling.temperature, top_p=self._sampling.top_p, seed=seed),
                )
        answers |= self._written(questions)
        return [self._appended(case[1], bodies[index], answers.get(index)) for index, case in enumerate(cases)]

    @waiting("Making replies without an answer give one")
    def forced(self, cases: Sequence[tuple[Problem, Completion]]) -> list[str | None]:
        """The answer that each completion gives once it is made to give one."""
        answers: dict[int, str | None] = {}
        questions, trees = {}, {}
        for index, (problem, completion) in enumerate(cases):
            body = self._chat.without_stop(completion.tokens)
            if problem.choices and (self._sampling.greedy or len(problem.choices) > _LABELS_SCORED_WHOLE):
                tree = self._tree(self._cue(completion.prompt, body), problem.choices)
                if (spare := self._room_before(tree, completion.prompt, len(body))) >= 0:
                    trees[index] = tree, tree.request(completion.prompt + body[:spare])
                continue
            longest = max((len(self._chat.encode(label)) for label in problem.choices), default=self._answer_tokens)
            needed = len(completion.prompt) + len(self._ending(completion.prompt, body, "")) + longest
            if (spare := self._model.room(needed, len(body))) < 0:
                continue
            prompt, body = completion.prompt, body[:spare]
            if problem.choices:
                # Where nothing closes the marker, the end does, or "run" would always beat "run slowly".
                stop = -1 if self._region.closing else None
                scores = self._model.policy.likelihoods(
                    prompt + body, [self._ending(prompt, body, label)[:stop] for label in problem.choices]
                )
                answers[index] = problem.choices[scores.index(max(scores))]
            else:
                questions[index] = problem, self._answer_request(prompt, body, self._answer_tokens)
        answers |= self._written(questions)
        indices = list(trees)
        for place, chosen in self._model.complete([request for _, request in trees.values()]):
            answers[indices[place]] = trees[indices[place]][0].label(chosen)
        return [answers.get(index) for index in range(len(cases))]

    def taught(self, prompt: Tokens, answer: str, working: str = "") -> Tokens:
        """A whole reply that gives `answer`, after `working` or at once."""
        return self._closed(self._region.opening_after(self._chat.decode(prompt), working), answer)

    def taught_in_words(self, prompt: Tokens, words: str) -> Tokens:
        return (*self._chat.encode(closing_of_thought(self._chat.decode(prompt)) + words), self._chat.end_id)

    def taught_whole(self, prompt: Tokens, reply: str) -> Tokens:
        """Return the tokens of a reply that already holds its thought and its marked answer."""
        return (*self._chat.encode(after_prompt(reply, self._chat.decode(prompt))), self._chat.end_id)

    def at_once(self, prompt: Tokens, labels: tuple[str, ...]) -> tuple[Tokens, LabelTree]:
        """The choice among the replies that `taught` gives, and the tokens before it."""
        return self._fitted(self._tree(self._region.opening_after(self._chat.decode(prompt)), labels), prompt, ())

    def up_to_answer(self, problem: Problem, completion: Completion) -> tuple[Tokens, LabelTree]:
        """The choice of a label where the completion's first marker stands, or else after its end."""
        body = self._before_marker(completion)
        has_marker = len(body) < len(self._chat.without_stop(completion.tokens))
        if not has_marker:
            return self._fitted(
                self._tree(self._cue(completion.prompt, body), problem.choices), completion.prompt, body
            )
        # The marker's first token may hold the space before it.
        lead = completion.text[len(self._chat.decode(body)) : self._region.spans(completion)[0].start]
        return self._fitted(self._tree(lead + self._region.opening, problem.choices), completion.prompt, body)

    def _fitted(self, tree: LabelTree, prompt: Tokens, body: Tokens) -> tuple[Tokens, LabelTree]:
        if (spare := self._room_before(tree, prompt, len(body))) < 0:
            raise AfcurlError(f"A prompt of {len(prompt)} tokens leaves the model no room for a label. Shorten it.")
        return prompt + body[:spare], tree

    def _room_before(self, tree: LabelTree, prompt: Tokens, wanted: int) -> int:
        return self._model.room(len(prompt) + len(tree.lead) + tree.depth, wanted)

    def _new_tree(self, opening: str, labels: tuple[str, ...]) -> LabelTree:
        return LabelTree({label: self._closed(opening, label) for label in labels})

    def _closed(self, opening: str, answer: str) -> Tokens:
        return (*self._chat.encode(opening + answer + self._region.closing), self._chat.end_id)

    def _cue(self, prompt: Tokens, body: Tokens) -> str:
        opened = opens_thought(self._chat.decode(prompt))
        return self._region.cue_after(Completion(self._chat.decode(body), starts_in_thought=opened))

    def _ending(self, prompt: Tokens, body: Tokens, answer: str) -> Tokens:
        return self._closed(self._cue(prompt, body), answer)

    def _before_marker(self, completion: Completion) -> Tokens:
        """A faulty answer must go, or the one appended would disagree with it."""
        body, region = self._chat.without_stop(completion.tokens), self._region
        spans = region.spans(completion) if region.is_marked else []
        return body[: self._chat.token_at(body, spans[0].start)] if spans else body

    def _appended(self, completion: Completion, body: Tokens, answer: str | None) -> Completion | None:
        if answer is None:
            return None
        cap = self._model.room(len(completion.prompt), self._sampling.max_new_tokens)
        while len(body) + len(ending := self._ending(completion.prompt, body, answer)) > cap:
            if not body:
                return None
            body = body[: min(len(body) - 1, max(0, cap - len(ending)))]
        tokens = body + ending
        text, logprobs = self._chat.decode(tokens[:-1]), completion.logprobs[: len(body)]
        whole = replace(completion, text=text, finished=True, tokens=tokens, logprobs=logprobs)
        return self._model.with_tail(whole, self._region.tail_tokens)

    def _answer_request(self, prompt: Tokens, body: Tokens, room: int) -> Request:
        region = self._region

        def closed(text: str) -> bool:
            if not (region.closing or region.is_json):
                return "\n" in text.lstrip()
            return any(span.answer for span in region.spans(region.as_marked(text)))

        # A trailing space belongs to the answer's first token.
        return Request(prompt + body + self._chat.encode(self._cue(prompt, body).rstrip(" ")), room, until=closed)

    def _written(self, questions: Mapping[int, tuple[Problem, Request]]) -> dict[int, str | None]:
        keys, answers = list(questions), {}
        for place, completion in self._model.complete([request for _, request in questions.values()]):
            problem = questions[keys[place]][0]
            answers[keys[place]] = self._judge.extract(problem, self._region.as_marked(completion.text))
        return answers
