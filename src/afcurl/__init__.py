"""Teach a small language model to finish its answer and get it right.

The names in ``__all__`` are the public interface. The modules behind them are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from afcurl.errors import AfcurlError
from afcurl.types import Problem

if TYPE_CHECKING:
    from afcurl.ablation import ablate
    from afcurl.asking import ask
    from afcurl.benchmarking import bench
    from afcurl.evaluation import evaluate
    from afcurl.exporting import export
    from afcurl.inspection import data, grade
    from afcurl.reporting import report
    from afcurl.training import train

__all__ = ["AfcurlError", "Problem", "ablate", "ask", "bench", "data", "evaluate", "export", "grade", "report", "train"]

# Loaded on first use, so that importing the package does not import torch.
_HOMES = {
    "ablate": "ablation",
    "ask": "asking",
    "bench": "benchmarking",
    "data": "inspection",
    "evaluate": "evaluation",
    "export": "exporting",
    "grade": "inspection",
    "report": "reporting",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'afcurl' has no attribute {name!r}")
    return getattr(import_module(f"afcurl.{_HOMES[name]}"), name)
