"""Checks that a model can be taught to reply in its chat template."""

import math
import re
from os.path import commonprefix

import torch
from jinja2 import TemplateError
from torch import Tensor

from afcurl.core.errors import AfcurlError
from afcurl.policy.chat import Chat
from afcurl.policy.model import Policy

_QUESTION, _REPLY = "What is the capital of France?", "The capital of France is Paris."
_SAME_ROW = (
    0.05  # As a share of the row's norm. SmolLM2-135M's <|im_end|> has 0.014, and 0.136 after instruction tuning.
)
_LIKELY_END = 0.05
_ROWS_AT_ONCE = 4096


def check_trainable(policy: Policy) -> None:
    """Raise if the prompt lacks the assistant's header, or the model cannot learn to end its turn."""
    chat = policy.chat
    if header := _missing_header(chat):
        raise AfcurlError(
            f"The model's chat template ignores add_generation_prompt, so replies would be taught without {header!r}, "
            "which it writes before one. In a copy of the model's folder, end chat_template.jinja with "
            f"{{% if add_generation_prompt %}}{{{{ {header!r} }}}}{{% endif %}}"
        )
    head = policy.model.get_output_embeddings().weight
    # The probability is asked too, as instruction tuning at a low rate may move a row very little.
    if _is_untrained(head, chat.end_id) and _end_probability(policy) < _LIKELY_END:
        raise AfcurlError(
            f"The model's end-of-turn token {chat.decode([chat.end_id])} was never trained, and LoRA does not train "
            "embeddings, so replies would not stop. Use the instruction-tuned model, or a chat template that ends "
            "a turn with the token that ended documents in pretraining."
        )


def _missing_header(chat: Chat) -> str:
    """What the template writes before a reply, if no prompt gets it."""
    if not chat.tokenizer.chat_template:
        return ""

    def render(messages: list[dict[str, str]], asks: bool) -> str:
        options = {"tokenize": False, "add_generation_prompt": asks, **chat.template_args}
        text = chat.tokenizer.apply_chat_template(messages, **options)
        return re.sub(r"</?think>\s*", "", text)  # A model can write the tags of a thought itself.

    question = [{"role": "user", "content": _QUESTION}]
    try:
        prompt = render(question, True)
        if prompt.strip() != render(question, False).strip():
            return ""
        before, reply, _ = render([*question, {"role": "assistant", "content": _REPLY}], False).partition(_REPLY)
    except (TemplateError, TypeError):
        return ""
    header = before[len(commonprefix([prompt, before])) :]
    return header if reply and header.strip() else ""


def _is_untrained(head: Tensor, token: int) -> bool:
    """Tokens that training never saw share one row. A token that was added later starts at the mean, or at zero."""
    row = head[token].float()
    distances = torch.cat([(rows.float() - row).norm(dim=1) for rows in head.split(_ROWS_AT_ONCE)])
    distances[token] = (head.mean(0).float() - row).norm()
    return bool(distances.min() <= _SAME_ROW * row.norm() or not row.any())


def _end_probability(policy: Policy) -> float:
    chat = policy.chat
    answered = chat.prompt(_QUESTION) + chat.encode(_REPLY)
    return math.exp(policy.likelihoods(answered, [(chat.end_id,)])[0])
