"""The texts to which a four-bit file is fitted: some training questions, each with the run's own reply."""

from collections.abc import Mapping
from statistics import fmean

from afcurl.core.config import Config
from afcurl.core.shape import shape_of
from afcurl.core.types import Request, Tokens, derive_seed
from afcurl.rollout.opening import open_chat, open_model
from afcurl.runs.folder import RunFolder

_TOKENS, _MOST_WITH_PADDING, _LONGEST = 8000, 24_000, 2000
_FEWEST_ROWS, _MOST_ROWS = 16, 400


def calibration_texts(run: RunFolder, config: Config, adapter: Mapping[str, bytes]) -> list[Tokens]:
    """The replies are greedy and under no grammar, as a server's are."""
    rows = sorted(run.rows("training"), key=lambda problem: derive_seed(problem.asked))[:_MOST_ROWS]
    if not rows:  # A run of an earlier format kept none.
        return []
    chat = open_chat(config.for_model, shape_of(adapter))
    prompts = [chat.prompt(row.prompt, row.system, row.tools)[:_LONGEST] for row in rows]
    reply_tokens = min(config.sampling.max_new_tokens, _LONGEST)
    usual_length = fmean(map(len, prompts)) + reply_tokens / 2
    prompts = prompts[: max(_FEWEST_ROWS, int(_TOKENS / usual_length))]
    longest = max(map(len, prompts))
    model = open_model(config.for_model, chat, sequences=len(prompts), prompt_tokens=longest, adapter=adapter)
    caps = [model.room(len(prompt), reply_tokens) for prompt in prompts]
    replies = dict(model.complete([Request(prompt, cap) for prompt, cap in zip(prompts, caps, strict=True)]))
    texts = [prompt + replies[index].tokens for index, prompt in enumerate(prompts)]
    return texts[: _MOST_WITH_PADDING // max(map(len, texts))]
