"""From weighted samples to one optimiser step."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from math import isfinite, nan

import torch
from safetensors.torch import load, save
from torch import Tensor

from afcurl.core.types import OPTIMIZER_FILE, Batch, Sample, derive_seed
from afcurl.policy.memory import is_out_of_memory, trim_cache
from afcurl.policy.model import Backend, Policy
from afcurl.policy.sequences import shared_length
from afcurl.rollout.model import LoadedModel
from afcurl.trainer import objective

_UNAVERAGED = "weights"  # in the optimiser's file, as the adapter's holds what is shipped
_REFERENCE = "reference"
_TOTALS = 3  # the loss, the sum of log-probability gaps, and their number
# Small gradients underflow in fp16. A scale that overflows is lowered within the step, so no step is lost to it.
_FP16_LOSS_SCALES = (1024.0, 32.0, 1.0, 1 / 32)


@dataclass(frozen=True)
class Update:
    loss: float
    grad_norm: float  # before clipping
    logprob_gap: float | None  # mean absolute difference between the sampler's log-probabilities and ours

    @property
    def applied(self) -> bool:
        return isfinite(self.loss) and isfinite(self.grad_norm)

    def metrics(self) -> dict[str, float | None]:
        """JSON has no NaN."""
        loss, norm = (value if isfinite(value) else None for value in (self.loss, self.grad_norm))
        return {"loss": loss, "grad_norm": norm, "logprob_gap": self.logprob_gap}


class Updater:
    def __init__(
        self,
        policy: Policy,
        *,
        micro_batch_tokens: int,
        lr: float,
        betas: tuple[float, float],
        eps: float,
        weight_decay: float,
        clip: float,
        average: float = 0.0,
    ) -> None:
        self._policy, self._clip = policy, clip
        self.micro_batch_tokens = micro_batch_tokens
        self.updates = 0  # begun, so one that failed half way counts
        self._parameters = policy.adapter.parameters()
        self._optimizer = torch.optim.AdamW(self._parameters.values(), lr, betas, eps, weight_decay, fused=True)
        self._kept = average
        self._trained = {name: parameter.data for name, parameter in self._parameters.items()}
        self._shipped = {name: value.clone() for name, value in self._trained.items()} if average else self._trained
        self._reference: dict[str, Tensor] = {}

    def gradient(self, batch: Batch, seed: int) -> Tensor:
        """That of this process's share of a batch, flat, with the share's totals at its end. Shares add up."""
        if batch.kl and not self._reference:
            self._reference = {name: value.clone() for name, value in self._trained.items()}
        for scale in _FP16_LOSS_SCALES if self._policy.dtype == torch.float16 else (1.0,):
            if (flat := self._scaled_gradient(batch, seed, scale)).isfinite().all():
                break
        return flat

    def clip(self, gradient: Tensor) -> Update:
        loss, gaps, tokens = gradient[-_TOTALS:].tolist()
        norm = float(torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._clip))
        return Update(loss, norm, gaps / tokens if tokens and isfinite(gaps) else None)

    def apply(self, update: Update, rate: float | None = None) -> None:
        """The weights stay as they are if the loss or its gradient is not finite."""
        self.updates += 1
        if rate is not None:
            self._optimizer.param_groups[0]["lr"] = rate
        if update.applied:
            self._optimizer.step()
            if self._kept:
                self._move_average()
        self._optimizer.zero_grad()

    def as_shipped(self) -> AbstractContextManager[None]:
        """In the block the model has the moving average."""
        return self._holding(self._shipped)

    def files(self) -> dict[str, bytes]:
        tensors = {
            f"{name}/{key}": value.cpu()
            for name, parameter in self._parameters.items()
            for key, value in self._optimizer.state[parameter].items()
        }
        if self._kept:
            tensors |= {f"{name}/{_UNAVERAGED}": value.cpu() for name, value in self._trained.items()}
        tensors |= {f"{name}/{_REFERENCE}": value.cpu() for name, value in self._reference.items()}
        return self._policy.adapter.files(self._shipped) | {OPTIMIZER_FILE: save(tensors)}

    def load(self, files: Mapping[str, bytes]) -> None:
        self._policy.adapter.load(files)
        stored = load(files[OPTIMIZER_FILE])
        numbers = {name: number for number, name in enumerate(self._parameters)}
        state: dict[int, dict[str, Tensor]] = {}
        for path, value in stored.items():
            name, _, key = path.rpartition("/")
            if key == _UNAVERAGED:
                self._shipped[name].copy_(self._trained[name])
                self._trained[name].copy_(value)
            elif key == _REFERENCE:
                self._reference[name] = value.to(self._policy.device, copy=True)
            else:
                state.setdefault(numbers[name], {})[key] = value.clone()
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})

    def _move_average(self) -> None:
        """It forgets faster at first, or a short run would ship mostly its start."""
        steps = float(self._optimizer.state[next(iter(self._parameters.values()))]["step"])
        for name, value in self._shipped.items():
            value.lerp_(self._trained[name], 1 - min(self._kept, (steps - 1) / (steps + 4)))

    @contextmanager
    def _holding(self, tensors: Mapping[str, Tensor]) -> Iterator[None]:
        """Tensors change places whole, so a signal spoils neither."""
        try:
            self._put_in_model(tensors)
            yield
        finally:
            self._put_in_model(self._trained)

    def _put_in_model(self, tensors: Mapping[str, Tensor]) -> None:
        for name, parameter in self._parameters.items():
            parameter.data = tensors[name]

    def _scaled_gradient(self, batch: Batch, seed: int, scale: float) -> Tensor:
        """The parameters' `grad` are views of the result, so one all-reduce carries everything."""
        sizes = [parameter.numel() for parameter in self._parameters.values()]
        flat = torch.zeros(sum(sizes) + _TOTALS, device=self._policy.device)
        *grads, totals = flat.split([*sizes, _TOTALS])
        for parameter, grad in zip(self._parameters.values(), grads, strict=True):
            parameter.grad = grad.view_as(parameter)
        loss, gaps = 0.0, [torch.empty(0, device=self._policy.device)]
        # A sample without advantage adds exactly nothing.
        for number, micro_batch in enumerate(self._micro_batches([s for s in batch.samples if s.advantage != 0])):
            reference = self._reference_logprobs(micro_batch, batch.temperature) if batch.kl else None
            with self._policy.adapter.dropout(derive_seed(seed, number)):
                part, logprobs = self._backward(replace(batch, samples=micro_batch), reference, scale)
            loss += part
            trim_cache(self._policy.device)
            drawn = [value for s in micro_batch for value in s.logprobs + (nan,) * (len(s.tokens) - len(s.logprobs))]
            gaps.append((logprobs - self._policy.tensor(drawn)).abs())
        if scale != 1:
            flat /= scale
        gap = torch.cat(gaps)
        totals.copy_(self._policy.tensor([loss, float(gap.nansum()), float((~gap.isnan()).sum())]))
        return flat

    def _reference_logprobs(self, samples: Sequence[Sample], temperature: float) -> Tensor:
        with self._holding(self._reference), torch.no_grad():
            return self._policy.logprobs([(sample.prompt, sample.tokens) for sample in samples], temperature)

    def _backward(self, batch: Batch, reference: Tensor | None, scale: float) -> tuple[float, Tensor]:
        policy, samples = self._policy, batch.samples
        logprobs = policy.logprobs([(sample.prompt, sample.tokens) for sample in samples], batch.temperature)
        weights = policy.tensor([weight for sample in samples for weight in sample.weights])
        advantages = policy.tensor([sample.advantage for sample in samples for _ in sample.tokens])
        loss = objective.loss(logprobs, weights, advantages, batch.divisor)
        if reference is not None:
            loss = loss + batch.kl * objective.drift(logprobs, reference) / batch.divisor
        (loss * scale).backward()
        return float(loss.detach()), logprobs.detach()

    def _micro_batches(self, samples: Sequence[Sample]) -> Iterator[list[Sample]]:
        """Whole samples, up to the token budget. A prefix of them all counts once, as does a repeated prompt."""
        shared = shared_length([sample.prompt for sample in samples])
        batch: list[Sample] = []
        size = shared
        for sample in samples:
            own = len(sample.prompt) + len(sample.tokens) - shared
            is_repeat = self._policy.backend is not Backend.TILED and any(sample.prompt == one.prompt for one in batch)
            added = len(sample.tokens) if is_repeat and self._policy.why_unpacked is None else own
            if batch and size + added > self.micro_batch_tokens:
                yield batch
                batch, size, added = [], shared, own
            batch.append(sample)
            size += added
        if batch:
            yield batch


def gradient_within_memory(model: LoadedModel, updater: Updater, batch: Batch, seed: int) -> Tensor:
    """Smaller micro-batches, and then checkpointing, for as long as memory runs out."""
    while True:
        try:
            return updater.gradient(batch, seed)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        plan, lengths = model.plan, [len(sample.prompt + sample.tokens) for sample in batch.samples]
        if (tokens := min(plan.micro_batch_tokens, sum(lengths))) > max(lengths, default=0):
            model.shrink(replace(plan, micro_batch_tokens=tokens // 2), f"with micro-batches of {tokens // 2} tokens")
        else:
            model.shrink(None if plan.checkpointing else replace(plan, checkpointing=True), "with checkpointing")
        updater.micro_batch_tokens = model.plan.micro_batch_tokens
