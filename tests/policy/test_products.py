"""Each fast path through PyTorch's own operations against the plain one."""

from collections import Counter

import peft
import pytest
import tiny
import torch

from afcurl.core.types import Request
from afcurl.engine.decoders import make_decoder
from afcurl.policy import blocks, hardware
from afcurl.policy.blocks import FusedNetwork
from afcurl.policy.frozen import Halved, Int8, Prepacked, freeze
from afcurl.policy.model import Backend
from afcurl.policy.network import Network

PAIRS = list(zip(tiny.prompts([9, 20, 5]), tiny.prompts([7, 2, 11], shared=0, seed=1), strict=True))


def relative_error(got, expected):
    return float((got.float() - expected).norm() / expected.norm())


def needs(present, kernel):
    return pytest.mark.skipif(not present, reason=f"this CPU has no kernel for {kernel}")


HALVES = needs(hardware.can_pack_halves(), "fp16 weights")
PACKED = {dtype: needs(hardware.can_prepack(dtype), f"prepacked {dtype}") for dtype in (torch.float32, torch.bfloat16)}
INT8 = needs(hasattr(torch, "_weight_int8pack_mm"), "int8 weights")


@pytest.fixture
def ran(monkeypatch):
    """How often each fast kernel gave a result."""
    counts = Counter()

    def counting(name, kernel):
        def run(*arguments):
            counts.update([name] * ((out := kernel(*arguments)) is not None))
            return out

        return run

    for name in ("packed_linear", "halves_linear", "int8_linear"):
        monkeypatch.setattr(hardware, name, counting(name, getattr(hardware, name)))
    return counts


def frozen_and_checked(dtype, inputs, int8):
    """After five products each way, three of which have few rows."""
    torch.manual_seed(0)
    matrix, bias = torch.randn(200, inputs).to(dtype), torch.randn(200).to(dtype)
    matrix[3] = 0
    frozen, tolerance = freeze(matrix, bias, int8), 1e-5 if dtype == torch.float32 and not int8 else 0.012
    assert frozen.nbytes == matrix.numel() * (1 if int8 else dtype.itemsize)
    for rows in (1, 2, 16, 33, 700):
        x, grad = torch.randn(rows, inputs).to(dtype), torch.randn(rows, 200).to(dtype)
        assert relative_error(frozen(x), x.float() @ matrix.float().T + bias) < tolerance
        assert relative_error(frozen.backward(grad), grad.float() @ matrix.float()) < tolerance
    return frozen


@pytest.mark.parametrize("dtype", [pytest.param(dtype, marks=mark) for dtype, mark in PACKED.items()], ids=str)
@pytest.mark.parametrize("inputs", [96, 50])
@pytest.mark.parametrize("onednn", [False, True])
def test_a_prepacked_matrix_gives_the_plain_product_both_ways(dtype, inputs, onednn, monkeypatch, ran):
    monkeypatch.setattr(hardware, "prefers_onednn", lambda: onednn)
    assert isinstance(frozen_and_checked(dtype, inputs, int8=False), Prepacked)
    assert ran == {"packed_linear": 10 if onednn and dtype == torch.float32 else 5}


@pytest.mark.parametrize("dtype", [pytest.param(torch.bfloat16, marks=INT8), torch.float32], ids=str)
@pytest.mark.parametrize("inputs", [96, 50])
@pytest.mark.parametrize("onednn", [False, pytest.param(True, marks=PACKED[torch.float32])])
def test_an_int8_matrix_gives_the_plain_product_both_ways(dtype, inputs, onednn, monkeypatch, ran):
    monkeypatch.setattr(hardware, "prefers_onednn", lambda: onednn)
    assert isinstance(frozen_and_checked(dtype, inputs, int8=True), Int8)
    assert ran["int8_linear"] == (3 if dtype == torch.bfloat16 and inputs == 96 else 0)
    assert ran["packed_linear"] == (5 if onednn and dtype == torch.float32 else 0)


@HALVES
@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float16])
def test_weights_are_halved_only_where_that_loses_nothing(stored):
    torch.manual_seed(0)
    matrix, bias = (torch.randn(200, 50) * 0.02).to(stored).float(), torch.randn(200)
    assert isinstance(frozen := freeze(matrix, bias), Halved) and frozen.nbytes == matrix.nbytes / 2
    assert not any(
        isinstance(freeze(other, None), Halved) for other in (matrix * 1.001, matrix * 2**30, matrix / 2**12)
    )
    for rows in (1, 2, 16, 33, 700):
        x, grad = torch.randn(rows, 50) * 1e6, torch.randn(200, rows).T * 1e-12  # neither would fit fp16
        assert relative_error(frozen(x), x @ matrix.T + bias) < 1e-6
        assert relative_error(frozen.backward(grad) * 1e12, grad @ matrix * 1e12) < 1e-6
    assert relative_error(frozen(torch.zeros(1, 50)), bias) == 0


@HALVES
@pytest.mark.parametrize("architecture", ["qwen2", "gpt2", "gemma2"])
def test_halved_weights_give_the_same_gradient(architecture, monkeypatch, ran):
    def gradient():
        policy = tiny.policy(base=tiny.model(architecture).bfloat16().float(), backend=Backend.TILED)
        policy.logprobs(PAIRS, 0.7).sum().backward()
        return torch.cat([parameter.grad.flatten() for parameter in policy.adapter.parameters().values()])

    fast = gradient()
    assert ran.pop("halves_linear", 0)
    monkeypatch.setattr(hardware, "can_pack_halves", lambda: False)
    assert relative_error(fast, gradient()) < 1e-4 and not ran["halves_linear"]


@pytest.mark.parametrize("int8", [pytest.param(False, marks=PACKED[torch.bfloat16]), pytest.param(True, marks=INT8)])
def test_without_the_private_kernels_the_result_is_the_same(int8, monkeypatch, ran):
    def logprobs():
        policy = tiny.policy(base=tiny.model().bfloat16(), int8=int8)
        return policy.likelihoods(PAIRS[0][0], [tokens for _, tokens in PAIRS])

    fast = logprobs()
    assert ran["int8_linear" if int8 else "packed_linear"]
    ran.clear()
    monkeypatch.setattr(hardware, "can_prepack", lambda dtype: False)
    monkeypatch.delattr(torch, "_weight_int8pack_mm")
    assert logprobs() == pytest.approx(fast, rel=0.01) and not ran


@pytest.mark.parametrize("rows", [1, 16, 17])
def test_the_samplers_adapter_product_equals_the_trainers(rows):
    torch.manual_seed(0)
    layer = tiny.policy(base=tiny.model().bfloat16()).adapter.layers["model.layers.0.self_attn.q_proj"]
    x = torch.randn(rows, layer.in_features).bfloat16()
    expected = layer.projection.product(x.dtype)(x).detach().float()
    with torch.no_grad():
        assert relative_error(layer.projection.product(x.dtype)(x), expected) < 0.01
        assert relative_error(layer.projection.frozen(x), expected) > 0.03


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "sliding", "half-sliding"])
@pytest.mark.parametrize("backend", Backend)
def test_the_fused_block_is_used_and_equals_the_models_own(architecture, backend):
    base = tiny.model(architecture)
    for name, parameter in base.named_parameters():
        if "norm" in name or "bias" in name:
            parameter.uniform_(0.5, 1.5)
    policy, results = tiny.policy(base=base, dropout=0.2, backend=backend), []
    assert isinstance(policy.network, FusedNetwork)
    for network in (policy.network, Network(policy.model)):
        policy.network = network
        with policy.adapter.dropout(1):
            logprobs = policy.logprobs(PAIRS, 0.7)
            results.append([logprobs, *torch.autograd.grad(logprobs.sum(), policy.adapter.parameters().values())])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_a_model_that_the_fused_block_gets_wrong_runs_through_its_own_modules(monkeypatch):
    monkeypatch.setattr(blocks, "swiglu", torch.nn.functional.glu)
    policy = tiny.policy(backend=Backend.TILED)
    assert type(policy.network) is Network and policy.why_unpacked is None


def test_attention_scores_too_large_for_bfloat16_keep_their_precision():
    def policy(dtype):
        base = tiny.model("qwen2")
        attention = base.model.layers[0].self_attn
        # Rotation barely turns this pair of coordinates, so every score gains the same large amount.
        attention.k_proj.weight[3::4] = attention.q_proj.weight[3::4] = 0
        attention.k_proj.bias[3::8] = attention.q_proj.bias[3::8] = 32
        made = tiny.policy(base=base.to(dtype), backend=Backend.TILED)
        for name in ("k_proj", "q_proj"):
            made.adapter.layers[f"model.layers.0.self_attn.{name}"].lora_b.data[3::4] = 0
        return made

    with torch.no_grad():
        exact, rounded = policy(torch.float32).states(PAIRS), policy(torch.bfloat16)
        assert rounded.network.large_scores == {0}
        careful = relative_error(rounded.states(PAIRS), exact)
        rounded.network.large_scores.clear()
        assert careful < relative_error(rounded.states(PAIRS), exact) / 2


def test_an_adapter_of_an_int8_base_loads_in_plain_peft(tmp_path):
    policy = tiny.policy(int8=True)
    tiny.save_adapter(policy, tmp_path)
    ((_, completion),) = make_decoder(policy, 1).sample([Request(PAIRS[0][0], 20, 1.0)])
    plain = peft.PeftModel.from_pretrained(tiny.model(), tmp_path)
    logits = plain(torch.tensor([completion.prompt + completion.tokens])).logits[0, len(completion.prompt) - 1 : -1]
    expected = logits.log_softmax(-1).gather(1, torch.tensor(completion.tokens)[:, None])[:, 0]
    assert completion.logprobs == pytest.approx(expected.tolist(), abs=0.1)
