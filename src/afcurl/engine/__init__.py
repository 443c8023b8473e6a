"""Sampling: our own decode loop where the model allows it, and generate() where it does not."""

import logging

from afcurl.engine.fallback import GenerateSampler
from afcurl.engine.graphs import Graphs
from afcurl.engine.sampler import Engine
from afcurl.policy.model import Policy

log = logging.getLogger(__name__)


def make_sampler(policy: Policy, slots: int, cache_tokens: int | None = None) -> Engine | GenerateSampler:
    reason = policy.why_unpacked
    if reason is None:
        if policy.device.type == "cuda":
            if (engine := Engine(policy, slots, cache_tokens, Graphs())).agrees_with_model():
                return engine
            log.warning("CUDA graphs change this model's logits, so they are not used.")
        if (engine := Engine(policy, slots, cache_tokens)).agrees_with_model():
            return engine
        reason = "its logits differ from those of the model's own forward pass"
    log.warning("The fast sampler cannot run this model (%s). Using generate(), which is slower.", reason)
    return GenerateSampler(policy, slots)
