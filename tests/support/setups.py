"""The parts of a run that exist before its first step."""

from unittest.mock import patch

from afcurl.core.config import load_config
from afcurl.runs.recipes import read_recipe
from afcurl.tasks.task import judge_for
from afcurl.trainer import token_limits
from afcurl.trainer.setup import new_setup


def judge_of(config=None):
    return judge_for(None, (config or load_config()).for_judge)


def setup_of(recipe="default", settings=None):
    """Without a model, no tokens are counted."""
    told = read_recipe(recipe, settings or {})
    if "model" in told.typed:
        return new_setup(told, {})
    with patch.object(token_limits, "with_token_limits", lambda config, *_: config):
        return new_setup(told, {})
