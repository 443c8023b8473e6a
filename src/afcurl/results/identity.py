"""What a result is a result of: weights, an adapter, problems and settings."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from afcurl.core.config import Config
from afcurl.core.config.loading import flatten
from afcurl.core.lent import term_name
from afcurl.core.types import ADAPTER_WEIGHTS, Problem
from afcurl.grading.rewards import code_digest
from afcurl.runs.settings import without_folders

UNKNOWN = "unknown settings"

_SHOWN = 60


@dataclass(frozen=True)
class Identity:
    """Stored as JSON under these names. All but the settings are digests."""

    weights: str | None  # unknown behind a server
    adapter: str | None
    problems: str
    settings: Mapping[str, Any]


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def adapter_digest(adapter: Mapping[str, bytes]) -> str | None:
    return hashlib.sha256(adapter[ADAPTER_WEIGHTS]).hexdigest() if adapter else None


def problems_digest(problems: Sequence[Problem]) -> str:
    return digest_of([(p.system, p.prompt, p.answer, p.choices, p.also, p.is_text, *p.extras) for p in problems])


def settings_that_matter(config: Config, k: int) -> dict[str, Any]:
    """Those on which attempts depend, of a `config` that is in use. A user's function counts by its code."""
    settings = flatten(without_folders(config).model_dump(include={"seed", "sampling", "prompt", "region", "grader"}))
    settings |= {"k": k, "runtime.dtype": config.runtime.dtype, "runtime.quantize": config.runtime.quantize}
    idle = ["sampling.greedy", "prompt.max_tokens", "grader.find_labels"]
    idle += ["seed", "sampling.top_p"] * (config.sampling.temperature == 0)
    idle += ["grader.json_schema"] * (not config.grader.json_schema)
    functions = {"grader.function": config.grader.function, "region.function": config.region.function}
    if reward := config.reward.function:
        functions |= {f"the reward {term_name(name)}": name for name in reward}
        settings["reward"] = dict(zip(map(term_name, reward), config.reward.weights or repeat(1.0), strict=False))
        settings["reward.with_gold"] = config.reward.with_gold
    settings |= {f"{key}'s code": code for key, name in functions.items() if name and (code := code_digest(name))}
    return dict(json.loads(json.dumps({key: value for key, value in settings.items() if key not in idle})))


def departures(identity: Identity | None, own: Identity) -> str:
    """In words, how a result's weights and settings differ from a run's `own`. Empty if they do not."""
    if identity is None:
        return UNKNOWN
    found = ["other base weights"] * (None not in (identity.weights, own.weights) and identity.weights != own.weights)
    for key, value in identity.settings.items():
        # A function's file may be gone by now, and some settings count only while tokens are drawn.
        is_compared = key in own.settings or key.startswith(("prompt.template_args.", "grader.json_schema", "reward"))
        if is_compared and value != own.settings.get(key):
            shown = json.dumps(value, ensure_ascii=False)
            found.append(f"{key}={shown[:_SHOWN]}{'...' * (len(shown) > _SHOWN)}")
    found += [f"no {key}" for key in own.settings if key.startswith("prompt.") and key not in identity.settings]
    return ", ".join(found)
