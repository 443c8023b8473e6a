"""Validated settings, and how recipes, files and overrides become them."""

from afcurl.config.loading import load_config, override, parse_setting
from afcurl.config.schema import Config

__all__ = ["Config", "load_config", "override", "parse_setting"]
