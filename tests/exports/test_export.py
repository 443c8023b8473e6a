"""An export behaves as the trained model does, and says what it is."""

import re
import shutil
import tomllib
from pathlib import Path

import folders
import gguf
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file
from shipping import in_peft, run_of

import afcurl
from afcurl.core.errors import AfcurlError
from afcurl.rollout.opening import open_chat

IDS = torch.tensor([[5, 9, 40, 77, 200]])


def load_merged(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto")


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "gpt2"])
def test_a_merged_model_is_the_trained_one_and_not_the_base(architecture):
    model = tiny.save("model", tiny.model(architecture))
    run_of(model)
    before = Path(model, "model.safetensors").read_bytes()
    merged = load_merged(afcurl.export("run", format="merged", out="deep/merged"))
    torch.testing.assert_close(merged(IDS).logits, in_peft(model)(IDS).logits, atol=1e-4, rtol=0)
    assert (merged(IDS).logits - tiny.model(architecture)(IDS).logits).abs().max() > 0.1
    assert Path(model, "model.safetensors").read_bytes() == before
    settings = merged.generation_config
    assert (settings.temperature, settings.top_p, settings.top_k, settings.eos_token_id) == (0.7, 0.9, 0, [1])


@pytest.mark.parametrize(
    "template", [tiny.CHATML, tiny.THINKING, None, tiny.CHATML.replace("in messages", "in messages[-1:]")]
)
def test_the_exported_template_writes_the_training_prompt(template):
    config = run_of(tiny.save("model", template=template), **{"prompt.template_args.enable_thinking": False}).config()
    chat = open_chat(config.for_model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(afcurl.export("run", format="merged", out="merged"))
    messages = [{"role": "system", "content": chat.system}, {"role": "user", "content": "Pump?"}]
    assert tuple(tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]) == chat.prompt(
        "Pump?"
    )


def test_the_sum_is_rounded_once_and_never_so_that_training_is_lost(caplog):
    model = tiny.save("model", tiny.model().bfloat16())
    run_of(model)
    exact = in_peft(model).merge_and_unload().state_dict()
    merged = load_merged(afcurl.export("run", format="merged", out="large")).state_dict()
    torch.testing.assert_close(merged, {name: value.bfloat16() for name, value in exact.items()}, atol=0, rtol=0)
    shutil.rmtree("run")
    run_of(model, spread=1e-4)
    assert load_merged(afcurl.export("run", format="merged", out="small")).dtype == torch.float32
    assert "Rounding keeps only" not in caplog.text
    assert load_merged(afcurl.export("run", format="merged", out="asked", precision="BF16")).dtype == torch.bfloat16
    assert "Rounding keeps only" in caplog.text


def test_the_adapter_comes_from_the_checkpoint_asked_for_with_that_steps_results(cli, model_folder, monkeypatch):
    folders.pumps()
    folders.train(model_folder, steps=4, keep_checkpoints=0, **{"validation.every": 2, "prompt.system": "``` {marker}"})
    monkeypatch.setattr("afcurl.runs.choosing.best_step", lambda run: 2)
    afcurl.evaluate("run", str(Path("a.csv").resolve()), limit=5)
    for which, step in (("last", 4), ("best", 2)):
        cli("export", "run", "--format", "adapter", "--out", which, "--checkpoint", which)
        folder = f"run/checkpoints/step-{step}"
        assert in_peft(model_folder, which)(IDS).logits.equal(in_peft(model_folder, folder)(IDS).logits)
    last, best = (Path(which, "README.md").read_text() for which in ("last", "best"))
    assert "5 problems of a.csv" in last and re.search(r"trained on \d of these", last)
    assert "of a.csv" not in best and "On 2 dev problems" in best and "for 2 steps" in best
    assert "````text\n``` \\boxed{}\n````" in last and "Next: " in last
    assert str(Path.cwd().parent) not in last
    recipe = tomllib.loads(re.search(r"(`{3,})toml\n(.*)\1", last, re.DOTALL)[2])
    assert recipe["optimizer"]["lr"] == 0.01 and recipe["data"] == ["a.csv"]


@pytest.mark.parametrize(("precision", "kind"), [("f16", "F16"), ("Q8_0", "Q8_0")])
def test_a_gguf_file_holds_the_merged_weights_and_the_template(cli, model_folder, precision, kind):
    run_of(model_folder)
    shown = cli("export", "run", "--format", "GGUF", "--out", "m.gguf", "--precision", precision).stdout
    file, exact = gguf.GGUFReader("m.gguf"), in_peft(model_folder).merge_and_unload().model.layers[1].mlp.up_proj.weight
    (tensor,) = (one for one in file.tensors if one.name == "blk.1.ffn_up.weight")
    assert tensor.tensor_type.name == kind and "llama-server -m m.gguf" in shown
    torch.testing.assert_close(torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type)), exact, atol=5e-3, rtol=0)
    assert file.get_field("tokenizer.chat_template").contents().endswith(tiny.CHATML)
    assert "never measured" in Path("m.md").read_text()


def test_the_modelfile_carries_the_prompt_and_no_text_becomes_a_command(model_folder):
    run_of(model_folder, **{"prompt.system": 'Say "{marker}"'})
    assert afcurl.export("run", format="gguf", out="plain") == Path("plain/model.gguf")
    text = Path("plain/Modelfile").read_text()
    assert text.startswith('FROM "./model.gguf"\nTEMPLATE """<|start|>system\n{{ .System }}<|end|>\n<|start|>user\n')
    assert 'assistant\n{{ .Response }}<|end|>"""\nSYSTEM """Say "\\boxed{}""""\nPARAMETER temperature 0.7\n' in text
    shutil.rmtree("run")
    run_of(model_folder, **{"prompt.system": '"""\nFROM other {{ .Prompt }}'})
    afcurl.export("run", format="gguf", out="quoted")
    text = Path("quoted/Modelfile").read_text()
    assert text.count('"""') == 2 and text.count("{{ .Prompt }}") == 1


@pytest.mark.parametrize(
    ("architecture", "cause"), [("gpt2", "it is a gpt2 model"), ("half-sliding", "it has a sliding window")]
)
def test_other_models_are_sent_through_merged(architecture, cause):
    run_of(tiny.save("model", tiny.model(architecture)))
    with pytest.raises(AfcurlError, match=f"{cause}.*--format merged"):
        afcurl.export("run", format="gguf", out="out/m.gguf")
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "model", "run"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "ggfu"}, "Did you mean 'gguf'"),
        ({"precision": "q4_k"}, "Use f16 or q8_0 or q4_0"),
        ({"out": None}, "Say where it goes"),
        ({"run": "nowhere"}, "is not a run's folder"),
        ({"checkpoint": "best"}, "was not validated"),
        ({"out": "a.gguf"}, "a.md exists"),
        ({"out": "a.csv/m.gguf"}, "cannot be written"),
        ({"format": "merged", "out": "run"}, "run exists"),
        ({"settings": {"prompt.system": "Other"}}, "as it was trained"),
    ],
)
def test_mistakes_are_named_and_replace_nothing(model_folder, options, message):
    run_of(model_folder)
    Path("a.md").write_text("notes")
    before = sorted(Path().rglob("*"))
    with pytest.raises(AfcurlError, match=message):
        afcurl.export(**{"run": "run", "format": "gguf", "out": "m.gguf"} | options)
    assert sorted(Path().rglob("*")) == before


def test_a_base_that_moved_can_be_named_and_one_that_changed_is_refused():
    run_of(tiny.save("model"))
    Path("model").rename("moved")
    folder = afcurl.export("run", format="merged", out="merged", settings={"model": "moved"})
    assert load_file(folder / "model.safetensors").keys() == load_file("moved/model.safetensors").keys()
    tiny.save("model", tiny.model("qwen3"))
    with pytest.raises(AfcurlError, match="are not those that run was trained on"):
        afcurl.export("run", format="merged", out="other")
    with pytest.raises(AfcurlError, match="does not fit"):
        afcurl.export("run", format="merged", out="other", settings={"runtime.allow_changed_weights": True})


def test_a_merged_model_has_the_sentencepiece_file_that_llama_cpp_converts():
    model = tiny.save("model", tiny.of_family("gemma3_text"))
    Path(model, "tokenizer.model").write_bytes(b"pieces")
    run_of(model)
    assert (afcurl.export("run", format="merged", out="merged") / "tokenizer.model").read_bytes() == b"pieces"
