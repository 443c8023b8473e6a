"""Which decoder runs a model: our own decode loop where the model allows it, and generate() where it does not."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from afcurl.core.types import Completion, Request
from afcurl.engine.engine import Engine
from afcurl.engine.fallback import GenerateDecoder
from afcurl.engine.graphs import Graphs
from afcurl.policy.model import Policy

log = logging.getLogger(__name__)


class Decoder(Protocol):
    slots: int  # the most requests that it runs at once

    def sample(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        """Each completion as it ends, with the index of its request."""

    def keeping(self) -> AbstractContextManager[None]:
        """The adapter does not change in this block, so a request may go on from an earlier one's cache."""


def make_decoder(policy: Policy, slots: int, cache_tokens: int | None = None, longest: int = 0) -> Decoder:
    """`longest` is the most tokens that a sequence is expected to reach."""
    reason = policy.why_unpacked
    if reason is None:
        if policy.device.type == "cuda":
            if (engine := Engine(policy, slots, cache_tokens, Graphs(), longest)).agrees_with_model():
                return engine
            log.warning("CUDA graphs change this model's logits, so they are not used.")
        if (engine := Engine(policy, slots, cache_tokens)).agrees_with_model():
            return engine
        reason = "its logits differ from those of the model's own forward pass"
    log.warning("The fast sampler cannot run this model (%s). Using generate(), which is slower.", reason)
    return GenerateDecoder(policy, slots)
