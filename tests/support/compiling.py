"""What the tests of the compiled kernels share."""

import os
import shutil

import pytest
import tiny
import torch

from afcurl.policy.kernels import library

needs_compiler = pytest.mark.skipif(not (os.environ.get("CI") or library.library()), reason="needs a C++ compiler")


def needs(*programs):
    is_there = os.environ.get("CI") or all(map(shutil.which, programs))
    return pytest.mark.skipif(not is_there, reason=f"needs {' and '.join(programs)}")


def numbers(*shape, dtype=torch.float32):
    """Return random numbers that bf16 holds exactly."""
    return torch.randn(shape).bfloat16().to(dtype)


def gradient(policy):
    pairs = list(zip(tiny.prompts([90, 20, 5]), tiny.prompts([70, 2, 11], shared=0, seed=1), strict=True))
    with policy.adapter.dropout(1):
        total = policy.logprobs(pairs, 0.7).sum()
        return torch.cat([part.flatten() for part in torch.autograd.grad(total, policy.adapter.parameters().values())])
