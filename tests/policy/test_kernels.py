"""Each compiled kernel against PyTorch's own operations, at odd sizes and at every width of vector."""

from itertools import product

import pytest
import tiny
import torch
from compiling import gradient, needs_compiler, numbers
from torch.nn import functional

from afcurl.engine.choice import draw, draw_without_waiting
from afcurl.policy.attention import Layer
from afcurl.policy.frozen import Frozen, Paneled
from afcurl.policy.kernels.attention import ListedAttention
from afcurl.policy.kernels.network import CompiledNetwork
from afcurl.policy.kernels.products import Before, Product, rotate
from afcurl.policy.kernels.tokens import drawn, scored
from afcurl.policy.lora import Dropout, LoraLinear, Projection
from afcurl.policy.model import Backend
from afcurl.policy.padded import padded_attention
from afcurl.policy.sequences import joined_row

pytestmark = needs_compiler
TOLERANCE = {torch.float32: 2e-5, torch.bfloat16: 0.02}
each_type = pytest.mark.parametrize("dtype", TOLERANCE, ids=str)


def assert_same(fast, plain, inputs, dtype, parameters=(), tolerance=0):
    """In value and in every gradient. `plain` runs in fp32."""
    results, grad = [], None
    for function, own in ((fast, dtype), (plain, torch.float32)):
        given = [x.to(own).clone().requires_grad_() for x in inputs]
        out = function(*given)
        grad = numbers(*out.shape) if grad is None else grad
        results.append([out.detach(), *torch.autograd.grad(out, [*given, *parameters], grad.to(own))])
    for got, expected in zip(*results, strict=True):
        assert (got.float() - expected).norm() <= (tolerance or TOLERANCE[dtype]) * expected.norm() + 1e-6


class InAnyType(Frozen):
    def __call__(self, x):
        return (x.float() @ self.dense().T + self.bias).to(x.dtype)

    def backward(self, grad):
        return (grad.float() @ self.dense()).to(grad.dtype)


@pytest.mark.parametrize(
    ("dtype", "in_integers"), [(torch.float32, False), (torch.bfloat16, False), (torch.float32, True)], ids=str
)
@pytest.mark.parametrize("before", Before)
def test_a_product_with_its_adapter(lanes, dtype, in_integers, before):
    sizes = [
        (1, 7, [1], [5]),
        (3, 64, [8, 8, 8], [64, 16, 16]),
        (70, 83, [5, 5], [71, 33]),
        (129, 33, [11, 11, 11], [1, 130, 3]),
        (9, 40, [4, 0, 4], [35, 70, 64]),
        (5, 12, [0, 0], [9, 9]),
    ]
    for (rows, inputs, ranks, outputs), rate in product(sizes, (0, 0.3)):
        matrix, bias = numbers(sum(outputs), inputs), numbers(sum(outputs))
        frozen = Paneled(matrix, bias) if in_integers else InAnyType(matrix, bias)
        if in_integers:  # Going backward it rounds too much to show a small fault in what stands around it.
            frozen.backward = InAnyType(matrix, None).backward
        projection = Projection(frozen, 2.0, dropout := Dropout(rate))
        for size, rank in zip(outputs, ranks, strict=True):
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
        parameters = [parameter for layer in projection.adapted for parameter in layer.parameters()]
        assert_same(fast, plain, given, dtype, parameters, 2e-4 if in_integers else 0)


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
        ListedAttention(row.counts, row.places),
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
