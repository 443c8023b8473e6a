"""An adapter as PEFT loads it, with what is needed to ask and decode as the run did."""

import json
from collections.abc import Mapping
from pathlib import Path

from afcurl.core.config import Config
from afcurl.core.files import write_whole
from afcurl.core.shape import SHAPE_FILE, SHAPE_KEY, shape_of
from afcurl.core.types import ADAPTER_CONFIG, ADAPTER_WEIGHTS, CHAT_TEMPLATE
from afcurl.exports.companions import generation_config, write_tokenizer
from afcurl.rollout.opening import open_chat


def write_adapter(folder: Path, config: Config, adapter: Mapping[str, bytes]) -> None:
    chat, settings = open_chat(config.for_model, shape_of(adapter)), json.loads(adapter[ADAPTER_CONFIG])
    if shape := settings.pop(SHAPE_KEY, None):
        # PEFT widens the base's embedding to fit a tokenizer that lies beside the adapter.
        write_tokenizer(folder, config.model, chat, chat.tokenizer.chat_template)
        write_whole(folder / SHAPE_FILE, json.dumps(shape) + "\n")
    elif config.prompt.template:
        write_whole(folder / CHAT_TEMPLATE, config.prompt.template)
    write_whole(folder / ADAPTER_CONFIG, json.dumps(settings, indent=2) + "\n")
    write_whole(folder / ADAPTER_WEIGHTS, adapter[ADAPTER_WEIGHTS])
    generation_config(chat, config.sampling).save_pretrained(folder)
