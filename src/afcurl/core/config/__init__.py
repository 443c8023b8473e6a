"""Validated settings, and how recipes, files and overrides become them."""

from afcurl.core.config.loading import (
    load_config,
    override,
    override_for_use,
    parse_setting,
    with_defaults,
    with_options,
)
from afcurl.core.config.schema import Config

__all__ = ["Config", "load_config", "override", "override_for_use", "parse_setting", "with_defaults", "with_options"]
