"""What a GPU needs, counted on the CPU: few recordings, few waits, and no loop over rows."""

from collections import Counter

import pytest
import tiny
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from afcurl.core.types import Request
from afcurl.engine.engine import Engine
from afcurl.engine.graphs import Graphs
from afcurl.policy.model import Backend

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
