"""Faults with tokens and sampling that trainers are known to have had. Those of the update are in test_update.py."""

import json
from functools import partial
from pathlib import Path

import pytest
import tiny
import torch
from scripted import attempts_of, sampler_for

from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem
from afcurl.policy.chat import Chat
from afcurl.policy.loading import load_chat
from afcurl.trainer.assembly import make_updater

PROBLEM = Problem("How many apples?", "12")
BOS, END, OTHER = 0, 1, 2


def favouring(tokens, spare_rows=0):
    """A model that often writes `tokens`, whatever came before."""
    model = tiny.model("qwen2", spare_rows)
    model.model.embed_tokens.weight[:, 0] = 20
    model.lm_head.weight[:, 0] = 0
    model.lm_head.weight[tokens, 0] = 0.6
    return model


def sampled(sampler, count=24):
    return [completion for _, completion in sampler.sample([PROBLEM] * count, range(count))]


@pytest.fixture(scope="module")
def like_the_papers(tmp_path_factory):
    """Pad is EOS, both tokenizer and template add BOS, the model has spare rows, and the prompt opens the thinking."""
    size = len(tiny.tokenizer())
    model = favouring([END, *range(size + 10, size + 50)], spare_rows=50)
    folder = tiny.save(tmp_path_factory.mktemp("paper"), model, tiny.THINKING)
    # Its byte-level tokenizer also goes under the name of Llama's, which splits words differently.
    stored = Path(folder, "tokenizer_config.json")
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"tokenizer_class": "LlamaTokenizerFast"}))
    return sampler_for(folder, "paper", {"sampling.max_new_tokens": 40, "lora.dropout": 0.0})


def test_bos_is_added_once(like_the_papers):
    assert tiny.tokenizer().encode("a")[0] == BOS
    prompt = like_the_papers.model.chat.prompt("Why?")
    assert prompt.count(BOS) == 1
    assert like_the_papers.model.chat.decode(prompt).endswith("reasoning steps.<|user|>Why?<|assistant|><think>\n")


def test_ids_beyond_the_tokenizer_are_never_sampled(like_the_papers):
    size, prompt = len(tiny.tokenizer()) + 10, like_the_papers.model.chat.prompt("Why?")
    assert like_the_papers.model.policy.model(torch.tensor([prompt])).logits[0, -1].softmax(-1)[size:].sum() > 0.3
    assert max(token for completion in sampled(like_the_papers) for token in completion.tokens) < size


def test_the_end_token_is_trained_though_it_is_also_the_pad(like_the_papers):
    rollout = next(r for r in like_the_papers.stage.rollouts(1, [PROBLEM] * 16) if r.completion.finished)
    sample = like_the_papers.stage.as_sample(rollout, 1.0)
    assert sample.tokens[-1] == END == tiny.tokenizer().pad_token_id
    assert "<|end|>" not in rollout.completion.text
    backward = partial(tiny.loss_and_gap, make_updater(like_the_papers.model, like_the_papers.config.optimizer))
    without = type(sample)(sample.prompt, sample.tokens, (*sample.weights[:-1], 0.0), 1.0)
    assert backward([sample])[0] > backward([without])[0] + 1e-3


def test_the_sampled_ids_are_trained_and_not_their_text_tokenised_again(like_the_papers):
    chat = like_the_papers.model.chat
    rollouts = like_the_papers.stage.rollouts(1, [PROBLEM] * 16)
    assert any(chat.encode(r.completion.text) != chat.without_stop(r.completion.tokens) for r in rollouts)
    samples = [like_the_papers.stage.as_sample(rollout, 1.0) for rollout in rollouts]
    assert [sample.tokens for sample in samples] == [rollout.completion.tokens for rollout in rollouts]
    assert tiny.loss_and_gap(make_updater(like_the_papers.model, like_the_papers.config.optimizer), samples)[1] < 1e-4


def test_any_of_several_end_ids_stops(tmp_path):
    folder = tiny.save(tmp_path / "model", favouring([END, OTHER]))
    Path(folder, "generation_config.json").write_text(json.dumps({"eos_token_id": [END, OTHER]}))
    completions = sampled(sampler_for(folder, "paper", {"sampling.max_new_tokens": 60}))
    assert {c.tokens[-1] for c in completions if c.finished} == {END, OTHER}
    assert not any({END, OTHER} & set(c.tokens[:-1]) for c in completions)


def test_a_turn_is_ended_with_the_templates_own_end():
    assert Chat(tiny.tokenizer(eos="<|other|>"), "", {}, [END]).end_id == END


def test_without_a_template_the_system_prompt_goes_before_the_question():
    chat = Chat(tiny.tokenizer(None), "Box it.", {})
    assert chat.decode(chat.prompt("Why?")) == "<|bos|>Box it.\n\nWhy?\n"


@pytest.mark.parametrize("on_system", ["{{ raise_exception('no system turn') }}", ""])
def test_a_template_that_refuses_or_drops_the_system_turn(on_system):
    turn = "{% if m.role == 'system' %}" + on_system + "{% else %}[{{ m.content }}]{% endif %}"
    chat = Chat(tiny.tokenizer("{% for m in messages %}" + turn + "{% endfor %}"), "Box it.", {})
    assert chat.decode(chat.prompt("Why?")) == "[Box it.\n\nWhy?]"


def test_template_arguments_reach_the_template(model_folder):
    chat = sampler_for(model_folder, "paper", {"prompt.template_args.enable_thinking": False}).model.chat
    assert chat.decode(chat.prompt("Why?")).endswith("assistant\n<think></think>")


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_the_models_own_sampling_settings_do_not_leak_in(architecture, tmp_path):
    settings = {"sampling.temperature": 2.0, "sampling.top_p": 1.0, "sampling.max_new_tokens": 3}
    folder = tiny.save(tmp_path / "model", tiny.model(architecture))
    plain = sampled(sampler_for(folder, "paper", settings), 200)
    assert len({completion.tokens[0] for completion in plain}) > 50  # generate()'s default top-k
    shipped = {"do_sample": True, "top_k": 1, "temperature": 0.1, "repetition_penalty": 5.0, "num_beams": 2}
    Path(folder, "generation_config.json").write_text(json.dumps(shipped))
    assert sampled(sampler_for(folder, "paper", settings), 200) == plain


def test_dropout_is_off_in_sampling_also_after_an_update(model_folder):
    sampler = sampler_for(
        model_folder, "paper", {"lora.dropout": 0.5, "optimizer.lr": 0.05, "sampling.max_new_tokens": 8}
    )
    assert sampler.model.policy.model.config.attention_dropout == 0.5
    tiny.take_step(
        make_updater(sampler.model, sampler.config.optimizer),
        [sampler.stage.as_sample(rollout, 1.0) for rollout in sampler.stage.rollouts(1, [PROBLEM])],
        0,
    )
    assert sampled(sampler, 4) == sampled(sampler, 4)


def test_no_two_completions_share_a_seed(model_folder):
    sampler = sampler_for(model_folder, "paper", {"sampling.max_new_tokens": 12})
    texts = [one.completion for one in attempts_of(sampler, [PROBLEM], 6)]
    texts += [rollout.own.text for step in (1, 2) for rollout in sampler.stage.rollouts(step, [PROBLEM] * 3)]
    assert len(set(texts)) == 12


def test_a_models_own_code_is_not_run_unless_trusted(tmp_path):
    folder = Path(tiny.save(tmp_path / "model"))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(AfcurlError, match=r"runtime\.trust_remote_code"):
        load_chat(str(folder), "", {}, False, "2024-07-26")
    assert not (tmp_path / "ran").exists()
