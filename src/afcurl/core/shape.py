"""How a run's model differs from its base before any training. The run's adapter carries this."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from afcurl.core.types import ADAPTER_CONFIG

SHAPE_KEY = "afcurl_shape"  # in the adapter's configuration
SHAPE_FILE = "afcurl_shape.json"  # in an export, as PEFT warns of a key that it does not know


@dataclass(frozen=True)
class Shape:
    layers: int = 0  # So many are kept. 0 keeps all.
    tokens: tuple[int, ...] = ()  # The base's ids that are kept, in rising order. Empty keeps all.
    labels: Mapping[str, str] = field(default_factory=dict)  # each label, by the text of its added token
    template: str = ""  # a chat template in place of the base's
    last_layers: int = 0  # So many of the kept layers are the base's last ones. The others are its first.

    def __bool__(self) -> bool:
        return self != Shape()

    @property
    def is_cut(self) -> bool:
        return bool(self.layers or self.tokens)


def shape_of(adapter: Mapping[str, bytes]) -> Shape:
    """Without an adapter, the model is the whole base."""
    fields = json.loads(adapter[ADAPTER_CONFIG]).get(SHAPE_KEY, {}) if adapter else {}
    return Shape(**fields | {"tokens": tuple(fields.get("tokens", ()))})
