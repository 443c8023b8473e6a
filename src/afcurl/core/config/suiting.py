"""How the model is asked, where a box would be out of place. Training and measuring choose alike."""

from collections.abc import Collection

from afcurl.core.config.loading import suggest
from afcurl.core.config.schema import Config


def asked_freely(config: Config, chosen: Collection[str]) -> Config:
    """The user's own reward needs no marker."""
    return suggest(config, {"prompt.system": ""}, chosen) if config.reward.is_users else config


def asked_for_json(config: Config, chosen: Collection[str]) -> Config:
    """For golds that are JSON. A prompt that spells out a box keeps it."""
    if "\\boxed" in config.prompt.system or not config.columns.reads_all:
        return config
    values = {"region.kind": "json"} | ({"prompt.system": "Reply in {marker}."} if config.prompt.system else {})
    return suggest(config, values, chosen)
