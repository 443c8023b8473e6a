from functools import cache

import pytest
import torch

from afcurl.policy.kernels import library

compiled = cache(library.compiled)


@pytest.fixture(params=["this CPU's", 4, 16])
def lanes(request, monkeypatch):
    """A compiler splits a vector that is wider than the CPU's, so AVX-512's and Arm's shapes run anywhere."""
    torch.manual_seed(0)
    if isinstance(request.param, int):
        monkeypatch.setattr(library, "library", lambda: compiled((f"-DLANES={request.param}", "-O1")))


@pytest.fixture
def avx2(monkeypatch):
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("needs AVX2")
    torch.manual_seed(0)
    monkeypatch.setattr(library, "library", lambda: compiled(library.AVX2))
