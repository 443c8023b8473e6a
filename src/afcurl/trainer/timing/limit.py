"""The time that a step's matrix products alone would take on this machine."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

import torch

from afcurl.core.types import Sample
from afcurl.policy.frozen import freeze
from afcurl.policy.hardware import wait_for
from afcurl.policy.lora import LoraLinear
from afcurl.policy.model import Policy
from afcurl.policy.sequences import shared_length

_SECONDS = 0.5


class Machine(NamedTuple):
    flops: float  # a second, in a large product
    bandwidth: float  # bytes of weights a second, in products with one row


@torch.inference_mode()
def measure_machine(policy: Policy) -> Machine:
    device, dtype = policy.device, policy.model.dtype
    side = 1024 if device.type == "cpu" else 4096
    square = torch.randn(side, side, device=device).bfloat16().to(dtype)  # as a model's weights are stored
    product = freeze(square, None, int16=policy.has_int16)
    # The model's own matrices, which are too many for a cache and need no more memory.
    matrices = {layer.projection.frozen: square.new_ones(1, layer.in_features) for layer in _layers(policy)}
    return Machine(
        2 * side**3 / _fastest(lambda: product(square), device),
        _block_bytes(policy) / _fastest(lambda: [frozen(x) for frozen, x in matrices.items()], device),
    )


def least_seconds(machine: Machine, policy: Policy, samples: Sequence[Sample]) -> float:
    """Each decode step is bound by reading the weights or by arithmetic. Prefill and update are by arithmetic."""
    blocks = sum(layer.in_features * layer.out_features for layer in _layers(policy))
    head = policy.model.get_output_embeddings().weight
    reading = (_block_bytes(policy) + (policy.head.frozen or head).nbytes) / machine.bandwidth
    lengths = [len(sample.tokens) for sample in samples]
    rows = [sum(length > done for length in lengths) for done in range(1, max(lengths))]
    decode = sum(max(reading, 2 * (blocks + head.numel()) * count / machine.flops) for count in rows)
    prompts = [sample.prompt for sample in samples]
    prefill = sum(map(len, prompts)) - (len(prompts) - 1) * shared_length(prompts)
    # The base is frozen, so going backward costs one product and not two.
    update = 2 * (blocks * (prefill + sum(lengths)) + head.numel() * sum(lengths))
    return float(decode + 2 * (blocks * prefill + update) / machine.flops)


def _layers(policy: Policy) -> list[LoraLinear]:
    return policy.adapter.every_layer


def _block_bytes(policy: Policy) -> int:
    return sum(frozen.nbytes for frozen in {layer.projection.frozen for layer in _layers(policy)})


def _fastest(work: Callable[[], object], device: torch.device) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < _SECONDS:
        started = perf_counter()
        work()
        wait_for(device)
        times.append(perf_counter() - started)
    return min(times)
