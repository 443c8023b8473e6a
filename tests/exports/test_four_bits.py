"""q4_0 weights that are fitted to a task's inputs."""

import gguf
import pytest
import torch
import transformers
from chats import rows_of
from four_layers import FAST, base

import afcurl
from afcurl.exports.four_bits import in_four_bits
from afcurl.exports.gguf_file import read_weights
from afcurl.policy.loading import load_model

Q4_0 = gguf.GGMLQuantizationType.Q4_0


def values(stored):
    return torch.from_numpy(gguf.dequantize(stored, Q4_0))


def plainly_rounded(weight):
    return values(gguf.quantize(weight.numpy(), Q4_0))


@pytest.fixture
def weight():
    torch.manual_seed(0)
    weight = torch.randn(48, 160)
    weight[3, 32:64] = 0
    return weight


@pytest.mark.parametrize("inputs", [torch.eye(160), torch.zeros(5, 160)])
def test_unrelated_inputs_give_plain_rounding(weight, inputs):
    fitted, plain = values(in_four_bits(weight, inputs).numpy()), plainly_rounded(weight)
    # Only a weight halfway between two levels may differ, as plain rounding divides by the scale before that is fp16.
    assert (fitted == plain).float().mean() > 0.998
    assert (fitted - weight).norm() <= (plain - weight).norm()


@pytest.mark.parametrize("loudest", [1, 1e4])
def test_related_inputs_are_multiplied_more_exactly_even_when_they_are_new(weight, loudest):
    inputs = torch.randn(1000, 20) @ torch.randn(20, 160) + 0.3 * torch.randn(1000, 160)
    seen, new = inputs.chunk(2)
    seen[0, 7] *= loudest  # A real model's first token has such values.
    fitted = values(in_four_bits(weight, seen).numpy())
    error, plain_error = ((new @ (rounded - weight).T).norm() for rounded in (fitted, plainly_rounded(weight)))
    assert error < 0.5 * plain_error
    assert (fitted - weight).norm() < 1.5 * (plainly_rounded(weight) - weight).norm()


@pytest.mark.parametrize(
    "model",
    [
        {"intermediate_size": 100},  # Its down projection stays in f16.
        {"family": "qwen2", "num_key_value_heads": 1, "dtype": "bfloat16"},
        {"family": "qwen3", "num_key_value_heads": 1, "head_dim": 32, "is_tied": False},
    ],
)
def test_the_file_is_nearer_to_its_run_than_a_plainly_rounded_one(model, monkeypatch):
    rows = rows_of((f"{n} apples and {n % 3} more", "odd" if n % 2 else "even") for n in range(60))
    afcurl.train(model=base(**model), data=rows, steps=2, settings=FAST | {"validation.every": 0})
    afcurl.export("run", format="merged", precision="float32", out="merged")
    afcurl.export("run", format="gguf", precision="q4_0", out="fitted.gguf", check=False)
    monkeypatch.setattr("afcurl.exports.gguf_file._MOST_WEIGHTS_FITTED", 0)
    afcurl.export("run", format="gguf", precision="q4_0", out="plain.gguf", check=False)
    question = [{"role": "user", "content": "71 apples and 2 more"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained("merged")
    ids = tokenizer.apply_chat_template(question, return_tensors="pt")["input_ids"]
    merged, errors = load_model("merged", False), {}
    exact = merged(ids).logits
    for name in ("fitted", "plain"):
        read_weights(merged, f"{name}.gguf")
        errors[name] = (merged.float()(ids).logits - exact).norm() / exact.norm()
    assert errors["fitted"] < 0.7 * errors["plain"] < 0.4
