"""Sampling: our own decode loop where the model allows it, and generate() where it does not."""

import logging

from afcurl.engine.fallback import GenerateSampler
from afcurl.engine.sampler import Engine
from afcurl.policy.model import Policy
from afcurl.types import Sampler

log = logging.getLogger(__name__)


def make_sampler(policy: Policy, slots: int) -> Sampler:
    reason = policy.why_unpacked
    if reason is None:
        engine = Engine(policy, slots)
        if engine.agrees_with_model():
            return engine
        reason = "its logits differ from those of the model's own forward pass"
    log.warning("The fast sampler cannot run this model (%s). Using generate(), which is slower.", reason)
    return GenerateSampler(policy, slots)
