"""Each compiled kernel against PyTorch's own operations, at odd sizes and at every width of vector."""

import os
from functools import cache
from itertools import product

import pytest
import tiny
import torch
from torch.nn import functional

from afcurl.core.config import load_config
from afcurl.engine.choice import draw, draw_without_waiting
from afcurl.policy.attention import Layer
from afcurl.policy.frozen import Frozen, Paneled, freeze
from afcurl.policy.kernels import library, panels
from afcurl.policy.kernels.attention import listed_attention
from afcurl.policy.kernels.network import CompiledNetwork
from afcurl.policy.kernels.products import Before, Product, rotate
from afcurl.policy.kernels.tokens import drawn, scored
from afcurl.policy.lora import Dropout, LoraLinear, Projection
from afcurl.policy.model import Backend
from afcurl.policy.padded import padded_attention
from afcurl.policy.sequences import joined_row
from afcurl.rollout.opening import open_chat, open_model

pytestmark = pytest.mark.skipif(not (os.environ.get("CI") or library.library()), reason="needs a C++ compiler")
TOLERANCE = {torch.float32: 2e-5, torch.bfloat16: 0.02}
each_type = pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
compiled = cache(library.compiled)
needs_avx2 = pytest.mark.skipif(not hasattr(library.library(), "multiply_panels"), reason="needs AVX2")


@pytest.fixture(params=["this CPU's", 4, 16])
def lanes(request, monkeypatch):
    """A compiler splits a vector that is wider than the CPU's, so AVX-512's and Arm's shapes run anywhere."""
    torch.manual_seed(0)
    if isinstance(request.param, int):
        monkeypatch.setattr(library, "library", lambda: compiled((f"-DLANES={request.param}", "-O1")))


def numbers(*shape, dtype=torch.float32):
    """That bf16 holds exactly."""
    return torch.randn(shape).bfloat16().to(dtype)


def assert_same(fast, plain, inputs, dtype, parameters=()):
    """In value and in every gradient. `plain` runs in fp32."""
    results, grad = [], None
    for function, own in ((fast, dtype), (plain, torch.float32)):
        given = [x.to(own).clone().requires_grad_() for x in inputs]
        out = function(*given)
        grad = numbers(*out.shape) if grad is None else grad
        results.append([out.detach(), *torch.autograd.grad(out, [*given, *parameters], grad.to(own))])
    for got, expected in zip(*results, strict=True):
        assert (got.float() - expected).norm() <= TOLERANCE[dtype] * expected.norm() + 1e-6


class InAnyType(Frozen):
    def __call__(self, x):
        return (x.float() @ self.dense().T).to(x.dtype)

    def backward(self, grad):
        return (grad.float() @ self.dense()).to(grad.dtype)


@each_type
@pytest.mark.parametrize("before", Before)
def test_a_product_with_its_adapter(lanes, dtype, before):
    sizes = [(1, 7, 1, [5]), (3, 64, 8, [64, 16, 16]), (70, 83, 5, [71, 33]), (129, 33, 11, [1, 130, 3])]
    for (rows, inputs, rank, outputs), rate in product(sizes, (0, 0.3)):
        projection = Projection(InAnyType(numbers(sum(outputs), inputs), None), 2.0, dropout := Dropout(rate))
        for size in outputs:
            LoraLinear(projection, (size, inputs), rank, torch.Generator(), False, str(size)).lora_b.data.normal_(0, 3)
        dropout.seed, norm = 1, numbers(inputs)

        def plain(x, residual, projection=projection, norm=norm):
            if before is Before.SWIGLU:
                x = functional.silu(x[:, : len(norm)]) * x[:, len(norm) :]
            x = functional.rms_norm(x, norm.shape, norm, 0.01) if before is Before.NORM else x
            return projection.product(x.dtype)(x) + residual

        def fast(x, residual, projection=projection, norm=norm):
            return Product(projection, dtype, before, norm, 0.01)(x, residual)

        given = numbers(rows, inputs * (1 + (before is Before.SWIGLU))) * 4, numbers(rows, sum(outputs))
        assert_same(fast, plain, given, dtype, [one for layer in projection.layers for one in layer.parameters()])


@each_type
@pytest.mark.parametrize(("rows", "width", "is_normed"), [(1, 2, False), (7, 22, True), (5, 64, False), (9, 80, True)])
def test_turning_heads(lanes, dtype, rows, width, is_normed):
    angles, norms = torch.randn(rows, width // 2).repeat(1, 2), numbers(3, width) if is_normed else None

    def plain(x):
        own = functional.rms_norm(x[:, :3], [width], None, 0.01) * norms if is_normed else x[:, :3]
        across = torch.cat([-own[..., width // 2 :], own[..., : width // 2]], -1)
        return torch.cat([own * angles.cos()[:, None] + across * angles.sin()[:, None], x[:, 3:]], 1)

    assert_same(
        lambda x: rotate(x, 3, angles.cos(), angles.sin(), norms, 0.01), plain, [numbers(rows, 5, width)], dtype
    )


def branching():
    """A long sequence, two samples of one prompt, a part of that prompt, and a stranger."""
    long, prompt = tiny.prompts([230, 19], shared=5)
    return joined_row([(long, (7, 8)), (prompt, (9,) * 14), (prompt, (6,)), (prompt[:9], (6, 7)), ((3,), (4,))], True)


def attention_by_definition(row, layer, query, key, value):
    outputs = []
    for count, places in zip(row.counts, row.places, strict=True):
        age = torch.arange(len(places))[-count:, None] - torch.arange(len(places))
        parts = (x.transpose(0, 1) for x in (query[places[-count:]], key[places], value[places]))
        seen = (age >= 0) & (age < (layer.window or len(places)))
        outputs.append(functional.scaled_dot_product_attention(*parts, seen, scale=layer.scale, enable_gqa=True))
    return torch.cat(outputs, 1).transpose(0, 1)


@each_type
@pytest.mark.parametrize(("heads", "width", "window"), [((1, 1), 5, None), ((6, 2), 64, None), ((7, 1), 21, 11)])
def test_attention(lanes, dtype, heads, width, window):
    row, layer = branching(), Layer(0, 0.2, window)
    assert row.counts == [231, 27, 1, 2, 1]
    parts = [numbers(len(row.ids), count, width) for count in (*heads, heads[1])]
    for attend in (
        listed_attention(row.counts, row.places),
        padded_attention(row.counts, row.places, torch.device("cpu")),
    ):
        assert_same(
            lambda *x, by=attend: by(layer, *x), lambda *x: attention_by_definition(row, layer, *x), parts, dtype
        )


@pytest.mark.parametrize(("count", "spread"), [(1, 1.0), (37, 2.0), (3001, 0.1), (3001, 2.0), (3001, 30.0)])
def test_drawing_a_token(lanes, count, spread):
    logits, settings = torch.randn(300, count) * spread, torch.rand(300, 3)
    settings[:, 0] += 0.3
    settings[:20, 0], settings[20:80, 1], settings[80:90, 2] = 0, 1, 0
    temperature, top_p, uniform = settings.double().T[:, :, None]
    logprobs = (logits / temperature.masked_fill(temperature == 0, 1)).log_softmax(-1)
    asked = logprobs.exp(), top_p.masked_fill(temperature == 0, 0), uniform
    tokens, chosen, entropy = drawn(logits, settings).double().T
    assert draw_without_waiting(*asked).equal(draw(*asked))
    assert (tokens != draw(*asked)).sum() <= 1  # a number may fall within rounding of an edge
    torch.testing.assert_close(chosen, logprobs.gather(1, tokens.long()[:, None])[:, 0], atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(entropy, -(logprobs.exp() * logprobs).sum(1), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("spoilt", [torch.nan, torch.inf])
def test_a_logit_that_is_not_finite_shows_in_the_entropy(lanes, spoilt):
    logits = torch.randn(3, 37).index_fill(1, torch.tensor(36), spoilt)
    assert drawn(logits, torch.tensor([[0, 1, 0.5], [1, 1, 0.5], [1, 0.9, 0.5]]))[:, 2].isnan().all()


@each_type
@pytest.mark.parametrize("count", [3, 64, 2051])
def test_scoring_tokens(lanes, dtype, count):
    logits, tokens = numbers(5, count, dtype=dtype) * 4, torch.randint(count, (5,))
    expected, grads = (logits.float() / 0.7).log_softmax(-1), logits.clone()
    for own, with_grad in ((logits, False), (grads, True)):
        torch.testing.assert_close(
            scored(own, tokens, 0.7, with_grad), expected[range(5), tokens], atol=1e-5, rtol=1e-5
        )
    excess = expected.exp() - functional.one_hot(tokens, count)
    torch.testing.assert_close(grads.float(), excess, atol=1e-6, rtol=TOLERANCE[dtype])


@needs_avx2
@pytest.mark.parametrize(("outputs", "inputs"), [(1, 1), (64, 96), (203, 51), (35, 3100), (6000, 9)])
def test_the_frozen_product_rounds_less_than_bf16(outputs, inputs):
    torch.manual_seed(0)
    matrix, bias = numbers(outputs, inputs), numbers(outputs)
    frozen = Paneled(matrix, bias)
    for rows in (0, 1, 2, 5, 7, 16, 133):
        x, grad = torch.randn(rows, inputs), torch.randn(rows, outputs)
        pairs = (frozen(x) - bias, x @ matrix.T), (frozen.backward(grad), grad @ matrix), (frozen.dense(), matrix)
        for got, expected in pairs:
            assert got.shape == expected.shape and (got - expected).norm() <= 1e-3 * expected.norm()


@needs_avx2
@pytest.mark.parametrize("inputs", [2, 961, 150_000])
def test_no_sum_of_integers_overflows_whatever_the_numbers(inputs):
    """A row that points along the weights makes the largest sum."""
    torch.manual_seed(0)
    matrix = torch.stack([torch.ones(inputs), -torch.ones(inputs), numbers(inputs), torch.eye(1, inputs)[0]])
    frozen = Paneled(matrix, None)
    for size in (1e-28, 1, 1e25):
        torch.testing.assert_close(frozen(matrix * size).diag() / size, matrix.square().sum(1), rtol=0.01, atol=0)


@needs_avx2
def test_a_row_of_the_frozen_product_depends_on_no_other():
    frozen, x = Paneled(numbers(40, 33).index_fill(0, torch.tensor(3), 0), None), torch.randn(20, 33)
    x[0], x[1, 5], x[2, 32] = 0, torch.nan, torch.inf
    out = frozen(x)
    assert not out[0].any() and out[1:3].isnan().all() and not out[3:, 3].any()
    assert out[3:].equal(torch.cat([frozen(row[None]) for row in x[3:]]))


def test_only_weights_that_were_stored_in_bf16_are_rounded():
    assert isinstance(freeze(numbers(9, 9), None, int16=True), Paneled) == panels.are_fastest()
    assert not isinstance(freeze(torch.randn(9, 9), None, int16=True), Paneled)


@pytest.mark.parametrize("setting", [{}, {"runtime.dtype": "float32"}, {"runtime.kernels": False}], ids=str)
def test_a_setting_that_asks_for_plain_numbers_gets_no_integers(setting):
    config = load_config("default", {"model": tiny.save("model", tiny.model().bfloat16()), **setting})
    policy = open_model(config.for_model, open_chat(config.for_model), sequences=1, prompt_tokens=8).policy
    assert policy.has_int16 == (not setting and policy.dtype == torch.float32 and panels.are_fastest())


def gradient(policy):
    pairs = list(zip(tiny.prompts([90, 20, 5]), tiny.prompts([70, 2, 11], shared=0, seed=1), strict=True))
    with policy.adapter.dropout(1):
        total = policy.logprobs(pairs, 0.7).sum()
        return torch.cat([part.flatten() for part in torch.autograd.grad(total, policy.adapter.parameters().values())])


@each_type
@pytest.mark.parametrize("int8", [False, True])
def test_a_whole_model_gives_the_plain_gradient(dtype, int8):
    def policy(backend):
        return tiny.policy(
            base=tiny.model("qwen3", spread=0.05).bfloat16().to(dtype), dropout=0.1, int8=int8, backend=backend
        )

    fast = policy(Backend.COMPILED)
    assert isinstance(fast.network, CompiledNetwork)
    expected, got = gradient(policy(Backend.TILED)), gradient(fast)
    assert (got - expected).norm() < 3 * TOLERANCE[dtype] * expected.norm()
    fast.network.checkpointing = True
    assert gradient(fast).equal(got)


@needs_avx2
def test_in_integers_the_gradient_is_near_the_plain_one_and_the_same_whatever_the_threads(monkeypatch):
    def policy(backend, int16):
        return tiny.policy(base=tiny.model("qwen3", spread=0.05).bfloat16().float(), backend=backend, int16=int16)

    monkeypatch.setattr("afcurl.policy.frozen.are_fastest", lambda: True)
    fast, threads = policy(Backend.COMPILED, True), torch.get_num_threads()
    assert isinstance(fast.network, CompiledNetwork) and isinstance(fast.head.frozen, Paneled)
    expected, got = gradient(policy(Backend.TILED, False)), gradient(fast)
    assert (got - expected).norm() < 1e-3 * expected.norm()
    try:
        torch.set_num_threads(threads + 2)
        assert gradient(fast).equal(got)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_there_is_one_notice_and_the_plain_path(compiler, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    library.library.cache_clear()
    try:
        policies = [tiny.policy(), tiny.policy()]
    finally:
        library.library.cache_clear()
    assert caplog.text.count("The CPU kernels cannot be built") == 1 and compiler in caplog.text
    assert gradient(policies[1]).equal(gradient(tiny.policy(backend=Backend.TILED))) and not list(tmp_path.glob("*/*"))


def test_a_damaged_copy_of_the_compiled_kernels_is_built_again(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "afcurl").mkdir()
    library.cached_path(["-O0"]).write_bytes(b"")
    assert hasattr(library.compiled(["-O0"]), "enter")
