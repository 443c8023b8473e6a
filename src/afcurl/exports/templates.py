"""Templates with which other programs write the prompt that the model was trained on."""

import json
import re

from afcurl.core.config.schema import Sampling
from afcurl.exports.call_templates import Calling, go_template, in_go, jinja_preamble
from afcurl.policy.chat import TOOLS_HEADING, Chat

_SYSTEM_INTO_QUESTION = (
    "{%- if messages | length > 1 and messages[0]['role'] == 'system' -%}"
    "{%- set messages = [{'role': 'user', 'content': messages[0]['content'] + '\\n\\n' + messages[1]['content']}]"
    " + messages[2:] -%}{%- endif -%}"
)
_TOOLS_INTO_QUESTION = (
    "{%- if tools -%}{%- set told = namespace(text='" + TOOLS_HEADING + "', turns=[], is_due=true) -%}"
    "{%- for tool in tools -%}{%- set told.text = told.text + '\\n' + tool['function']['name'] + ': '"
    " + (tool['function']['description'] or '') + ' '"
    " + ((tool['function']['parameters'] or {}) | tojson) -%}{%- endfor -%}"
    "{%- for message in messages -%}{%- if told.is_due and message['role'] == 'user' -%}"
    "{%- set told.turns = told.turns + [{'role': 'user', 'content': told.text + '\\n\\n' + message['content']}] -%}"
    "{%- set told.is_due = false -%}{%- else -%}{%- set told.turns = told.turns + [message] -%}{%- endif -%}"
    "{%- endfor -%}{%- set messages = told.turns -%}{%- endif -%}"
)
_WITHOUT_TURNS = (
    "{%- for message in messages -%}"
    "{{ message['content'] + (eos_token if message['role'] == 'assistant' else '\\n') }}{%- endfor -%}"
)
_SERVER_DATES = ("date_string", "datetime")  # llama-server sets these to today, and training leaves them undefined.


def portable_template(chat: Chat, calling: Calling | None) -> str:
    """The model's own, after lines that do what `Chat` does around it."""
    tokenizer = chat.tokenizer
    arguments = (f"{{% set {name} = {json.dumps(value)} %}}" for name, value in chat.template_args.items())
    folding = _SYSTEM_INTO_QUESTION if (chat.system or calling) and not chat.has_system_turn else ""
    if not chat.shows_tools:
        folding = _TOOLS_INTO_QUESTION + folding
    if calling:
        folding = jinja_preamble(calling) + folding
    if not tokenizer.chat_template:
        bos = "{{ bos_token }}" if chat.starts_with_bos else ""
        return folding + bos + _WITHOUT_TURNS
    template = str(tokenizer.get_chat_template())
    # If llama-server finds a switch for thinking, it takes a reply that never closes a thought for all thought.
    names = (*_SERVER_DATES, "enable_thinking") if calling else _SERVER_DATES
    undefined = (f"{{% set {name} = left_undefined %}}" for name in names if name in template)
    return "".join([*undefined, *arguments, folding, template])


def modelfile(file_name: str, chat: Chat, template: str, sampling: Sampling, calling: Calling | None) -> str:
    """For Ollama, which reads no Jinja."""
    is_quotable = '"""' not in chat.system  # a Modelfile has no escape for that, and a Go string has
    text = go_template(chat, calling) if calling else _go_template(chat, template, is_quotable)
    parameters = {
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        # Ollama's OpenAI interface puts in a temperature of 1 unless it gets one.
        "top_k": 0 if sampling.temperature else 1,
        "min_p": 0,
        "repeat_penalty": 1,
        "num_predict": sampling.max_new_tokens,
    }
    lines = [
        f"FROM {_quoted(f'./{file_name}')}",
        f'TEMPLATE """{text}"""',
        *([f'SYSTEM """{chat.system}"""'] if chat.system and is_quotable and not calling else []),
        *(f"PARAMETER {name} {value}" for name, value in parameters.items()),
        *(f"PARAMETER stop {_quoted(chat.decode([token]))}" for token in sorted(chat.stop_ids)),
    ]
    return "\n".join(lines) + "\n"


def _go_template(chat: Chat, template: str, is_quotable: bool) -> str:
    """Return the prompt as rendered, with Go's fields put in."""
    system = [{"role": "system", "content": "<.System>" if is_quotable else chat.system}] if chat.system else []
    text = chat.tokenizer.apply_chat_template(
        [*system, {"role": "user", "content": "<.Prompt>"}],
        chat_template=template,
        tokenize=False,
        add_generation_prompt=True,
    )
    text = text.removeprefix(chat.tokenizer.bos_token) if chat.starts_with_bos else text
    text += "<.Response>" + chat.decode([chat.end_id])
    return re.sub(r"<(\.(?:System|Prompt|Response))>", r"{{ \1 }}", in_go(text))


def _quoted(text: str) -> str:
    """A Modelfile has no escapes, but three quotes may enclose one."""
    return f'"""{text}"""' if '"' in text else f'"{text}"'
