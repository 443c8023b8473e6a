"""Several completions of a problem, the penalty for drifting, and starting from an adapter."""

import shutil
from pathlib import Path
from statistics import stdev

import folders
import peft
import pytest
import tiny
import torch
from folders import lines, outcome
from pretend import SETTINGS, boxed, questions, reply_with, unboxed
from safetensors.torch import load_file
from scripted import sampler_for

import afcurl
from afcurl.core.config import load_config
from afcurl.core.types import Batch, Problem, Sample
from afcurl.evals.arms import arms_of
from afcurl.trainer.assembly import make_updater
from afcurl.trainer.objective import group_advantages


def test_a_completion_is_compared_with_its_own_group():
    rewards = [1.3, 0.3, 0.3, 0.3, 0.1, 0.1, 0.1, 0.1]
    assert group_advantages(rewards, 4, False) == [*map(pytest.approx, (0.75, -0.25, -0.25, -0.25)), 0, 0, 0, 0]
    scaled = group_advantages(rewards, 4, True)
    assert stdev(scaled[:4]) == pytest.approx(1, rel=1e-3) and scaled[4:] == [0] * 4


def test_a_group_of_equal_rewards_costs_no_update(model_folder, monkeypatch):
    replies = iter(["1", "1", "1", "2", "2", "9"])
    settings = {"reward.samples": 3, "guide.steps": 0, "batch_size": 2}
    sampler = sampler_for(model_folder, settings=settings, script=lambda _: f"\\boxed{{{next(replies)}}}")
    problems = [Problem("One?", "1")] * 3 + [Problem("Two?", "2")] * 3
    batch, seen, policy = sampler.stage.collect(1, problems, {"baseline": 0}).batch, [], sampler.model.policy
    assert [sample.advantage for sample in batch.samples] == pytest.approx([0, 0, 0, 1 / 3, 1 / 3, -2 / 3])
    assert len({request.seed for request in sampler.model.decoder.requests}) == batch.divisor == 6
    logprobs = policy.logprobs
    monkeypatch.setattr(policy, "logprobs", lambda pairs, heat: seen.extend(pairs) or logprobs(pairs, heat))
    make_updater(sampler.model, sampler.config.optimizer).gradient(batch, 0)
    assert [prompt for prompt, _ in seen] == [sampler.prompt(problems[-1])] * 3


def test_the_penalty_is_the_divergence_from_the_adapter_at_the_stages_start(model_folder):
    sampler = sampler_for(model_folder, settings={"optimizer.lr": 0.05})
    updater, policy = make_updater(sampler.model, sampler.config.optimizer), sampler.model.policy
    samples = [Sample((7, 8), (9, 10), (1.0, 1.0), 1.0)]

    def loss(kl):
        return float(updater.gradient(Batch(samples, 1.0, 2, kl), 0)[-3])

    tiny.take_step(updater, samples)
    start = policy.logprobs([((7, 8), (9, 10))], 1.0).detach()
    assert loss(0.5) == pytest.approx(loss(0))
    tiny.take_step(updater, samples)
    gap = start - policy.logprobs([((7, 8), (9, 10))], 1.0).detach()
    assert 0.01 < loss(0.5) - loss(0) == pytest.approx(0.5 * float((gap.exp() - gap - 1).sum()) / 2, rel=1e-3)


def test_groups_with_a_penalty_resume_bit_for_bit(model_folder):
    folders.pumps()
    own = {"reward.samples": 2, "reward.kl": 0.1, "validation.every": 0}
    for out, steps in (("run", 3), ("run", 5), ("unbroken", 5)):
        folders.train(model_folder, out, steps=steps, **own)
    folders.train(model_folder, "free", steps=5, **own | {"reward.kl": 0})
    weights = "adapter/adapter_model.safetensors"
    assert outcome("run") == outcome("unbroken") and outcome("run")[weights] != outcome("free")[weights]


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_grpo_is_an_arm_on_request_with_as_many_completions(recipe):
    config = load_config(recipe, {"teach.enabled": False})
    (grpo,) = arms_of(config, {}, ["grpo"]).values()
    assert grpo.steps * grpo.batch_size * 4 == config.steps * config.batch_size and grpo.reward.samples == 4
    assert "grpo" not in arms_of(config, {}, None) and load_config("paper").reward.samples == 1
    assert arms_of(config, {"grpo": {"steps": 3}}, ["grpo"])["grpo"].reward.samples == 1


def test_a_run_starts_from_what_another_ships_and_is_compared_with_that(model_folder, monkeypatch):
    reply_with(monkeypatch, unboxed, boxed)
    data, own = questions("q.csv", range(100, 200)), {"lora.rank": 4, "prompt.system": "Use {marker}."}
    afcurl.train(model=model_folder, data=data, out="first", steps=2, settings=SETTINGS | own)
    afcurl.train(init="first", data=data, steps=1, settings=SETTINGS)
    weights = "adapter_model.safetensors"
    assert Path("run/checkpoints/step-0", weights).read_bytes() == Path("first/adapter", weights).read_bytes()
    assert "Use {marker}." in Path("run/config.toml").read_text()
    arms = afcurl.ablate("default", init="first", data=data, seeds=1, steps=2, only=["grpo"], settings=SETTINGS)
    assert [(arm["arm"], arm["boxed_rate"]) for arm in arms] == [("base", 1), ("grpo", 1)]
    with pytest.raises(afcurl.AfcurlError, match=r"lora\.rank is 4 in first"):
        afcurl.train(init="first", data=data, out="other", settings={"lora.rank": 8})
    shutil.rmtree("first")
    assert afcurl.train(init="first", data=data, steps=2, settings=SETTINGS).steps == 2
    (result,) = afcurl.evaluate("run", data, limit=10, settings={"runtime.dtype": "float32"})
    assert result["base"]["boxed_rate"] == 1 and lines("run/validation.jsonl")[0]["boxed_rate"] == 1


@pytest.mark.parametrize("more", [{}, {"use_rslora": True}])
def test_it_starts_from_pefts_adapter_of_some_layers(model_folder, more):
    folders.pumps()
    lora = peft.LoraConfig(r=2, lora_alpha=3, target_modules=["q_proj", "v_proj"], init_lora_weights=False, **more)
    theirs = peft.get_peft_model(tiny.model(), lora).eval()
    theirs.save_pretrained("theirs")
    folders.train(model_folder, steps=1, init="theirs")
    ours, ids = peft.PeftModel.from_pretrained(tiny.model(), "run/init"), torch.tensor([[7, 8, 9]])
    torch.testing.assert_close(ours(ids).logits, theirs(ids).logits)
    assert not ours(ids).logits.allclose(tiny.model()(ids).logits, atol=1e-3)
    assert len(load_file("run/adapter/adapter_model.safetensors")) == 2 * 2 * 7
    arms = afcurl.ablate(
        model=model_folder, init="theirs", data="a.csv", seeds=1, steps=1, only=["full"], max_new_tokens=4
    )
    assert [arm["arm"] for arm in arms] == ["base", "full"]


def test_what_cannot_be_started_from_is_named(model_folder):
    folders.pumps()
    peft.get_peft_model(tiny.model(), peft.LoraConfig(use_dora=True)).save_pretrained("dora")
    peft.get_peft_model(tiny.model("gpt2"), peft.LoraConfig(fan_in_fan_out=True)).save_pretrained("gpt2")
    for init, words in (("dora", "use_dora"), ("gpt2", "does not fit"), (model_folder, "neither a run nor")):
        with pytest.raises(afcurl.AfcurlError, match=words):
            folders.train(model_folder, init=init)
    assert not Path("run").exists()
