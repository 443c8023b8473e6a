"""The memory plan: a peak estimated from the model's shape, and the sizes that keep it within a budget."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from afcurl.core.config.schema import ModelSettings, Runtime
from afcurl.core.distributed import processes_on_host
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Plan, Work
from afcurl.engine.engine import FINISH_TOKENS, prefill_tokens
from afcurl.policy.blocks import has_fused_blocks
from afcurl.policy.head import LOGITS_PER_CHUNK, PREPACKED_UP_TO
from afcurl.policy.memory import held_bytes, usable_bytes
from afcurl.policy.text_model import block_linears, non_text_parameters

GB = 1e9
_KERNELS = 0.2 * GB  # the libraries' code and workspace, once they have run
_SLACK = 1.3  # an allocator holds more than its tensors
_MOST_ON_CUDA, _MOST_ELSEWHERE = (256, 16_384), (32, 1024)  # slots, and tokens in a micro-batch
_ENOUGH_SLOTS = 16  # for validation


class Footprint:
    """Bytes, from a model without weights."""

    def __init__(self, outline: Any, dtype: torch.dtype, device: torch.device, rank: int, int16: bool = False) -> None:
        """`int16` says that the blocks' weights are held as 16-bit integers."""
        config, linears = outline.config.get_text_config(), block_linears(outline).values()
        self._size, self._prefill = dtype.itemsize, prefill_tokens(device)
        self._int16 = int16
        self._drawing = 20 if device.type == "cpu" else 48  # bytes for each logit, as a GPU sorts them all
        self._layers, self._vocabulary = int(config.num_hidden_layers), int(config.vocab_size)
        self._hidden, each = int(config.hidden_size), _layer_configs(config)
        self._heads = max(getattr(own, "num_attention_heads", 1) for own in each)
        self._cache: int = sum(
            2
            * (getattr(own, "num_key_value_heads", None) or self._heads)
            * (getattr(own, "head_dim", None) or self._hidden // self._heads)
            for own in each
        )
        self._in_blocks = sum(linear.weight.numel() for linear in linears)
        self._largest = 2 * max((linear.weight.numel() for linear in linears), default=0)  # siblings are joined
        unread = non_text_parameters(outline)  # and so only ever mapped
        self._other = sum(one.numel() for one in outline.parameters() if id(one) not in unread) - self._in_blocks
        head = self._vocabulary * self._hidden
        if device.type == "cpu" and (head <= PREPACKED_UP_TO or dtype == torch.float32):  # It has a packed copy.
            self._other += head
        if device.type == "cpu" and outline.dtype == dtype and not getattr(config, "tie_word_embeddings", True):
            self._other -= head // 2  # the input embeddings stay mapped, and many of their rows are never read
        edges = sum(sum(linear.weight.shape) for linear in linears)
        self._adapter = 4 * rank * edges
        # Going backward needs about the inputs and outputs of a block's linear layers. A model's own modules keep more.
        self._kept: float = edges / self._layers * (1.0 if has_fused_blocks(outline.config) else 2.0)

    def resting(self, int8: bool, trains: bool) -> float:
        # Training adds a transposed copy of the integers.
        each = 1 if int8 else 2 if self._int16 and not trains else self._size
        weights = self._in_blocks * each + self._other * self._size
        return weights + self._adapter * (6 if trains else 3) + self._largest * self._size

    def cache(self, slots: int, tokens: int) -> float:
        return slots * (tokens + FINISH_TOKENS) * self._cache * self._size

    def sampling(self, slots: int, tokens: int) -> float:
        prefill = min(slots * tokens, self._prefill + tokens) * self._kept * self._size
        return _SLACK * (self.cache(slots, tokens) + prefill + slots * self._vocabulary * self._drawing)

    def update(self, batch_tokens: int, tokens: int, checkpointing: bool) -> float:
        block = self._kept + self._heads * tokens / 2  # the attention weights
        kept = self._layers * self._hidden + 2 * block if checkpointing else (self._layers + 1) * block
        return _SLACK * (batch_tokens * kept * self._size + LOGITS_PER_CHUNK * 2 * self._size)


def _layer_configs(config: Any) -> list[Any]:
    """In Gemma 4, the layers differ in the size of their heads."""
    differing = getattr(config, "per_layer_config", None)
    return [differing[number] if differing else config for number in range(config.num_hidden_layers)]


class _Planner:
    def __init__(
        self, settings: ModelSettings, footprint: Footprint, work: Work, device: torch.device, int8: bool, budget: float
    ) -> None:
        self._footprint, self._work, self._samples = footprint, work, settings.samples_in_step
        self._resting = held_bytes(device) + _KERNELS + footprint.resting(int8, work.trains)
        self._room = budget - self._resting
        self._keeps_cache = device.type == "cuda"  # Recorded graphs hold on to their cache during the update.
        most_slots, most_tokens = _MOST_ON_CUDA if device.type == "cuda" else _MOST_ELSEWHERE
        self._most_slots = settings.runtime.slots or most_slots
        self._most_tokens = settings.runtime.micro_batch_tokens or most_tokens

    def plan(self) -> Plan:
        """Return the fastest plan that fits, or the smallest if none does."""
        checkpointing = self._needs_checkpointing()
        slots, tokens = self._slots(checkpointing), self._work.tokens
        sizes = list(_halves(self._most_tokens, min(self._most_tokens, tokens)))
        micro_batch = next(
            (size for size in sizes if self._update(slots, size, checkpointing) <= self._room), sizes[-1]
        )
        sampling = self._sampling(slots)
        peak = self._resting + max(sampling, self._update(slots, micro_batch, checkpointing))
        # Longer prompts than were planned for share what is left, in fewer slots.
        cache_tokens = int(self._used(slots) * tokens * max(1.0, self._room / sampling))
        return Plan(slots, cache_tokens, micro_batch, checkpointing, round(peak / GB, 3))

    def _needs_checkpointing(self) -> bool:
        """It slows the update by a third, and too few slots would slow sampling by far more."""
        if not self._work.trains:
            return False
        slots = self._slots(False)
        is_short = self._used(slots) < min(max(self._samples, _ENOUGH_SLOTS), self._used(self._slots(True)))
        return is_short or self._update(slots, 0, False) > self._room

    def _slots(self, checkpointing: bool) -> int:
        for slots in _halves(self._most_slots, 1):
            least_update = self._update(slots, 0, checkpointing) if self._keeps_cache else 0.0
            if max(self._sampling(slots), least_update) <= self._room:
                break
        return slots

    def _used(self, slots: int) -> int:
        return min(slots, self._work.sequences)

    def _sampling(self, slots: int) -> float:
        return self._footprint.sampling(self._used(slots), self._work.tokens)

    def _update(self, slots: int, micro_batch: int, checkpointing: bool) -> float:
        """A micro-batch holds at least one whole sequence."""
        if not self._work.trains:
            return 0.0
        tokens = self._work.tokens
        cache = self._footprint.cache(self._used(slots), tokens) if self._keeps_cache else 0.0
        batch_tokens = max(tokens, min(micro_batch, self._samples * tokens))
        return cache + self._footprint.update(batch_tokens, tokens, checkpointing)


def make_plan(settings: ModelSettings, footprint: Footprint, work: Work, device: torch.device) -> Plan:
    """Return the fastest plan that fits, or raise with what would."""
    runtime = settings.runtime
    budget = budget_of(runtime, device)

    def fitted(work: Work, int8: bool) -> Plan:
        return _Planner(settings, footprint, work, device, int8, budget).plan()

    int8 = runtime.quantize == "int8"
    if (plan := fitted(work, int8)).estimate_gb * GB <= budget:
        return plan
    remedies = [f"runtime.memory_gb={plan.estimate_gb + 0.1:.1f}, if there is that much"]
    if not int8 and fitted(work, True).estimate_gb * GB <= budget:
        remedies.insert(0, "runtime.quantize=int8")
    prompt = work.tokens - settings.sampling.max_new_tokens
    for new in _halves(settings.sampling.max_new_tokens, 16):
        if prompt > 0 and fitted(replace(work, tokens=prompt + new), int8).estimate_gb * GB <= budget:
            remedies.insert(0, f"--max-new-tokens {new}")
            break
    limit = f"runtime.memory_gb is {runtime.memory_gb:g}" if runtime.memory_gb else f"{budget / GB:.1f} GB are free"
    raise AfcurlError(
        f"{settings.model} needs about {plan.estimate_gb:.2f} GB for sequences of {work.tokens:,} tokens, and {limit}. "
        f"What would fit: {'; or '.join(remedies)}; or a smaller model."
    )


def roomy_plan(settings: ModelSettings, footprint: Footprint, work: Work, device: torch.device) -> Plan | None:
    """Return the plan if it fits without being slowed, by checkpointing or by too few slots."""
    budget = budget_of(settings.runtime, device)
    plan = _Planner(settings, footprint, work, device, False, budget).plan()
    has_slots = plan.slots >= min(_ENOUGH_SLOTS, settings.runtime.slots or _ENOUGH_SLOTS)
    return plan if plan.estimate_gb * GB <= budget and has_slots and not plan.checkpointing else None


def budget_of(runtime: Runtime, device: torch.device) -> float:
    sharers = processes_on_host()
    if device.type == "cuda":
        sharers = -(-sharers // torch.cuda.device_count())
    return runtime.memory_gb * GB or 0.9 * usable_bytes(device) / sharers


def _halves(start: int, least: int) -> Iterator[int]:
    while start > least:
        yield start
        start //= 2
    yield least
