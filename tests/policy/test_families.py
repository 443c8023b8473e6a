"""Model families beyond Llama's, and models that are not what they seem."""

import json
import shutil
import warnings
from pathlib import Path

import folders
import peft
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file

import afcurl
from afcurl.core.config import load_config
from afcurl.core.errors import AfcurlError
from afcurl.engine.engine import Engine
from afcurl.policy import adapter, blocks, text_model
from afcurl.policy.chat import Chat
from afcurl.policy.kernels import network
from afcurl.rollout.opening import open_chat, open_model
from afcurl.runs.choosing import adapter_at
from afcurl.runs.folder import RunFolder

FAST = {"gemma3_text", "gemma3", "gemma4_text", "gemma4", "ministral3", "mistral3"}  # as docs/models.md says
BRIEF = {"steps": 2, "sampling.max_new_tokens": 16, "validation.every": 0, "teach.lr": 0.1, "lora.dropout": 0}


@pytest.fixture(autouse=True)
def _no_search_for_a_tokenizer(monkeypatch):
    """PEFT would ask the hub for one, under the folder's name."""
    monkeypatch.setattr(peft.auto, "check_file_exists_on_hf_hub", lambda **_: False)


def opened(run="run"):
    config = (folder := RunFolder(Path(run))).config()
    stored, _ = adapter_at(folder, "last")
    return open_model(config.for_model, open_chat(config.for_model), sequences=1, prompt_tokens=20, adapter=stored)


@pytest.mark.parametrize("kind", [*tiny.TEXT_MODELS, *tiny.MULTIMODAL])
def test_it_trains_and_plain_peft_loads_its_adapter_to_the_same_logits(kind):
    folders.pumps()
    folders.train(tiny.save("model", tiny.of_family(kind)), **BRIEF)
    assert folders.lines("run/metrics.jsonl")[1]["logprob_gap"] < 1e-3
    model, (prompt,) = opened(), tiny.prompts([12])
    assert isinstance(model.decoder, Engine) == (kind in FAST)
    with torch.no_grad():
        ours = model.policy.head.logits(model.policy.states([(prompt[:1], (*prompt[1:], 0))]))
    card = (afcurl.export("run", format="adapter", out="adapter") / "README.md").read_text()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")
        exec(card.partition("```python")[2].partition("```")[0], loaded := {})
    with torch.no_grad():
        torch.testing.assert_close(loaded["model"](input_ids=torch.tensor([prompt])).logits[0], ours, atol=1e-3, rtol=0)
        with loaded["model"].disable_adapter():
            assert (loaded["model"](input_ids=torch.tensor([prompt])).logits[0] - ours).abs().max() > 0.05
    assert not [name for name in load_file("adapter/adapter_model.safetensors") if "vis" in name]
    if kind in tiny.MULTIMODAL:
        card = (afcurl.export("run", format="merged", out="merged") / "README.md").read_text()
        exec(card.partition("```python")[2].partition("```")[0], loaded)
        torch.testing.assert_close(loaded["model"](input_ids=torch.tensor([prompt])).logits[0], ours, atol=1e-3, rtol=0)


def test_a_run_whose_adapter_has_other_layers_than_are_chosen_now_goes_on_with_them(monkeypatch):
    folders.pumps()
    model = tiny.save("model", tiny.of_family("falcon_h1"))
    with monkeypatch.context() as patch:
        patch.setattr(text_model, "_MAMBAS", ())
        folders.train(model, **BRIEF | {"steps": 1})
    folders.train(model, **BRIEF)
    assert any("out_proj" in name for name in adapter.layers_in(adapter_at(RunFolder(Path("run")), 2)[0]))
    with pytest.raises(ValueError, match="incompatible with Mamba"):
        peft.AutoPeftModelForCausalLM.from_pretrained("run/adapter")


@pytest.mark.parametrize("change", [lambda weight: None, lambda weight: weight[:8].clone()], ids=["gone", "cut"])
def test_a_model_that_lacks_a_weight_is_refused(model_folder, change):
    folders.pumps()
    shutil.copytree(model_folder, "model")
    weights, name = load_file("model/model.safetensors"), "model.layers.1.mlp.up_proj.weight"
    weights[name] = change(weights[name])
    save_file({key: value for key, value in weights.items() if value is not None}, "model/model.safetensors")
    with pytest.raises(AfcurlError, match=f"lacks 1 of its weights.*{name}"):
        folders.train("model")
    assert not Path("run").exists()


def test_the_token_that_ends_a_reply_stops_it_though_no_configuration_lists_it():
    chat = Chat(tiny.tokenizer(tiny.CHATML.replace("<|end|>", "<|other|>")), "", {})
    assert (chat.end_id, chat.stop_ids) == (2, {1, 2})
    assert Chat(tiny.tokenizer(tiny.CHATML.replace("<|end|>", "</think>")), "", {}).stop_ids == {1}


def test_a_tokenizer_that_loses_spaces_is_refused():
    tiny.save("model")
    stored = json.loads(Path("model/tokenizer.json").read_text())
    Path("model/tokenizer.json").write_text(json.dumps(stored | {"pre_tokenizer": {"type": "Whitespace"}}))
    with pytest.raises(AfcurlError, match=r"turns 'Two words, then 12 more.' into 'Twowords"):
        open_chat(load_config("default", {"model": "model"}).for_model)


def test_a_template_writes_the_runs_date_and_so_does_its_export():
    dated = "{% if strftime_now is defined %}Today: {{ strftime_now('%d %b %Y') }}{% endif %}" + tiny.CHATML
    folders.pumps()
    folders.train(tiny.save("model", template=dated), **BRIEF | {"steps": 1, "prompt.date": "2031-02-03"})
    chat = opened().chat
    assert chat.decode(chat.prompt("?")).startswith("Today: 03 Feb 2031")
    exported = transformers.AutoTokenizer.from_pretrained(afcurl.export("run", format="merged", out="merged"))
    assert exported.apply_chat_template([{"role": "user", "content": "?"}], tokenize=False).startswith("Today: 03 Feb")


def test_a_block_that_disagrees_is_said_and_the_next_fastest_is_used(monkeypatch, caplog):
    monkeypatch.setattr(network, "rotate", lambda heads, *_: heads)
    assert type(tiny.policy().network) is blocks.FusedNetwork
    monkeypatch.setattr(blocks, "swiglu", lambda both: both.chunk(2, 1)[0])
    assert not isinstance(tiny.policy().network, blocks.FusedNetwork)
    assert "The fastest path cannot run this model" in caplog.text
