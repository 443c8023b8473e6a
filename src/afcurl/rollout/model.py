"""A model in this process's memory. It knows tokens, and nothing of problems."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion, Plan, Request, Work
from afcurl.engine.decoders import make_decoder
from afcurl.policy.memory import is_out_of_memory, release_freed
from afcurl.policy.model import Policy

log = logging.getLogger(__name__)


class LoadedModel:
    def __init__(self, policy: Policy, plan: Plan, work: Work) -> None:
        self.policy, self.chat, self.plan = policy, policy.chat, plan
        policy.network.checkpointing = plan.checkpointing
        # A GPU's cache is made once, with every slot.
        slots = min(plan.slots, work.sequences) if policy.device.type == "cuda" else plan.slots
        self.decoder = make_decoder(policy, slots, plan.cache_tokens, work.tokens)

    def complete(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        """The decoder's, going on in fewer slots when memory runs out."""
        left = dict(enumerate(requests))
        while left:
            indices = list(left)
            try:
                for place, completion in self.decoder.sample(list(left.values())):
                    del left[indices[place]]
                    yield indices[place], completion
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            if left:
                slots = min(self.plan.slots, len(indices)) // 2
                self.shrink(replace(self.plan, slots=slots) if slots else None, f"sampling {slots} at once")

    def shrink(self, plan: Plan | None, how: str) -> None:
        """After memory ran out. None means that nothing smaller is left to try."""
        if plan is None:
            raise AfcurlError(
                "Memory ran out on a single sequence. Close other programs and run the same command again, "
                "or start anew with runtime.quantize=int8, a lower --max-new-tokens or a smaller model."
            )
        log.warning("Memory ran out. Trying again, %s.", how)
        self.plan, self.policy.network.checkpointing = plan, plan.checkpointing
        self.decoder.slots = min(self.decoder.slots, plan.slots)
        release_freed(self.policy.device)

    def room(self, used: int, wanted: int) -> int:
        """How many of `wanted` more tokens fit the model's context."""
        return wanted if self.policy.context is None else min(wanted, self.policy.context - used)

    def with_tail(self, completion: Completion, tokens: int) -> Completion:
        """A region that is counted in tokens is found in text. 0 is for any other region."""
        if not tokens:
            return completion
        before = self.chat.without_stop(completion.tokens)[:-tokens]
        return replace(completion, tail_start=self.chat.characters_in(before, completion.text))
