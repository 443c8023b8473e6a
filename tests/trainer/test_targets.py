"""LoRA on some layers only."""

import json
from pathlib import Path

import folders
import pytest
import torch
from safetensors.torch import load_file
from shipping import in_peft

import afcurl
from afcurl.rollout.opening import open_chat
from afcurl.runs.folder import RunFolder


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("targets", [["q_proj", "v_proj"], ["layers.1.mlp.up_proj"]])
def test_only_the_targets_train_and_peft_computes_the_same(model_folder, targets, kernels):
    folders.pumps()
    settings = {"lora.targets": targets, "runtime.kernels": kernels, "teach.steps": 9, "teach.lr": 0.3}
    settings |= {"lora.dropout": 0.0, "optimizer.average": 0, "validation.every": 0}
    folders.train(model_folder, steps=2, **settings)
    folders.train(model_folder, steps=3, **settings)
    stored = load_file("run/adapter/adapter_model.safetensors")
    assert len(stored) == (8 if len(targets) == 2 else 2) and all(tensor.any() for tensor in stored.values())
    assert all(any(f".{target}.lora" in name for target in targets) for name in stored)
    model, chat = in_peft(model_folder, "run/checkpoints/step-2"), open_chat(RunFolder(Path("run")).config().for_model)
    losses = []
    for one in folders.lines("run/rollouts.jsonl")[-3:]:
        prompt, reply = chat.prompt(one["prompt"]), (*chat.encode(one["completion"]), chat.end_id)
        logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
        losses.append(torch.nn.functional.cross_entropy(logits, torch.tensor(reply), reduction="sum").item())
    assert folders.lines("run/metrics.jsonl")[-1]["loss"] == pytest.approx(sum(losses) / 3, rel=1e-4)


def test_targets_pass_to_a_run_that_starts_from_this_one_and_a_wrong_one_is_named(model_folder, cli):
    folders.pumps()
    cli(
        "train", "--model", model_folder, "--data=a.csv", "--steps=1", "--set=lora.targets=q_proj,v_proj", "--out=first"
    )
    folders.train(model_folder, steps=1, init="first")
    assert json.loads(Path("run/adapter/adapter_config.json").read_text())["target_modules"] == ["q_proj", "v_proj"]
    with pytest.raises(afcurl.AfcurlError, match=r"lora.targets leaves out none of its layers"):
        folders.train(model_folder, "other", steps=1, init="first", **{"lora.targets": ["q_proj"]})
    with pytest.raises(afcurl.AfcurlError, match=r"names 'qproj', but the layers .* Did you mean 'q_proj'"):
        folders.train(model_folder, "other", steps=1, **{"lora.targets": ["qproj"]})
