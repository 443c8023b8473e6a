"""Rewards, weights, the guided and the forced finish, and the warnings, on completions that the test writes."""

from collections import Counter

import pytest
from scripted import attempts_of, solver_for

from afcurl.collect import advantages_of, as_sample, collect
from afcurl.results.attempts import summarise
from afcurl.types import Problem
from afcurl.watch import Watch

SUM = Problem("3 + 4?", "7")
LABELS = ("heat", "run", "cool")
UNGUIDED = {"guide.steps": 0}
ALL_GUIDED = {"guide.share": 1.0, "sampling.max_new_tokens": 64}


def decisions(count):
    return [Problem(f"Pump {n}?", LABELS[n % 3], LABELS) for n in range(count)]


def rambling(prompt):
    """Never marks an answer, unless the marker is opened for it."""
    return "41}$ and so on" if prompt.endswith("{") else "It could be 7"


@pytest.mark.parametrize(
    ("text", "step", "reward"),
    [
        ("\\boxed{7}", 1, 1.5),
        ("\\boxed{8}", 1, 1.5),
        ("7", 1, 0.5),
        ("\\boxed{7}", 200, 1.3),
        ("\\boxed{8}", 200, 0.3),
        ("7", 200, 0.1),
        ("\\boxed{7}" + "~" * 600, 200, 1.2),
    ],
)
def test_the_papers_reward(model_folder, text, step, reward):
    (rollout,) = collect(solver_for(model_folder, "paper", script=lambda _: text), [SUM], step)
    assert rollout.reward == pytest.approx(reward)
    assert not rollout.guided


@pytest.mark.parametrize(
    ("text", "reward"),
    [
        ("\\boxed{7}", 1.3),
        ("\\boxed{8}", 0.3),
        ("\\boxed{3+4=7}", 0),
        ("\\boxed{8} no \\boxed{7}", 0),
        ("\\boxed{7}" * 99, 0),
    ],
)
def test_the_strict_reward_pays_nothing_for_working_guesses_or_not_ending(model_folder, text, reward):
    (rollout,) = collect(solver_for(model_folder, "default", UNGUIDED, lambda _: text), [SUM], 1)
    assert rollout.reward == pytest.approx(reward)


@pytest.mark.parametrize(
    ("settings", "text", "region"),
    [
        ({}, "数 in \\boxed{} is:\\boxed{7}. So \\boxed{7}", "\\boxed{7}. So \\boxed{7}<|end|>"),
        ({}, "No marker, 7", ""),
        ({"focus.enabled": False}, "So \\boxed{7}", "So \\boxed{7}<|end|>"),
        ({"region.kind": "tag"}, "🙂<answer>7</answer>", "<answer>7</answer><|end|>"),
        ({"region.kind": "tail", "region.tokens": 3}, "It is 9 or~~~7", "~~7<|end|>"),
    ],
)
def test_the_answer_region_gets_the_answer_weight(model_folder, settings, text, region):
    solver = solver_for(model_folder, "paper", settings, lambda _: text)
    sample = as_sample(solver, collect(solver, [SUM], 1)[0], 1.0)
    assert list(sample.weights) == sorted(sample.weights) and set(sample.weights) <= {0.2, 1.0}
    assert (
        solver.chat.decode([t for t, weight in zip(sample.tokens, sample.weights, strict=True) if weight == 1])
        == region
    )


def test_a_guided_label_is_drawn_at_random_and_not_from_the_gold(model_folder):
    solver = solver_for(model_folder, "default", ALL_GUIDED, lambda _: "Hm, \\boxed{2} " + "~" * 99)
    rollouts = collect(solver, decisions(300), 1)
    assert all(r.guided and r.grade.valid and not r.own_grade.valid for r in rollouts)
    assert {r.completion.text for r in rollouts} == {
        f"Hm,\n\nThe final answer is \\boxed{{{label}}}" for label in LABELS
    }
    pairs = Counter((r.problem.answer, r.grade.extracted) for r in rollouts)
    assert len(pairs) == 9 and min(pairs.values()) > 18


@pytest.mark.parametrize("cap", [24, 30, 64])
def test_without_labels_the_model_writes_the_guided_answer_within_the_cap(model_folder, cap):
    solver = solver_for(model_folder, "default", ALL_GUIDED | {"sampling.max_new_tokens": cap}, rambling)
    (rollout,) = collect(solver, [SUM], 1)
    assert rollout.completion.text.endswith("\n\nThe final answer is \\boxed{41}")
    assert rollout.completion.tokens[-1] == solver.chat.end_id and len(rollout.completion.tokens) <= cap
    assert (rollout.reward, rollout.own_grade.boxed) == (0.3, False)


def test_only_a_share_of_the_invalid_completions_of_the_first_steps_is_guided(model_folder):
    solver = solver_for(model_folder, script=lambda prompt: "\\boxed{run}" if "0?" in prompt else "Hm")
    rollouts = collect(solver, decisions(400), 20)
    assert not any(r.guided for r in rollouts if r.own_grade.valid)
    assert sum(r.guided for r in rollouts) / 360 == pytest.approx(0.6, abs=0.08)
    assert not any(r.guided for r in collect(solver, decisions(40), 21))


def test_a_label_is_compared_with_the_others_that_chose_it(model_folder):
    said = ["run", "run", "run", "run", "run", "cool", "heat", "heat", "no idea"]
    settings = UNGUIDED | {"baseline.balance": 0}
    solver = solver_for(
        model_folder, "default", settings, lambda p: f"\\boxed{{{said[int(p.partition('Pump ')[2][0])]}}}"
    )
    rollouts = collect(solver, decisions(9), 1)
    for_a_label = (0.3 + 4 / 8) / 9  # their mean reward, less the batch's
    within = [-0.4, 0.6, -0.4, -0.4, 0.6, 0, 0.5, -0.5]
    assert advantages_of(solver, rollouts, 0) == pytest.approx([*(x + for_a_label for x in within), -8 * for_a_label])
    assert advantages_of(solver, rollouts[:5], 0) == pytest.approx(within[:5])  # too few: the batch's mean


def test_the_three_accuracies(model_folder):
    replies = {"A": "\\boxed{41}", "B": "\\boxed{2}, not 41", "C": "It could be 7", "D": "It could be 7"}
    solver = solver_for(
        model_folder, script=lambda p: rambling(p) if p.endswith("{") else replies[p.partition("?")[2][0]]
    )
    problems = [Problem(f"?{name}", gold) for name, gold in zip("ABCD", ["41", "41", "7", "41"], strict=True)]
    attempts = attempts_of(solver, problems, 1)
    assert [(one.correct, one.lenient, one.forced) for one in attempts] == [(1, 1, 1), (0, 0, 0), (0, 1, 0), (0, 0, 1)]
    figures = summarise(attempts, 1, 256)
    assert [figures[key] for key in ("accuracy", "lenient_accuracy", "forced_accuracy", "boxed_rate")] == [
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
    solver = solver_for(model_folder, "default", {"region": region}, lambda p: reply if p.endswith(ending) else text)
    (result,) = attempts_of(solver, [SUM], 1)
    assert (result.correct, result.forced) == (False, True)
    assert (solver.sampler.requests[-1].max_new_tokens, solver.sampler.requests[-1].temperature) == (32, 0)


def test_with_labels_the_forced_answer_is_the_likeliest(model_folder):
    solver = solver_for(model_folder, script=lambda _: "Hm")
    labels = ("1", "2", "x", "y")
    start = solver.chat.prompt("Q?") + solver.chat.encode("Hm")

    def likelihood(label):
        ending = solver.chat.encode(f"\n\nThe final answer is \\boxed{{{label}}}")
        logprobs = solver.policy.model(solver.policy.tensor(start + ending)[None]).logits[0].log_softmax(-1)
        return sum(logprobs[len(start) - 1 + place, token] for place, token in enumerate(ending))

    attempts = attempts_of(solver, [Problem("Q?", label, labels) for label in labels], 1)
    assert [one.answer for one in attempts if one.forced] == [max(labels, key=likelihood)]


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        (lambda _: "~" * 300, "every completion was cut off. Raise --max-new-tokens"),
        (lambda _: "Hm", "guided finish"),
        (lambda _: "\\boxed{run}", "collapsed to one value, 'run'"),
        (lambda p: "\\boxed{" + LABELS[int(p.partition("Pump ")[2][0]) % 3 - 1] + "}", "no answer was right"),
        (lambda p: "\\boxed{" + LABELS[int(p.partition("Pump ")[2][0]) % 3] + "}", "Every answer is right"),
        (lambda p: "\\boxed{" + LABELS[int(p.partition("Pump ")[2][0]) % 2] + "}", None),
    ],
)
def test_a_run_that_cannot_learn_is_told_so_once(model_folder, caplog, script, warning):
    solver = solver_for(model_folder, "default", UNGUIDED, script)
    watch, rollouts = Watch(solver.config), collect(solver, decisions(8), 1)
    for step in range(1, 25):
        watch.see(step, rollouts)
    assert [message.startswith("Step 10:") and warning in message for message in caplog.messages] == [True] * bool(
        warning
    )
