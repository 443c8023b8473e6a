"""What a result is a result of: weights, an adapter, problems and settings."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import repeat
from pathlib import Path
from typing import Any

from afcurl.core.config import Config
from afcurl.core.config.loading import flatten
from afcurl.core.config.values import term_name
from afcurl.core.types import ADAPTER_WEIGHTS, Problem, digest_of
from afcurl.grading.rewards import RewardFunction, code_digest
from afcurl.runs.settings import without_folders

UNKNOWN = "unknown settings"

_SHOWN = 60
_NEWER = {"prompt.tools": True}  # Results of earlier releases lack these, and had these values.


@dataclass(frozen=True)
class Identity:
    """Stored as JSON under these names. All but the settings are digests."""

    weights: str | None  # unknown behind a server
    adapter: str | None
    problems: str
    settings: Mapping[str, Any]


@cache
def grading_digest() -> str:
    """Digest the code that grades, so that no grade is reused once that is mended."""
    sources = (path for name in ("afcurl.grading", "afcurl.tasks") for path in Path(str(files(name))).rglob("*.py"))
    return digest_of([path.read_text(encoding="utf-8") for path in sorted(sources)])


def adapter_digest(adapter: Mapping[str, bytes]) -> str | None:
    return hashlib.sha256(adapter[ADAPTER_WEIGHTS]).hexdigest() if adapter else None


def problems_digest(problems: Sequence[Problem]) -> str:
    return digest_of([(p.system, p.prompt, p.answer, p.choices, p.also, p.tools, p.row) for p in problems])


def settings_that_matter(config: Config, k: int, given: Mapping[str, RewardFunction]) -> dict[str, Any]:
    """Pick the settings on which attempts depend. A user's function counts by its code."""
    settings = flatten(without_folders(config).model_dump(include={"seed", "sampling", "prompt", "region", "grader"}))
    settings |= {"k": k, "runtime.dtype": config.runtime.dtype, "runtime.quantize": config.runtime.quantize}
    idle = ["sampling.greedy", "prompt.max_tokens"]
    idle += [key for key in ("grader.json_schema", "prompt.template") if not settings[key]]
    idle += [key for key, unset in _NEWER.items() if settings[key] == unset]
    if config.sampling.temperature == 0:
        idle += ["seed", "sampling.top_p"]
    functions = {"grader.function": config.grader.function, "region.function": config.region.function}
    if reward := config.reward.function:
        functions |= {f"the reward {term_name(name)}": name for name in reward}
        settings["reward"] = dict(zip(map(term_name, reward), config.reward.weights or repeat(1.0), strict=False))
        settings["reward.with_gold"] = config.reward.with_gold
    for key, name in functions.items():
        if name and (code := code_digest(given.get(name, name))):
            settings[f"{key}'s code"] = code
    return dict(json.loads(json.dumps({key: value for key, value in settings.items() if key not in idle})))


def departures(identity: Identity | None, own: Identity) -> str:
    """In words, how a result's weights and settings differ from a run's `own`. Empty if they do not."""
    if identity is None:
        return UNKNOWN
    found = []
    if identity.weights and own.weights and identity.weights != own.weights:
        found.append("other base weights")
    for key, value in identity.settings.items():
        # A function's file may be gone by now, and some settings count only while tokens are drawn.
        is_compared = key in own.settings or key.startswith(("prompt.template", "grader.json_schema", "reward"))
        if is_compared and value != own.settings.get(key):
            shown = json.dumps(value, ensure_ascii=False)
            found.append(f"{key}={shown[:_SHOWN]}..." if len(shown) > _SHOWN else f"{key}={shown}")
    found += [f"no {key}" for key in own.settings if key.startswith("prompt.") and key not in identity.settings]
    return ", ".join(found)
