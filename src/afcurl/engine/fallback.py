"""Sampling through transformers' generate(), for models that the engine cannot run."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from afcurl.core.types import Completion, Request
from afcurl.engine.choice import extend
from afcurl.engine.scheduler import Row
from afcurl.policy.model import Policy


class GenerateDecoder:
    """generate() runs the model, but the tokens are chosen by us, from the same random streams as in the engine."""

    def __init__(self, policy: Policy, slots: int) -> None:
        self._policy, self.slots = policy, slots

    def sample(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        batch: list[Row] = []
        for index, request in enumerate(requests):
            row = Row(index, request, self._policy.chat)
            if len(batch) == self.slots or (batch and not self._fits_context([*batch, row])):
                yield from self._generate(batch)
                batch = []
            batch.append(row)
        if batch:
            yield from self._generate(batch)

    def keeping(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _fits_context(self, rows: Sequence[Row]) -> bool:
        """In a padded batch the longest prompt runs for as long as the longest completion."""
        reach = max(row.length for row in rows) + max(row.request.max_new_tokens for row in rows)
        return reach <= (self._policy.context or reach)

    @torch.inference_mode()
    def _generate(self, rows: Sequence[Row]) -> list[tuple[int, Completion]]:
        policy, end = self._policy, self._policy.chat.end_id

        def choose(_: Tensor, scores: Tensor) -> Tensor:
            live = [number for number, row in enumerate(rows) if not row.done]
            extend(
                [rows[number] for number in live], scores[live, : policy.chat.vocabulary_size].float(), policy.backend
            )
            tokens = policy.tensor([end if row.done else row.tokens[-1] for row in rows])
            return torch.zeros_like(scores).scatter_(1, tokens[:, None], 1.0)

        longest = max(row.length for row in rows)
        padding = [longest - row.length for row in rows]
        ids = [(end,) * pad + row.request.prompt for pad, row in zip(padding, rows, strict=True)]
        policy.model.generate(
            input_ids=torch.tensor(ids, device=policy.device),
            attention_mask=(torch.arange(longest, device=policy.device) >= policy.tensor(padding)[:, None]).long(),
            max_new_tokens=max(row.request.max_new_tokens for row in rows),
            do_sample=False,
            eos_token_id=end,
            pad_token_id=end,
            logits_processor=[choose],
        )
        return [(row.index, row.completion()) for row in rows]
