"""The memory plan, running out of memory, and `bench`."""

import json
import re
from pathlib import Path

import pytest
import tiny
import torch
from scripted import sampler_for
from transformers import AutoConfig, AutoModelForCausalLM

import afcurl
from afcurl.core.config import load_config
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Request, Work
from afcurl.engine.runner import Runner
from afcurl.policy.model import Policy
from afcurl.rollout import planning
from afcurl.rollout.planning import Footprint, make_plan
from afcurl.trainer.timing.shapes import SHAPES

CPU = torch.device("cpu")
SMALL = {
    "teach.enabled": False,
    "runtime.dtype": "float32",
    "validation.every": 0,
    "lora.dropout": 0.0,
    "guide.share": 1.0,
}


@pytest.fixture
def plan(monkeypatch):
    """For the paper's model and step, in a process that holds 0.4 GB."""
    monkeypatch.setattr(planning, "held_bytes", lambda device: 0.4e9)
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(AutoConfig.for_model(**SHAPES["paper"]), dtype="bfloat16")
    assert sum(parameter.numel() for parameter in outline.parameters()) == pytest.approx(1.777e9, rel=1e-3)

    def make(memory_gb, sequences=1, device=CPU, **settings):
        config = load_config("paper", {"runtime.memory_gb": memory_gb, "batch_size": sequences, **settings})
        return make_plan(
            config.for_model, Footprint(outline, torch.bfloat16, device, 8), Work(sequences, 896, trains=True), device
        )

    return make


def test_the_plan_gives_up_speed_only_as_memory_requires(plan):
    roomy, tight = plan(40, 32), plan(5, 32)
    assert (roomy.slots, roomy.checkpointing) == (32, False)
    assert tight.slots < 32 and tight.checkpointing and 3.55 < tight.estimate_gb <= 5
    assert plan(3.5, runtime={"quantize": "int8"}).estimate_gb <= 3.5


def test_weights_in_integers_count_two_bytes_each_until_training_adds_their_copy():
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(AutoConfig.for_model(**SHAPES["paper"]), dtype="bfloat16")
    floats, integers = (Footprint(outline, torch.float32, CPU, 8, int16) for int16 in (False, True))
    in_blocks = sum(weight.numel() for weight in outline.model.layers.parameters() if weight.dim() == 2)
    assert floats.resting(False, trains=False) - integers.resting(False, trains=False) == 2 * in_blocks
    assert floats.resting(False, trains=True) == integers.resting(False, trains=True)


def test_the_plan_fills_a_card_of_any_size(plan, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    small, large = (plan(size, 256, torch.device("cuda")) for size in (7, 70))
    assert 5.6 < small.estimate_gb <= 7 and 35 < large.estimate_gb <= 70
    assert (large.slots, large.micro_batch_tokens, large.checkpointing) == (256, 16_384, False) and small.slots < 64


@pytest.fixture
def on_card(monkeypatch):
    """Return the plan for the paper's model, with 150 dev problems, on a card whose driver takes 0.5 GB."""
    monkeypatch.setattr(planning, "held_bytes", lambda device: 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(AutoConfig.for_model(**SHAPES["paper"]), dtype="bfloat16")
    footprint = Footprint(outline, torch.bfloat16, cuda := torch.device("cuda"), 8)

    def make(size, **settings):
        monkeypatch.setattr(planning, "usable_bytes", lambda device: size * 2**30 - 0.5e9)
        plan = make_plan(load_config("paper", settings).for_model, footprint, Work(150, 896, trains=True), cuda)
        assert plan.estimate_gb * 1e9 < size * 2**30
        return plan

    make.footprint = footprint
    return make


def test_the_papers_recipe_gets_many_slots_on_every_card_that_holds_it(on_card):
    with pytest.raises(AfcurlError, match=r"runtime\.quantize=int8"):
        on_card(4)
    small, six, eight, large = on_card(4, **{"runtime.quantize": "int8"}), on_card(6), on_card(8), on_card(24)
    assert small.slots >= 2 and six.slots >= 16 and eight.slots >= 32 and large.slots >= 150
    assert six.checkpointing and not large.checkpointing


def test_the_plan_holds_every_sample_of_a_group(on_card):
    plan = on_card(24, batch_size=4, **{"reward.samples": 4})
    live = on_card.footprint.update(min(plan.micro_batch_tokens, 16 * 896), 896, plan.checkpointing)
    assert plan.estimate_gb * 1e9 > on_card.footprint.resting(False, True) + live
    assert plan == on_card(24, batch_size=16)


def test_where_nothing_fits_each_remedy_named_does(plan):
    with pytest.raises(AfcurlError, match=r"runtime\.memory_gb is 3\.5.*runtime\.quantize=int8") as refusal:
        plan(3.5)
    assert plan(float(re.search(r"memory_gb=([\d.]+),", str(refusal.value))[1]))
    with pytest.raises(AfcurlError) as refusal:
        plan(1)
    assert "int8" not in str(refusal.value) and "--max-new-tokens" not in str(refusal.value)


def train(model, out="run", steps=2, **settings):
    afcurl.train(model=model, data="sensors:dev", out=out, steps=steps, max_new_tokens=24, settings=SMALL | settings)
    return json.loads(Path(out, "run.json").read_text())["plan"]


def test_a_budget_that_is_too_small_is_refused_before_weights_are_read():
    folder = tiny.save("model")
    Path(folder, "model.safetensors").unlink()
    with pytest.raises(AfcurlError, match="What would fit"):
        train(folder, **{"runtime.memory_gb": 0.01})
    assert not Path("run").exists()


def test_the_plan_is_stored_and_used_again_until_its_settings_change(model_folder):
    header = {"plan": train(model_folder) | {"slots": 3, "checkpointing": True}}
    Path("run/run.json").write_text(json.dumps(json.loads(Path("run/run.json").read_text()) | header))
    assert train(model_folder, steps=3) == header["plan"]
    assert train(model_folder, steps=4, **{"runtime.slots": 5})["slots"] == 5


def test_sampling_goes_on_in_fewer_slots_when_memory_runs_out(model_folder, monkeypatch, caplog):
    sampler, decode = sampler_for(model_folder), Runner.decode
    requests = [Request(prompt, 1 + 3 * seed, 1.0, 1.0, seed) for seed, prompt in enumerate(tiny.prompts([7] * 12))]
    expected = sorted((index, completion.tokens) for index, completion in sampler.model.complete(requests))
    most = 3
    monkeypatch.setattr(
        Runner, "decode", lambda self, rows: torch.empty(1 << 58) if len(rows) > most else decode(self, rows)
    )
    assert sorted((index, completion.tokens) for index, completion in sampler.model.complete(requests)) == expected
    assert "Memory ran out. Trying again, sampling 3 at once" in caplog.text
    most = 0
    with pytest.raises(AfcurlError, match="on a single sequence"):
        list(sampler.model.complete(requests))


def test_an_update_that_runs_out_of_memory_is_taken_again_smaller(model_folder, monkeypatch, caplog):
    train(model_folder, "roomy")
    logprobs = Policy.logprobs

    def scarce(self, pairs, temperature):
        if len(pairs) > 1 or not self.network.checkpointing:
            raise torch.OutOfMemoryError
        return logprobs(self, pairs, temperature)

    monkeypatch.setattr(Policy, "logprobs", scarce)
    assert train(model_folder, "scarce")["checkpointing"]
    assert "micro-batches of" in caplog.text and "with checkpointing" in caplog.text
    roomy, tight = (
        [json.loads(line)["grad_norm"] for line in Path(run, "metrics.jsonl").read_text().splitlines()]
        for run in ("roomy", "scarce")
    )
    assert min(roomy) > 0 and tight == pytest.approx(roomy, rel=1e-2)


def test_bench_counts_sampled_tokens_on_a_model_and_on_a_shape(cli, model_folder, monkeypatch):
    monkeypatch.setitem(SHAPES, "paper", {"model_type": "qwen2", "vocab_size": 400, **tiny.GROUPED})
    (result,) = cli("bench", "--shape", "paper", "--steps", 1, "--set", "runtime.quantize=int8", "--json").records
    assert (result["prompt_tokens"], result["tokens"], result["quantize"]) == (384, 512, "int8")
    assert result["step_seconds"] * result["step_tokens_per_second"] == pytest.approx(512)
    shown = cli("bench", "--model", model_folder, "--batch-size", 2, "--max-new-tokens", 5).stdout
    assert "2 steps of 2" in shown and "20 sampled tokens" in shown and "Peak memory" in shown
    assert "Did you mean 'paper'?" in cli("bench", "--shape", "papr", code=2).stderr
