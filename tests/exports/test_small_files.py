"""Label tokens, fewer layers and fewer tokens: every form of the model answers as the run does."""

import json
import logging
import re
from collections import Counter
from contextlib import chdir
from pathlib import Path

import gguf
import pytest
import tiny
import torch
import transformers
from chats import call, rows_of
from four_layers import FAST, base
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from setups import setup_of
from shipping import in_ollama, needs_llama_cpp, needs_ollama, served

import afcurl
from afcurl.core.shape import Shape, shape_of
from afcurl.exports.four_bits import in_four_bits
from afcurl.policy.chat import Chat
from afcurl.policy.reshaping import reshape
from afcurl.policy.trimming import Ranking, reshaped_tokenizer
from afcurl.rollout.opening import open_chat, open_model
from afcurl.runs.choosing import adapter_at
from afcurl.runs.folder import RunFolder

WORDS = {"card_lost": "apples", "top up": "Pump", "é": "heat"}
ROWS = rows_of((f"{word} {n}", label) for n in range(20) for label, word in WORDS.items())
SHAPES = {
    "label tokens": ({}, True),
    "a head of its own": ({}, False),
    "cut down": ({"size.layers": 2, "size.vocabulary": 300}, True),
    "without its middle": ({"size.layers": 3, "size.last_layers": 2}, True),
}


def opened(run):
    folder = RunFolder(Path(run))
    settings, adapter = folder.config().for_model, adapter_at(folder, "auto")[0]
    return open_model(settings, open_chat(settings, shape_of(adapter)), sequences=1, prompt_tokens=30, adapter=adapter)


@pytest.fixture(scope="module", params=SHAPES)
def trained(request, tmp_path_factory):
    settings, is_tied = SHAPES[request.param]
    with chdir(folder := tmp_path_factory.mktemp("small")):
        afcurl.train(model=base(is_tied), data=ROWS, steps=60, settings=FAST | settings)
    return folder


def test_a_label_is_one_token_after_the_shortest_prompt(trained):
    chat = opened(trained / "run").chat
    assert chat.decode(chat.prompt("Why?", "An app's own prompt")) == "<|bos|>Text: Why?\nLabel:"
    assert sorted(chat.encode(rf"\boxed{{{label}}}") for label in WORDS) == [(token,) for token in chat.label_ids]
    (result,) = afcurl.evaluate(trained / "run", ROWS)
    assert (result["accuracy"], result["mean_tokens"]) == (1, 2)


def test_the_control_is_the_whole_base_with_an_instruction(trained):
    run = RunFolder(trained / "run")
    dev = [{"question": one.prompt, "answer": one.answer} for one in run.rows("dev")]
    instruction = {"prompt.system": "Give your decision in the format {marker}."}
    afcurl.evaluate(str(trained / "model"), dev, recipe=run.path / "config.toml", settings=instruction, out="base")
    (file,) = Path("base/completions").iterdir()
    alone = {line["prompt"]: line["completion"] for line in map(json.loads, file.read_text().splitlines())}
    assert alone == {one["prompt"]: one["completion"] for one in run.validations()[0]["completions"]}


def test_the_gradient_is_that_of_the_models_own_forward_pass(trained):
    policy = opened(trained / "run").policy
    prompt, reply = policy.chat.prompt("apples"), (policy.chat.label_ids[1], policy.chat.end_id)
    rows, parameters = policy.adapter.label_rows.parameter, [*policy.adapter.parameters().values()]
    ours = torch.autograd.grad(policy.logprobs([(prompt, reply)], 0.7).sum(), parameters)
    states = policy.model.model(torch.tensor([prompt + reply[:1]])).last_hidden_state[0, -2:]
    head = torch.cat([policy.model.lm_head.weight[: policy.chat.label_ids.start], rows])
    expected = torch.autograd.grad((states @ head.T / 0.7).log_softmax(-1)[[0, 1], reply].sum(), parameters)
    assert parameters[-1] is rows and ours[-1].abs().max() > 0.1
    for got, wanted in zip(ours, expected, strict=True):
        torch.testing.assert_close(got, wanted, atol=2e-3, rtol=1e-3)


def replies_by_the_cards_lines(folder, questions):
    names = {}
    with chdir(folder.parent):
        exec(re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1], names)
    tokenizer = names.get("tokenizer") or transformers.AutoTokenizer.from_pretrained("model")
    for messages in questions:
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")["input_ids"]
        yield tokenizer.decode(names["model"].generate(input_ids=ids)[0, ids.shape[1] :]).removesuffix("<|end|>")


@pytest.mark.filterwarnings("error:.*Unexpected keyword")
@pytest.mark.parametrize("form", ["adapter", "merged"])
def test_a_folder_answers_by_the_lines_of_its_card(trained, form):
    if form == "adapter" and RunFolder(trained / "run").config().size.layers:
        with pytest.raises(afcurl.AfcurlError, match="does not fit the base"):
            afcurl.export(trained / "run", format=form, out="out")
        return
    folder = afcurl.export(trained / "run", format=form, out="out").resolve()
    replies = replies_by_the_cards_lines(folder, [[{"role": "user", "content": row["question"]}] for row in ROWS[:6]])
    assert [*replies] == [rf"\boxed{{{row['answer']}}}" for row in ROWS[:6]]


ODD = ["量子力学 🙂‍↔️ Привет", "naïve\tपानी\n\n  x"]


@pytest.mark.parametrize(
    "name", [pytest.param("llama.cpp", marks=needs_llama_cpp), pytest.param("ollama", marks=needs_ollama)]
)
def test_a_server_gives_the_marked_label(trained, name):
    afcurl.export(trained / "run", format="gguf", precision="q8_0", out="m.gguf", check=False)
    chat = opened(trained / "run").chat
    with served("m.gguf") if name == "llama.cpp" else in_ollama("m.Modelfile") as server:
        for row in ROWS[:3]:
            messages = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": row["question"]}]
            reply = server.post("v1/chat/completions", model="mine", messages=messages)
            assert reply["choices"][0]["message"]["content"] == rf"\boxed{{{row['answer']}}}"
            assert reply["usage"]["prompt_tokens"] == len(chat.prompt(row["question"]))
        for text in ODD if name == "llama.cpp" else ():
            assert tuple(server.post("tokenize", content=text)["tokens"]) == chat.encode(text)


@given(st.text(), st.integers(0, 70))
def test_a_trimmed_vocabulary_writes_any_text(text, more):
    whole = tiny.tokenizer()
    ranking = Ranking(whole, Counter(whole.encode(" apples apples")), [])
    trimmed = reshaped_tokenizer(whole, Shape(tokens=tuple(sorted(ranking.order[: ranking.needed + more]))))
    assert len(trimmed) == ranking.needed + more < len(whole) and trimmed.tokenize(" apples") == ["Ġapples"]
    assert trimmed.decode(trimmed.encode(text)) == "<|bos|>" + text


def test_a_stopped_run_resumes_to_the_same_rows():
    options = {"model": base(), "data": ROWS, "steps": 6, "layers": 3, "settings": FAST}
    afcurl.train(**options, out="whole")
    afcurl.train(**options, callbacks=[lambda event: "stop" if event["step"] == 3 else None])
    assert RunFolder(Path("run")).checkpoints.steps()[-1] == 3
    afcurl.train(**options)
    whole, resumed = (load_file(f"{run}/adapter/adapter_model.safetensors") for run in ("whole", "run"))
    assert all(whole[name].equal(resumed[name]) for name in whole) and not any(".layers.3." in name for name in whole)


def test_a_later_run_keeps_the_shape_and_adds_a_label(trained):
    new = rows_of((f"cool {n}", "a new one") for n in range(20))
    afcurl.train(init=trained / "run", data=new, steps=60, settings=FAST)
    old, shape = (shape_of(adapter_at(RunFolder(run), "auto")[0]) for run in (trained / "run", Path("run")))
    assert [*shape.labels.values()] == [*old.labels.values(), "a new one"] and shape.tokens == old.tokens
    assert RunFolder(Path("run")).validations()[0]["labels"]["top up"]["recall"] == 1
    assert [row["prediction"] for row in afcurl.predict("run", ROWS[:3] + new[:1])] == [*WORDS, "a new one"]
    with pytest.raises(afcurl.AfcurlError, match=r"size.layers is \d in .*, so it cannot be 1"):
        afcurl.train(init=trained / "run", data=new, layers=1, out="other")


CALLS = rows_of((f"dim {room} {n}", call("dim", room=room, level=n)) for room in ("hall", "den") for n in range(10))


@pytest.mark.parametrize(
    ("rows", "megabytes", "precision", "layers"),
    [
        (ROWS, 0.18, "q8_0", 2),
        (ROWS, 0.1, "q4_0", 2),
        (ROWS, 0.07, "q4_0", 1),
        (ROWS, 5, "q8_0", 4),
        (CALLS, 0.15, "q4_0", 4),
    ],
)
def test_the_file_fits_and_export_needs_no_option(rows, megabytes, precision, layers, caplog):
    with caplog.at_level(logging.INFO, "afcurl"):
        afcurl.train(model=base(), data=rows, steps=1, max_mb=megabytes, settings=FAST)
    assert f"{layers} of 4 layers" in caplog.text and f"in {precision}" in caplog.text
    file = afcurl.export("run")
    assert file == Path("run.gguf") and min(0.6 * megabytes, 0.15) < file.stat().st_size / 1e6 <= megabytes
    kinds = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(file).tensors}
    assert (kinds["blk.0.ffn_up.weight"], kinds["token_embd.weight"]) == (precision.upper(), "Q8_0")
    assert f"blk.{layers - 1}.ffn_up.weight" in kinds and f"blk.{layers}.ffn_up.weight" not in kinds


@pytest.mark.parametrize(
    ("rows", "options", "kept", "told"),
    [
        (CALLS, {"max_mb": 0.125}, [0, 2, 3], "the first 1 and the last 2 of"),
        (CALLS, {"max_mb": 0.125, "layers": 3}, [0, 1, 2], "the first 3 of"),
        (ROWS, {"max_mb": 0.2}, [0, 1, 2], "the first 3 of"),
    ],
)
def test_a_model_that_writes_text_loses_its_middle_layers(rows, options, kept, told):
    afcurl.train(model=base(), data=rows, steps=1, settings=FAST | {"optimizer.lr": 1e-12}, **options)
    afcurl.export("run", format="merged", precision="float32", out="merged")
    whole, cut = (load_file(f"{folder}/model.safetensors") for folder in ("model", "merged"))
    name = "model.layers.{}.mlp.up_proj.weight".format
    assert name(3) not in cut and told in Path("merged/README.md").read_text()
    for place, layer in enumerate(kept):
        torch.testing.assert_close(cut[name(place)], whole[name(layer)])


def test_each_kept_layer_keeps_its_own_kind_of_attention():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 4, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model("smollm3", num_key_value_heads=1, no_rope_layers=[1, 1, 1, 0], **sizes)
    config.vocab_size, config.pad_token_id = 50, None
    chat = Chat(tiny.tokenizer(), "", {}, shape=Shape(2, last_layers=1))
    cut = reshape(transformers.AutoModelForCausalLM.from_config(config), chat)
    assert (cut.config.no_rope_layers, len(cut.config.layer_types)) == ([1, 0], 2)
    ids = torch.arange(6)[None]
    cached = cut(ids[:, 5:], past_key_values=cut(ids[:, :5], use_cache=True).past_key_values)
    torch.testing.assert_close(cached.logits[:, -1], cut(ids).logits[:, -1])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"max_mb": 0.01}, r"The smallest has 0\.1 MB, with 1 of 4 layers"),
        ({"max_mb": 0.1, "layers": 4}, r"The smallest has 0\.2 MB, with 4 of 4 layers"),
        ({"layers": 5}, "more than the 4"),
        ({"layers": 0}, "must be above 0"),
        ({"layers": 1, "settings": {"size.last_layers": 2}}, "set that to 2 or more"),
        ({"settings": {"size.vocabulary": 100}}, "to hold every byte"),
        ({"layers": 2, "settings": {"teach.enabled": False}}, "has to be taught anew"),
        ({"settings": {"teach.label_tokens": True, "region.kind": "tail"}}, "the marker is not a box"),
    ],
)
def test_a_shape_that_cannot_be_is_refused(options, complaint):
    with pytest.raises(afcurl.AfcurlError, match=complaint):
        afcurl.train(model=base(), data=ROWS, **options)


@pytest.mark.parametrize("has_server", [pytest.param(True, marks=needs_llama_cpp), False])
def test_a_file_checks_itself_and_a_worse_one_is_not_written(trained, has_server, monkeypatch, caplog):
    if not has_server:
        monkeypatch.setattr("afcurl.exports.checking.PROGRAM", "no-such-server")
    with caplog.at_level(logging.INFO, "afcurl"):
        afcurl.export(trained / "run", format="gguf", precision="q4_0", out="good.gguf")
    assert "agrees with the run on 12 of 12 dev rows. It gets 100.0% right, and the run 100.0%" in caplog.text
    assert any("agrees with the run on 12 of 12" in card.read_text() for card in Path().glob("*.md"))
    assert ("ms for an answer" in caplog.text) == has_server != ("is not installed" in caplog.text)
    monkeypatch.setattr("afcurl.exports.four_bits.in_four_bits", lambda *given: in_four_bits(*given).flip(0))
    with pytest.raises(afcurl.AfcurlError, match="beyond the interval"):
        afcurl.export(trained / "run", format="gguf", precision="q4_0", out="bad.gguf")
    assert not [*Path().glob("bad*")]
    assert afcurl.export(trained / "run", format="gguf", precision="q4_0", out="bad.gguf", check=False).exists()


@pytest.mark.parametrize(("step", "gives_accuracy"), [(2, True), (4, False)])
def test_no_accuracy_is_given_on_dev_rows_that_were_taught(step, gives_accuracy, monkeypatch):
    monkeypatch.setattr("afcurl.exports.checking.PROGRAM", "no-such-server")
    afcurl.train(model=base(), data=ROWS, steps=4, save_every=2, settings=FAST | {"teach.dev_after": 2})
    afcurl.export("run", format="gguf", checkpoint=step, out="m.gguf")
    card = Path("m.md").read_text()
    assert ("right, and the run" in card) == gives_accuracy != ("These rows were taught too" in card)


def test_a_shallow_model_is_taught_for_longer():
    whole, shallow = (setup_of("default", {"model": base(), "data": "sensors", "size.layers": n}) for n in (0, 2))
    assert (shallow.config.steps, shallow.decay_steps) == (2 * whole.config.steps, 2 * whole.decay_steps)
    given = setup_of("default", {"model": base(), "data": "sensors", "size.layers": 2, "steps": 5})
    assert (given.config.steps, given.decay_steps) == (5, shallow.decay_steps)


# An export is the model that was measured, wherever it is loaded.


@needs_llama_cpp
def test_a_marker_of_special_tokens_shows_in_a_server():
    model, tokenizer = base(), tiny.tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<answer>", "</answer>"]})
    tokenizer.save_pretrained(model)
    settings = {"region.kind": "tag", "teach.label_tokens": False, "prompt.template_args.enable_thinking": False}
    afcurl.train(model=model, data=ROWS, steps=120, settings=FAST | settings)
    afcurl.export("run", format="gguf", out="m.gguf", check=False)
    with served("m.gguf") as server:
        (result,) = afcurl.evaluate(f"{server.url}/v1", ROWS[:6], recipe="run/config.toml")
    assert result["accuracy"] == 1


def test_a_merged_model_keeps_the_keys_and_the_tokenizer_files_of_its_base():
    model = Path(base())
    config = json.loads((model / "config.json").read_text())
    old = {key: x for key, x in config.items() if key not in ("rope_parameters", "dtype")}
    (model / "config.json").write_text(json.dumps(old | {"rope_theta": 1e5, "torch_dtype": "float32"}))
    own = json.loads((model / "tokenizer_config.json").read_text()) | {"tokenizer_class": "PreTrainedTokenizerFast"}
    (model / "tokenizer_config.json").write_text(json.dumps(own))
    afcurl.train(model=model, data=ROWS, steps=1, settings=FAST | {"teach.label_tokens": False})
    merged = afcurl.export("run", format="merged", precision="float16", out="merged")
    saved = json.loads((merged / "config.json").read_text())
    assert (saved["rope_theta"], saved["rope_parameters"]["rope_theta"], saved["torch_dtype"]) == (1e5, 1e5, "float16")
    assert (merged / "tokenizer.json").read_bytes() == (model / "tokenizer.json").read_bytes()
    assert json.loads((merged / "tokenizer_config.json").read_text()).items() >= own.items()


def test_an_adapter_decodes_as_its_run_on_a_base_with_sampling_of_its_own():
    model = base()
    transformers.GenerationConfig(do_sample=True, temperature=3.0, repetition_penalty=2.0).save_pretrained(model)
    afcurl.train(model=model, data=ROWS, steps=3, settings=FAST | {"teach.label_tokens": False, "prompt.system": "S"})
    questions = [row["question"] for row in ROWS[:8]]
    chats = [[{"role": "system", "content": "S"}, {"role": "user", "content": question}] for question in questions]
    replies = replies_by_the_cards_lines(afcurl.export("run", out="out").resolve(), chats)
    measured = afcurl.ask("run", questions, settings={"runtime.dtype": "float32"})
    assert [*replies] == [reply.completion for reply in measured]
