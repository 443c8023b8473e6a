"""What a GPU needs, counted on the CPU: few recordings, few waits, and no loop over rows."""

from collections import Counter
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import tiny
import torch
from compiling import gradient
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from afcurl.core.types import Plan, Request, Work
from afcurl.engine.choice import draw, draw_without_sorting
from afcurl.engine.engine import Engine
from afcurl.engine.graphs import Graphs, capture_on_cuda
from afcurl.policy.frozen import Int8
from afcurl.policy.model import Backend
from afcurl.rollout.model import LoadedModel

REQUESTS = [Request(p, 5 + 9 * seed, 0.8, 0.9, seed) for seed, p in enumerate(tiny.prompts([3, 17, 1, 9, 30, 9, 4]))]


def tokens(engine, requests=REQUESTS):
    return {index: completion.tokens for index, completion in engine.sample(requests)}


class Traces(Graphs):
    """Like a CUDA graph, a trace keeps the operations and their tensors, and drops the Python that chose them."""

    def __init__(self):
        super().__init__(self.traced)
        self.sizes = []

    def traced(self, step, inputs):
        self.sizes.append(inputs.shape[1])
        graph = make_fx(lambda x: step(x))(inputs)
        return lambda: graph(inputs)


class Waits(TorchFunctionMode):
    """Calls that bring a value to the host, or whose shape depends on one."""

    count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = getattr(function, "__name__", "")
        is_masked = name.endswith("etitem__") and getattr(arguments[1], "dtype", None) == torch.bool
        self.count += is_masked or name.strip("_") in (
            "tolist",
            "item",
            "bool",
            "int",
            "float",
            "index",
            "nonzero",
            "cpu",
        )
        self.count -= name in ("bool", "int", "float")  # casts
        return function(*arguments, **(options or {}))


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.counts[function] += 1
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize("architecture", ["qwen3", "half-sliding", "gpt2"])
def test_graphs_are_recorded_once_and_follow_the_adapter(architecture):
    policy, graphs = tiny.policy(architecture, backend=Backend.BATCHED), Traces()
    engine = Engine(policy, 5, graphs=graphs, longest=80)
    assert (before := tokens(engine)) == tokens(Engine(policy, 5))
    for parameter in policy.adapter.parameters().values():
        parameter.data = parameter.data * 1.5  # moved in memory, as the moving average is
    assert tokens(engine) == tokens(Engine(policy, 5)) != before
    assert tokens(engine, REQUESTS[2:4]) == tokens(Engine(policy, 5), REQUESTS[2:4])
    assert graphs.sizes == [5, 4, 2, 1]


def test_a_longer_sequence_than_was_planned_or_fewer_slots_get_a_new_cache():
    policy, graphs, long = tiny.policy(backend=Backend.BATCHED), Traces(), [Request(tiny.prompts([200])[0], 3)]
    engine = Engine(policy, 2, graphs=graphs)
    for requests, engine.slots in ((REQUESTS[:1], 2), (long, 2), (REQUESTS[:1], 2), (REQUESTS[:2], 1)):
        assert tokens(engine, requests) == tokens(Engine(policy, 1), requests)
    assert graphs.sizes == [1, 1, 1]


def test_a_step_that_cannot_be_recorded_runs_eagerly_with_one_notice(caplog):
    def refuse(step, inputs):
        raise RuntimeError("operation not permitted when stream is capturing")

    policy = tiny.policy(backend=Backend.BATCHED)
    assert tokens(Engine(policy, 4, graphs=Graphs(refuse))) == tokens(Engine(policy, 4))
    assert caplog.text.count("It runs eagerly") == 1


def test_a_graph_is_recorded_again_when_its_rows_outgrow_what_it_reads():
    policy, graphs, requests = tiny.policy(backend=Backend.BATCHED), Traces(), [Request(tiny.prompts([250])[0], 12)]
    assert tokens(Engine(policy, 1, graphs=graphs, longest=900), requests) == tokens(Engine(tiny.policy(), 1), requests)
    assert graphs.sizes == [1, 1]


def test_running_out_of_memory_while_recording_does_not_end_the_recording(caplog):
    class Scarce(Traces):
        def traced(self, step, inputs):
            if inputs.shape[1] > 3:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return super().traced(step, inputs)

    policy, graphs = tiny.policy(backend=Backend.BATCHED), Scarce()
    model = LoadedModel(policy, Plan(6, 10_000, 100, False, 1.0), Work(6, 100, False))
    model.decoder = Engine(policy, 6, graphs=graphs, longest=100)
    assert {index: one.tokens for index, one in model.complete(REQUESTS)} == tokens(Engine(policy, 6))
    assert graphs.sizes == [3, 2, 1] and "eagerly" not in caplog.text


def test_a_recording_that_fails_gives_the_stream_back(monkeypatch):
    """As in PyTorch, a graph leaves its stream only after the capture has ended well."""
    streams = [usual := Mock()]

    @contextmanager
    def on_stream(stream):
        before, streams[0] = streams[0], stream
        try:
            yield
        finally:
            streams[0] = before

    @contextmanager
    def failing_graph(graph, stream):
        streams[0] = stream
        yield
        raise RuntimeError("operation failed due to a previous error during capture")

    played = {"stream": on_stream, "graph": failing_graph, "current_stream": lambda: streams[0], "CUDAGraph": Mock}
    for name, stand_in in (played | {"device": nullcontext, "Stream": lambda device: Mock()}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    with pytest.raises(RuntimeError, match="during capture"):
        capture_on_cuda(lambda inputs: inputs, torch.zeros(2, 1))
    assert streams == [usual]


def test_an_aligned_head_gives_the_same_log_probabilities_and_gradient():
    for spare_rows in (0, 9):
        policies = [
            tiny.policy(base=tiny.model(spare_rows=spare_rows), backend=own) for own in (Backend.BATCHED, Backend.TILED)
        ]
        assert [len(policy.head.frozen.dense()) % 8 == 0 for policy in policies] == [True, False]
        torch.testing.assert_close(*map(gradient, policies), rtol=1e-3, atol=1e-3)


def test_drawing_without_a_sort_gives_the_same_tokens():
    torch.manual_seed(0)
    probs, top_p, uniform = torch.randn(200, 50).softmax(1), torch.randint(2, (200, 1)).float(), torch.rand(200, 1)
    assert draw_without_sorting(probs, top_p, uniform).equal(draw(probs, top_p, uniform))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_an_int8_product_in_two_bytes_equals_that_with_the_converted_matrix(dtype):
    torch.manual_seed(0)
    frozen, x = Int8(torch.randn(24, 64).to(dtype), torch.randn(24).to(dtype)), torch.randn(5, 64).to(dtype)
    x[0], x[1, 3] = 0, 100
    expected = x.float() @ frozen.dense().float().T + frozen.bias
    errors = (frozen.in_two_bytes(x) - expected).norm(dim=1) / expected.norm(dim=1)
    assert errors.max() < (2e-4 if dtype == torch.float32 else 0.01)


@pytest.mark.parametrize(("backend", "waits_once"), [(Backend.BATCHED, True), (Backend.TILED, False)])
def test_the_host_waits_once_for_each_token(backend, waits_once):
    policy = tiny.policy(backend=backend)
    requests = [Request((7, 8), 6, 0.7, 0.9), Request((9,), 6, 1.0), Request((7, 9), 3, options=lambda _: (20, 21))]
    with Waits() as waits:
        longest = max(map(len, tokens(Engine(policy, 3), requests).values()))
    assert (waits.count == longest) == waits_once


@pytest.mark.parametrize(("backend", "is_batched"), [(Backend.BATCHED, True), (Backend.TILED, False)])
def test_prefill_and_update_take_as_many_operations_for_any_number_of_rows(backend, is_batched):
    policy = tiny.policy(backend=backend)

    def operations(rows):
        prompts = tiny.prompts([40] * rows)
        with Operations() as prefill:
            tokens(Engine(policy, rows), [Request(prompt, 1) for prompt in prompts])
        with Operations() as update:
            torch.autograd.grad(
                policy.states([(p, (7, 8)) for p in prompts]).sum(), policy.adapter.parameters().values()
            )
        return prefill.counts, update.counts

    assert [few == many for few, many in zip(operations(3), operations(11), strict=True)] == [is_batched] * 2
