"""What a result is a result of: weights, an adapter, problems and settings."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from afcurl.core.config import Config
from afcurl.core.config.loading import flatten
from afcurl.core.types import ADAPTER_WEIGHTS, Problem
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
    return digest_of([(p.system, p.prompt, p.answer, p.choices, p.also, p.is_text) for p in problems])


def settings_that_matter(config: Config, k: int) -> dict[str, Any]:
    """Those on which attempts depend, of a `config` that is in use. A user's function counts by its code."""
    settings = flatten(without_folders(config).model_dump(include={"seed", "sampling", "prompt", "region", "grader"}))
    settings |= {"k": k, "runtime.dtype": config.runtime.dtype, "runtime.quantize": config.runtime.quantize}
    idle = ["sampling.greedy", "prompt.max_tokens", "grader.find_labels"]
    idle += ["seed", "sampling.top_p"] * (config.sampling.temperature == 0)
    for key, name in (("grader.function", config.grader.function), ("region.function", config.region.function)):
        if (file := Path(name.rpartition(":")[0])).is_file():
            settings[f"{key}'s code"] = hashlib.sha256(file.read_bytes()).hexdigest()[:12]
    return dict(json.loads(json.dumps({key: value for key, value in settings.items() if key not in idle})))


def departures(identity: Identity | None, own: Identity) -> str:
    """In words, how a result's weights and settings differ from a run's `own`. Empty if they do not."""
    if identity is None:
        return UNKNOWN
    found = ["other base weights"] * (None not in (identity.weights, own.weights) and identity.weights != own.weights)
    for key, value in identity.settings.items():
        # A function's file may be gone by now, and some settings count only while tokens are drawn.
        is_compared = key in own.settings or key.startswith("prompt.template_args.")
        if is_compared and value != own.settings.get(key):
            shown = json.dumps(value, ensure_ascii=False)
            found.append(f"{key}={shown[:_SHOWN]}{'...' * (len(shown) > _SHOWN)}")
    found += [f"no {key}" for key in own.settings if key.startswith("prompt.") and key not in identity.settings]
    return ", ".join(found)
