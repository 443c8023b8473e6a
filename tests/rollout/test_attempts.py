"""Lenient and forced answers, on completions that the test writes."""

import pytest
from scripted import attempts_of, rambling, sampler_for

from afcurl.core.types import Problem
from afcurl.results.scores import summarise
from afcurl.tasks.kind import Kind

SUM = Problem("3 + 4?", "7")


def test_the_three_accuracies(model_folder):
    replies = {"A": "\\boxed{41}", "B": "\\boxed{2}, not 41", "C": "It could be 7", "D": "It could be 7"}
    sampler = sampler_for(
        model_folder, script=lambda p: rambling(p) if p.endswith("{") else replies[p.partition("?")[2][0]]
    )
    problems = [Problem(f"?{name}", gold) for name, gold in zip("ABCD", ["41", "41", "7", "41"], strict=True)]
    attempts = attempts_of(sampler, problems, 1)
    assert [(one.correct, one.lenient, one.forced) for one in attempts] == [(1, 1, 1), (0, 0, 0), (0, 1, 0), (0, 0, 1)]
    figures = summarise(attempts, 1, 256, Kind())
    assert [getattr(figures, key) for key in ("accuracy", "lenient_accuracy", "forced_accuracy", "boxed_rate")] == [
        0.25,
        0.5,
        0.5,
        0.5,
    ]


@pytest.mark.parametrize(
    ("region", "text", "ending", "reply"),
    [
        ({}, "<think>Hm", "<think>Hm\n</think>\n\nThe final answer is \\boxed{", "7} or 8"),
        ({}, "<think>Hm</think>So", "</think>So\n\nThe final answer is \\boxed{", "\\frac{14}{2}}"),
        ({"kind": "tag"}, "Hm", "Hm\n\nThe final answer is <answer>", "7</answer>"),
        ({"kind": "delimiter"}, "Hm", "Hm\n\nAnswer:", " 7\nAnswer: 8"),
        ({"kind": "tail"}, "~" * 300, "~\n\nThe final answer is", " 7.\nOr 8"),
        ({"kind": "regex", "pattern": "N = (.+);", "example": "N = {answer};"}, "Hm", "Hm\n\nN =", " 7; 8"),
    ],
)
def test_the_forced_finish_closes_thinking_and_opens_the_tasks_marker(model_folder, region, text, ending, reply):
    sampler = sampler_for(model_folder, "default", {"region": region}, lambda p: reply if p.endswith(ending) else text)
    (result,) = attempts_of(sampler, [SUM], 1)
    assert (result.correct, result.forced) == (False, True)
    assert (sampler.model.decoder.requests[-1].max_new_tokens, sampler.model.decoder.requests[-1].temperature) == (
        32,
        0,
    )


def test_with_labels_the_forced_answer_is_the_likeliest(model_folder):
    sampler = sampler_for(model_folder, "paper", script=lambda _: "Hm")
    labels = ("1", "2", "x", "y")
    start = sampler.model.chat.prompt("Q?") + sampler.model.chat.encode("Hm")

    def likelihood(label):
        ending = sampler.model.chat.encode(f"\n\nThe final answer is \\boxed{{{label}}}")
        logprobs = (
            sampler.model.policy.model(sampler.model.policy.tensor(start + ending)[None]).logits[0].log_softmax(-1)
        )
        return sum(logprobs[len(start) - 1 + place, token] for place, token in enumerate(ending))

    attempts = attempts_of(sampler, [Problem("Q?", label, labels) for label in labels], 1)
    assert [one.answer for one in attempts if one.forced] == [max(labels, key=likelihood)]


def test_among_many_labels_the_forced_answer_is_chosen_a_token_at_a_time(model_folder, monkeypatch):
    sampler = sampler_for(model_folder, "paper", {"sampling.max_new_tokens": 3, "sampling.temperature": 0})
    labels = tuple("ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    monkeypatch.delattr(type(sampler.model.policy), "likelihoods")
    ((_, own),) = sampler.sample([problem := Problem("Q?", "A", labels)], [0])
    chat = sampler.model.chat
    ids = own.prompt + own.tokens + chat.encode("\n\nThe final answer is \\boxed{")
    logits = sampler.model.policy.model(sampler.model.policy.tensor(ids)[None]).logits[0, -1]
    assert list(sampler.force([(problem, own)])) == [(0, max(labels, key=lambda label: logits[chat.encode(label)[0]]))]
