"""The frozen products in integers, against those in fp32."""

import pytest
import tiny
import torch
from compiling import gradient, needs_compiler, numbers

from afcurl.core.config import load_config
from afcurl.core.types import Request
from afcurl.engine.engine import Engine
from afcurl.policy.frozen import Paneled, freeze
from afcurl.policy.kernels import network, panels
from afcurl.policy.kernels.bytes import Bytes, are_built
from afcurl.policy.kernels.panels import Panels
from afcurl.policy.model import Backend
from afcurl.rollout.opening import open_chat, open_model

pytestmark = needs_compiler
each_size = pytest.mark.parametrize(("outputs", "inputs"), [(1, 1), (64, 96), (203, 51), (35, 3100), (6000, 9)])


def relative_error(got, expected):
    assert got.shape == expected.shape
    return (got - expected).norm() / expected.norm().clamp(min=1e-30)


@each_size
@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16], ids=str)
def test_the_frozen_product_rounds_less_than_bf16(lanes, outputs, inputs, stored):
    matrix, bias = numbers(outputs, inputs), numbers(outputs)
    frozen = Paneled(matrix.to(stored), bias)
    assert relative_error(frozen.dense(), matrix) < 1e-3
    for rows in (0, 1, 2, 5, 7, 16, 133):
        x, grad = torch.randn(rows, inputs), torch.randn(rows, outputs)
        assert relative_error(frozen(x) - bias, x @ matrix.T) < 1e-3
        assert relative_error(frozen.backward(grad), grad @ matrix) < (0.03 if are_built() else 1e-3)


@pytest.mark.parametrize("inputs", [2, 961, 150_000])
def test_no_sum_of_integers_overflows_whatever_the_numbers(lanes, inputs):
    """A row that points along the weights makes the largest sum."""
    matrix = torch.stack([torch.ones(inputs), -torch.ones(inputs), numbers(inputs), torch.eye(1, inputs)[0]])
    for size in (1e-28, 1, 1e25):
        got = Panels(matrix)(matrix * size).diag() / size
        torch.testing.assert_close(got, matrix.square().sum(1), rtol=0.01, atol=0)


def test_no_sum_of_bytes_overflows_whatever_the_numbers(avx2):
    """Each row has from 1 to 32 numbers of one size in a block, and is multiplied by itself."""
    even = torch.ones(32, 32).tril()
    matrix = torch.cat([even, -even, even * torch.randn(32, 32).sign(), torch.randn(300, 32) ** 3]).repeat(1, 3)
    for size in (1e-28, -1, 1e25):
        got = Bytes(matrix.T)(matrix * size).diag() / size
        torch.testing.assert_close(got, matrix.square().sum(1), rtol=0.03, atol=0)


def test_a_large_gradient_does_not_round_away_those_of_other_blocks(avx2):
    matrix, grad = numbers(640, 50), torch.randn(9, 640)
    matrix[:32], grad[:, 5] = 0, 1e4
    assert relative_error(Bytes(matrix)(grad), grad @ matrix) < 0.02


def test_the_errors_of_bytes_cancel_over_many_rows(avx2):
    """What is left is the rounding of the weights. A bias would be as large as a row's error."""
    matrix, grad = numbers(256, 64), torch.randn(2000, 256) + 1
    got, expected = Bytes(matrix)(grad), grad @ matrix
    assert relative_error(got.mean(0), expected.mean(0)) < 0.6 * relative_error(got, expected)


def assert_rows_are_independent(product):
    x = torch.randn(20, 33)
    x[0], x[1, 5], x[2, 32] = 0, torch.nan, torch.inf
    out = product(x)
    assert not out[0].any() and out[1:3].isnan().all() and not out[3:, 3].any()
    assert out[3:].equal(torch.cat([product(row[None]) for row in x[3:]]))


def test_a_row_of_the_frozen_product_depends_on_no_other(lanes):
    assert_rows_are_independent(Panels(numbers(40, 33).index_fill(0, torch.tensor(3), 0)))


def test_a_row_of_its_gradient_depends_on_no_other(avx2):
    assert_rows_are_independent(Bytes(numbers(33, 40).index_fill(1, torch.tensor(3), 0)))


def test_only_weights_that_were_stored_in_bf16_are_rounded():
    assert isinstance(freeze(numbers(9, 9), None, int16=True), Paneled) == panels.are_fastest()
    assert not isinstance(freeze(torch.randn(9, 9), None, int16=True), Paneled)


@pytest.mark.parametrize("setting", [{}, {"runtime.dtype": "float32"}, {"runtime.kernels": False}], ids=str)
def test_a_setting_that_asks_for_plain_numbers_gets_no_integers(setting):
    config = load_config("default", {"model": tiny.save("model", tiny.model().bfloat16()), **setting})
    policy = open_model(config.for_model, open_chat(config.for_model), sequences=1, prompt_tokens=8).policy
    assert policy.has_int16 == (not setting and policy.dtype == torch.float32 and panels.are_fastest())


def policy_of(architecture, backend, int16):
    base = tiny.model(architecture, spread=0.05).bfloat16().float()
    return tiny.policy(base=base, backend=backend, int16=int16)


@pytest.fixture
def anywhere(monkeypatch):
    monkeypatch.setattr("afcurl.policy.frozen.are_fastest", lambda: True)


def test_the_gradient_is_near_the_plain_one_and_the_same_whatever_the_threads(lanes, anywhere):
    fast, threads = policy_of("qwen3", Backend.COMPILED, True), torch.get_num_threads()
    assert isinstance(fast.network, network.CompiledNetwork) and isinstance(fast.head.frozen, Paneled)
    got = gradient(fast)
    assert relative_error(got, gradient(policy_of("qwen3", Backend.TILED, False))) < (0.03 if are_built() else 1e-3)
    try:
        torch.set_num_threads(threads + 2)
        assert gradient(fast).equal(got)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "half-sliding"])
def test_all_blocks_in_one_call_give_the_plain_models_log_probabilities(lanes, anywhere, architecture, monkeypatch):
    fast, plain = policy_of(architecture, Backend.COMPILED, True), policy_of(architecture, Backend.TILED, False)
    requests = [Request(prompt, 70 + seed, 1.0, 1.0, seed) for seed, prompt in enumerate(tiny.prompts([3, 40, 9, 9]))]
    with monkeypatch.context() as patch:
        patch.delattr(network._Block, "__call__")
        completions = [completion for _, completion in Engine(fast, 3).sample(requests)]
    expected = plain.logprobs([(completion.prompt, completion.tokens) for completion in completions], 1.0)
    drawn = [logprob for completion in completions for logprob in completion.logprobs]
    assert drawn == pytest.approx(expected.tolist(), abs=2e-3)
