"""The real llama.cpp reads our GGUF files as transformers reads the model and its adapter."""

import json

import pytest
import tiny
import torch
import transformers
from setups import judge_of
from shipping import in_peft, needs_llama_cpp, run_of, served
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

import afcurl
from afcurl.core.types import Completion, Problem
from afcurl.rollout.endpoint import Endpoint
from afcurl.rollout.opening import open_chat
from afcurl.rollout.remote import RemoteSampler

pytestmark = needs_llama_cpp

TEXTS = [
    "Pump U: 24 C.   12345 and 1,000.50 cost $7!\n\n\tIt's DON'T we'll",
    "The final answer is \\boxed{\\frac{12}{345}}.\r\n(a)b  c",
    "é 温度 ½ 🙂 <think>x</think><|end|>\nnext",
]
SPECIAL = ["<|bos|>", "<|end|>", "<|other|>", "<|start|>", "<|user|>", "<|assistant|>"]
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
THINKER = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\n<think>\n' }}{% endif %}"
)
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system turn') }}{% endif %}" + tiny.CHATML


def tokenizer_like(family, template):
    """Its merges were learned across every boundary, so that another family's splitting gives other ids."""
    if family in ("sentencepiece", "legacy"):
        bpe = Tokenizer(models.BPE())
        bpe.pre_tokenizer = pre_tokenizers.Metaspace()
        special = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))]
        trainer = trainers.BpeTrainer(vocab_size=420, special_tokens=special, show_progress=False)
        bpe.train_from_iterator([word for text in TEXTS[:2] for word in text.split()], trainer)
        learned = json.loads(bpe.to_str())["model"]
        made = transformers.LlamaTokenizer(
            learned["vocab"],
            list(map(tuple, learned["merges"])),
            bos_token=SPECIAL[0],
            eos_token=SPECIAL[1],
            unk_token=SPECIAL[2],
            add_bos_token=True,
            legacy=family == "legacy",
            chat_template=template,
        )
        made.add_tokens(SPECIAL[3:], special_tokens=True)
        return made
    bpe = Tokenizer(models.BPE(ignore_merges=family == "llama-bpe"))
    plain = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    bpe.pre_tokenizer, bpe.decoder = plain, decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, initial_alphabet=alphabet, special_tokens=SPECIAL, show_progress=False
    )
    bpe.train_from_iterator([*TEXTS, *["12", "34", "123", "45", "(a", "  ", "'T"] * 3], trainer)
    bpe.add_tokens(["<think>", "</think>"])
    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pattern = PRETOKENIZE_REGEX if family == "qwen2" else PRETOKENIZE_REGEX.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
    steps = {"gpt-2": [words], "smollm": [pre_tokenizers.Digits(individual_digits=True), words]}
    bpe.pre_tokenizer = pre_tokenizers.Sequence(
        steps.get(family, [pre_tokenizers.Split(Regex(pattern), "isolated"), plain])
    )
    bpe.post_processor = processors.TemplateProcessing(single="<|bos|> $A", special_tokens=[("<|bos|>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe, bos_token=SPECIAL[0], eos_token=SPECIAL[1], chat_template=template
    )


def saved_model(kind, tokenizer, **shape):
    """Every weight is random, the norms and biases too, and the embedding has spare rows."""
    sizes = {"hidden_size": 128, "intermediate_size": 80, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer) + 5, num_hidden_layers=2, eos_token_id=1, **sizes | shape
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.normal_(1 if "norm" in name else 0, 0.1 if parameter.dim() == 2 else 0.3)
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    return "model"


def prompt_ids(server, chat, question):
    messages = [{"role": "system", "content": chat.system}, {"role": "user", "content": question}]
    return tuple(server.ids(server.post("apply-template", messages=messages)["prompt"], add_special=True))


def largest_gap(server, model, ids):
    expected = model(input_ids=torch.tensor([ids])).logits[0, -1].log_softmax(-1)
    return max(abs(logprob - float(expected[token])) for token, logprob in server.logprobs(ids, 20).items())


@pytest.mark.parametrize(
    ("kind", "family", "template", "shape", "precision"),
    [
        ("llama", "smollm", tiny.CHATML, {"tie_word_embeddings": True}, "f16"),
        ("llama", "gpt-2", None, {"attention_bias": True, "mlp_bias": True, "head_dim": 64}, "f16"),
        ("llama", "llama-bpe", tiny.THINKING, {"rope_parameters": LLAMA3_ROPE}, "f16"),
        ("llama", "smaug-bpe", NO_SYSTEM, {}, "q8_0"),
        ("llama", "sentencepiece", "Hello " + tiny.CHATML, {}, "f16"),
        ("llama", "legacy", tiny.THINKING, {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}, "f16"),
        ("qwen2", "qwen2", tiny.THINKING, {}, "f16"),
        ("qwen2", "qwen2", tiny.CHATML, {"tie_word_embeddings": True}, "q8_0"),
        ("qwen3", "qwen2", tiny.CHATML, {"head_dim": 64}, "f16"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_tiny_model_gives_the_same_ids_and_probabilities(kind, family, template, shape, precision):
    model = saved_model(kind, tokenizer_like(family, template), **shape)
    config = run_of(model, 0.05, **{"prompt.template_args.enable_thinking": False} if kind == "qwen3" else {}).config()
    chat, trained = open_chat(config.for_model), in_peft(model).requires_grad_(False)
    with served(afcurl.export("run", format="gguf", out="m.gguf", precision=precision)) as server:
        for text in TEXTS:
            assert tuple(server.ids("<|end|>" + text)) == chat.encode("<|end|>" + text)
            assert prompt_ids(server, chat, text) == chat.prompt(text)
        ids, tolerance = list(chat.prompt(TEXTS[0])), {"f16": 0.02, "q8_0": 0.2}[precision]
        assert largest_gap(server, trained, ids) < tolerance
        with trained.disable_adapter():
            assert largest_gap(server, trained, ids) > 3 * tolerance


def test_the_tokenizers_of_that_test_differ():
    families = ("gpt-2", "smollm", "qwen2", "smaug-bpe")
    assert len({tuple(tokenizer_like(family, None).encode(" ".join(TEXTS))) for family in families}) == len(families)


@pytest.mark.real_model
def test_smollm2_served_by_llama_cpp_is_measured_as_it_is_here():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config = run_of(name, 0.003).config()
    chat, problems = open_chat(config.for_model), afcurl.data("arithmetic").problems[:20]
    with served(afcurl.export("run", format="gguf", out="m.gguf")) as server:
        for text in (*TEXTS, *(p.prompt for p in (*problems, *afcurl.data("sensors").problems[:20]))):
            assert prompt_ids(server, chat, text) == chat.prompt(text)
        settings = {"sampling.temperature": 0, "grader.kind": "math", "runtime.dtype": "float32"}
        ours, theirs = afcurl.evaluate(["run", server.url], "arithmetic", limit=6, base=False, settings=settings)
    same = ("accuracy", "lenient_accuracy", "forced_accuracy", "mean_tokens", "mean_chars", "finished_rate")
    assert [theirs[key] for key in same] == [ours[key] for key in same]


def test_a_quote_in_the_files_name_does_not_end_the_modelfiles_value():
    run_of(saved_model("llama", tokenizer_like("smollm", tiny.CHATML)))
    path = afcurl.export("run", format="gguf", out='a" b.gguf')
    assert path.with_suffix(".Modelfile").read_text().startswith('FROM """./a" b.gguf"""\n')
    with pytest.raises(afcurl.AfcurlError, match="A Modelfile cannot name"):
        afcurl.export("run", format="gguf", out="a\nSYSTEM b.gguf")


def test_a_thinking_model_that_is_forced_to_answer_reads_its_thought_once():
    config = run_of(saved_model("qwen2", tokenizer_like("qwen2", THINKER))).config()
    with served(afcurl.export("run", format="gguf", out="m.gguf")) as server:
        endpoint, prompts = Endpoint(server.url, config.runtime), []
        endpoint.request = lambda _, body, aborts: (
            prompts.append(endpoint.rendered(body)) or {"choices": [{"message": {}}]}
        )
        cut_off = Completion("Let me see", finished=False)
        list(RemoteSampler(endpoint, judge_of(config), config.sampling, {}).force([(Problem("Q?", "1"), cut_off)]))
    assert prompts[0].endswith("<think>\nLet me see\n</think>\n\nThe final answer is \\boxed{")
    assert prompts[0].count("think>") == 2


def test_tools_that_a_template_would_drop_are_written_as_in_training():
    model = saved_model("llama", tokenizer_like("smollm", tiny.CHATML))
    chat = open_chat(run_of(model).config().for_model)
    parameters = {"type": "object", "properties": {"room": {"type": "string", "enum": ["é", "<b>"]}}}
    tools = [
        {"type": "function", "function": {"name": n, "description": "It's", "parameters": parameters}} for n in "ab"
    ]
    messages = [{"role": "system", "content": chat.system}, {"role": "user", "content": "Q"}]
    expected = chat.decode(chat.prompt("Q", "", json.dumps(tools)))
    merged = transformers.AutoTokenizer.from_pretrained(afcurl.export("run", format="merged", out="merged"))
    assert merged.apply_chat_template(messages, tools, tokenize=False, add_generation_prompt=True) == expected
    with served(afcurl.export("run", format="gguf", out="m.gguf")) as server:
        assert server.post("apply-template", messages=messages, tools=tools)["prompt"] == expected


@pytest.mark.parametrize(
    ("default", "settings", "shown"),
    [
        ("strftime_now('%d %b %Y')", {}, "03 Feb 2031"),
        ("'26 Jul 2024'", {}, "26 Jul 2024"),
        ("'26 Jul 2024'", {"prompt.template_args.date_string": "Monday"}, "Monday"),
    ],
    ids=["Llama 3.2", "Llama 3.1", "argument"],
)
def test_the_server_writes_the_date_of_training(default, settings, shown):
    dated = "{% if not date_string is defined %}{% set date_string = " + default + " %}{% endif %}{{ date_string }}"
    model = saved_model("llama", tokenizer_like("llama-bpe", dated + tiny.CHATML))
    chat = open_chat(run_of(model, **settings | {"prompt.date": "2031-02-03"}).config().for_model)
    assert chat.decode(chat.prompt("Q")).startswith(shown)
    with served(afcurl.export("run", format="gguf", out="m.gguf")) as server:
        assert prompt_ids(server, chat, "Q") == chat.prompt("Q")
    merged = transformers.AutoTokenizer.from_pretrained(afcurl.export("run", format="merged", out="merged"))
    assert merged.apply_chat_template([{"role": "user", "content": "Q"}], tokenize=False).startswith(shown)
