"""The CUDA path on the meta device, which has shapes and strides but no numbers."""

import pytest
import tiny
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from afcurl.core.types import Request, Sample
from afcurl.engine.engine import Engine
from afcurl.engine.graphs import Graphs
from afcurl.policy import hardware
from afcurl.policy.adapter import Adapter
from afcurl.policy.chat import Chat
from afcurl.policy.model import Backend, Policy
from afcurl.trainer.update import Updater

aten = torch.ops.aten
META = torch.device("meta")
MOVES = (aten._to_copy.default, aten.copy_.default)
A_TOKEN = 7


class Card(TorchDispatchMode):
    """It refuses what CUDA would, and gives the host a number whenever that asks."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        if not any(tensor.is_meta for tensor in tensors):
            return function(*arguments, **options)
        with self:  # In inference mode an operation arrives whole, and its parts must come here too.
            if (result := function.decompose(*arguments, **options)) is not NotImplemented:
                return result
        if function is aten._local_scalar_dense.default:
            return 1
        if function is aten._to_copy.default and options.get("device") == torch.device("cpu"):
            return torch.full(arguments[0].shape, A_TOKEN, dtype=arguments[0].dtype)
        assert function in MOVES or all(tensor.is_meta or tensor.dim() == 0 for tensor in tensors), function
        if function is aten._int_mm.default:
            x, matrix = arguments
            assert len(x) > 16 and not any(size % 8 for size in (*x.shape, *matrix.shape))
            assert x.stride(1) == matrix.stride(0) == 1
        self.calls.append((function.overloadpacket, tensors))
        return function(*arguments, **options)

    def tensors_of(self, *functions):
        return [tensor for function, tensors in self.calls if function in functions for tensor in tensors]


class Attentions(TorchFunctionMode):
    """It checks each fused attention for what the memory-efficient kernel needs, and keeps its shapes."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is torch.nn.functional.scaled_dot_product_attention:
            query, key, value, mask = arguments
            assert not torch.backends.cuda.cudnn_sdp_enabled()
            assert query.shape[:2] == key.shape[:2] == value.shape[:2]
            assert query.dtype == key.dtype == value.dtype == mask.dtype
            assert all(x.stride(-1) == 1 for x in arguments) and all(0 not in x.stride() for x in (key, value))
            self.shapes.append((query.shape, key.shape))
        return function(*arguments, **(options or {}))


@pytest.fixture
def on_card(monkeypatch):
    monkeypatch.setattr(Policy, "agrees_with_model", lambda *_: True)
    monkeypatch.setattr(hardware, "can_multiply_int8", lambda device: True)
    monkeypatch.setattr(torch.Tensor, "tolist", lambda self, plain=torch.Tensor.tolist: plain(self.cpu()))

    def make(architecture="qwen3", dtype=torch.bfloat16, int8=False):
        model = tiny.model(architecture).to(META)
        adapter = Adapter(model, 8, 8, 0.1, seed=0, device=META, dtype=dtype, int8=int8)
        with Card():
            policy = Policy(model, Chat(tiny.tokenizer(), "", {}), adapter)
        assert policy.backend is Backend.BATCHED and policy.why_unpacked is None
        return policy

    return make


def sample(policy, requests, longest=0):
    graphs = Graphs(lambda step, inputs: lambda: step(inputs))
    return [completion for _, completion in Engine(policy, 4, graphs=graphs, longest=longest).sample(requests)]


def update(policy, completions):
    updater = Updater(policy, micro_batch_tokens=4096, lr=1, betas=(0.9, 0.9), eps=1, weight_decay=0, clip=1)
    samples = [Sample(one.prompt, one.tokens, (1.0,) * len(one.tokens), 1.0) for one in completions]
    return updater.gradient(tiny.as_batch(samples), 0)


@pytest.mark.parametrize(
    ("architecture", "dtype", "int8"),
    [
        ("qwen3", torch.bfloat16, False),
        ("one-key-head", torch.bfloat16, True),
        ("half-sliding", torch.float16, True),
        ("gpt2", torch.float16, False),
    ],
)
def test_a_whole_step_keeps_to_its_device_and_to_what_the_kernels_take(on_card, architecture, dtype, int8):
    policy = on_card(architecture, dtype, int8)
    requests = [Request(prompt, 1 + n, 0.7, 0.9) for n, prompt in enumerate(tiny.prompts([33, 36, 5, 65, 9]))]
    with Card(), Attentions() as attentions:
        completions = sample(policy, requests)
        for policy.network.checkpointing in (False, True):
            assert update(policy, completions).is_meta
    assert sorted(len(completion.tokens) for completion in completions) == [1, 2, 3, 4, 5] and attentions.shapes


def test_the_head_is_multiplied_at_an_aligned_width(on_card):
    policy = on_card()
    assert policy.chat.vocabulary_size % 8
    with Card() as card:
        update(policy, sample(policy, [Request((7, 8), 2)]))
    sizes = {size for tensor in card.tensors_of(aten.mm) for size in tensor.shape if size > 300}
    assert sizes == {policy.chat.vocabulary_size + -policy.chat.vocabulary_size % 8}


@pytest.mark.parametrize(("temperature", "top_p", "sorts"), [(0.0, 0.9, False), (1.0, 1.0, False), (0.7, 0.9, True)])
def test_only_a_nucleus_sorts_the_vocabulary(on_card, temperature, top_p, sorts):
    policy = on_card()
    with Card() as card:
        sample(policy, [Request((7, 8), 2, temperature, top_p)])
    assert bool(card.tensors_of(aten.sort)) == sorts


def test_a_short_row_reads_only_the_start_of_a_long_slot(on_card):
    policy = on_card()
    with Card(), Attentions() as attentions:
        sample(policy, [Request(tiny.prompts([254])[0], 5)], longest=4000)
    assert {key[2] for _, key in attentions.shapes} == {254, 256, 512}


def test_no_row_is_padded_to_the_length_of_a_shared_prefix(on_card):
    policy, prompts = on_card(), tiny.prompts([205] * 8, shared=200)
    with Card(), Attentions() as attentions:
        policy.states([(prompt, (7, 8)) for prompt in prompts])
    assert {(query[0], query[2]) for query, _ in attentions.shapes} == {(1, 206), (7, 6)}


def test_decoding_converts_no_int8_matrix(on_card):
    policy = on_card(int8=True)
    with Card() as card:
        sample(policy, [Request((7, 8), 3)])
    assert card.tensors_of(aten._int_mm)
    assert not [tensor for tensor in card.tensors_of(aten._to_copy) if tensor.dtype == torch.int8]
