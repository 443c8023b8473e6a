"""Templates under which a server turns a model's calls into `tool_calls`.

A client sends its own system prompt, tools and earlier turns. These templates write of them what training did
(problems/conversations.py), and nothing else.
"""

import json
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from afcurl.core.config import Config
from afcurl.grading.judge import system_prompt
from afcurl.grading.regions import make_region
from afcurl.policy.chat import TAUGHT_MARK, Chat, tool_in_words
from afcurl.problems.conversations import CALL, REPLY, RESULT
from afcurl.tasks.task import Task

log = logging.getLogger(__name__)

QUESTION, SYSTEM = "<.Prompt>", "<.System>"


class Calling(NamedTuple):
    """How a run for calls was asked."""

    system: str | None  # None where each row had its own
    shows_tools: bool
    reads_history: bool
    opening: str
    closing: str


def calling_of(config: Config, task: Task) -> Calling | None:
    """Return None unless the run was taught calls as servers read them."""
    if not (task.kind.files(task.reader.tools) and config.teach.shows_golds and config.region.kind == "json"):
        return None
    region = make_region(config.region)
    system = None if task.kind.has_own_systems else system_prompt(config.prompt.system, config.region)
    return Calling(system, config.prompt.tools, task.reader.history == "all", region.opening, region.closing)


def jinja_preamble(calling: Calling) -> str:
    """Return Jinja that rewrites `messages` and `tools` for the model's own template.

    llama.cpp learns the syntax of a call from how a last assistant turn is written. It also checks which fields a
    template reads, and works around those that it does not, so `seen` reads some that are then dropped.
    """
    # After a mark that it knows, llama.cpp allows arguments only in the client's order, and would drop the others.
    opening = "" if calling.opening == CALL else calling.opening
    earlier = "chat.parts" if calling.reads_history else "[]"
    system = "chat.systems | join('\\n\\n')" if calling.system is None else _quoted(calling.system)
    statements = [
        "set chat = namespace(systems=[], parts=[], calls=[], pairs=[], reply=[])",
        "for tool in tools or []",
        "set seen = tool['function']['name']",
        "endfor",
        "for message in messages",
        "set text = message['content'] or ''",
        "if message['role'] in ['system', 'developer']",
        "set chat.systems = chat.systems + [text | trim]",
        "elif message['role'] == 'user'",
        f"set chat.parts = {earlier} + [text | trim]",
        "elif message['role'] != 'assistant'",
        f"set chat.parts = chat.parts + [{_quoted(RESULT)} + text | trim]",
        "else",
        "set chat.calls = []",
        "for call in message['tool_calls'] or []",
        "set arguments = call['function']['arguments']",
        "if arguments is mapping",
        "set chat.pairs = []",
        "for key, value in arguments | dictsort(true)",
        "set chat.pairs = chat.pairs + [key | tojson + ':' + value | tojson(separators=(',', ':'))]",
        "endfor",
        "set arguments = '{' + chat.pairs | join(',') + '}'",
        "endif",
        "set name = call['function']['name'] | tojson",
        """set chat.calls = chat.calls + ['{"name":' + name + ',"arguments":' + arguments + '}']""",
        "endfor",
        "set calls = chat.calls | join(',')",
        "if loop.last",
        f"set said = {_quoted(opening)} + calls + {_quoted(calling.closing)} if calls else text",
        "set chat.reply = [{'role': 'assistant', 'content': said}]",
        "elif chat.parts",
        f"set chat.parts = chat.parts + [{_quoted(CALL)} + calls if calls else {_quoted(REPLY)} + text | trim]",
        "endif",
        "endif",
        "endfor",
        f"set system = {system}",
        "set first = [{'role': 'system', 'content': system}] if system else []",
        "set messages = first + [{'role': 'user', 'content': chat.parts | join('\\n\\n')}] + chat.reply",
        *([] if calling.shows_tools else ["set tools = none"]),
    ]
    return TAUGHT_MARK + "".join(f"{{%- {statement} -%}}" for statement in statements)


def go_template(chat: Chat, calling: Calling) -> str:
    """Return Ollama's template. It is the prompt as training wrote it, with Go's actions for the parts that vary."""
    body = _go_prompt(chat.asking_with(calling.system or "", chat.template_args), calling)
    if calling.system is None:
        with_system = _go_prompt(chat.asking_with(SYSTEM, chat.template_args), calling)
        body = "{{ if .System }}" + with_system + "{{ else }}" + body + "{{ end }}"
    # Ollama takes tools only if the template names them. The text after the first `if .ToolCalls` is what it looks
    # for at the start of a call. Neither is ever written here.
    start = in_go(calling.opening.strip()) + "{"
    return "{{ if false }}{{ .Tools }}{{ if .ToolCalls }}" + start + " {{ end }}{{ end }}" + body


def in_go(text: str) -> str:
    """Return template text that writes `text`. A Modelfile has no escapes, and a Go string has."""
    return "".join(f'{{{{ "\\x{ord(character):02x}" }}}}' if character in '{"' else character for character in text)


def _go_prompt(chat: Chat, calling: Calling) -> str:
    tools = [_probe(number) for number in range(2)] if calling.shows_tools else []
    text = in_go(_prompt_text(chat, json.dumps(tools) if tools else ""))
    for write, action in _TOOL_FORMS if tools else ():
        before, found, rest = text.partition(in_go(write(tools[0])))
        between, found_too, after = rest.partition(in_go(write(tools[1])))
        if found and found_too:
            each = "{{ range $n, $tool := .Tools }}{{ if $n }}" + between + "{{ end }}" + action + "{{ end }}"
            text = before + each + after
            break
    else:
        if tools:
            log.warning("Ollama cannot be given tools as this model's template writes them. Serve it with llama.cpp.")
            return _go_prompt(chat, calling._replace(shows_tools=False))
    return text.replace(SYSTEM, "{{ .System }}").replace(QUESTION, _go_turns(calling))


def _prompt_text(chat: Chat, tools: str) -> str:
    text = chat.prompt_text(QUESTION, "", tools)
    return text.removeprefix(chat.tokenizer.bos_token) if chat.starts_with_bos else text


def _go_turns(calling: Calling) -> str:
    starts = '{{ if eq .Role "user" }}' if not calling.reads_history else '{{ if and (eq .Role "user") (lt $from 0) }}'
    call = in_go('{"name":') + "{{ json .Function.Name }}" + in_go(',"arguments":') + "{{ json .Function.Arguments }}}"
    return (
        "{{ $from := -1 }}{{ range $n, $turn := .Messages }}" + starts + "{{ $from = $n }}{{ end }}{{ end }}"
        '{{ range $n, $turn := .Messages }}{{ if and (ge $n $from) (ne .Role "system") }}'
        '{{ if gt $n $from }}{{ "\\n\\n" }}{{ end }}'
        '{{ if eq .Role "user" }}{{ .Content }}'
        '{{ else if ne .Role "assistant" }}' + RESULT + "{{ .Content }}"
        "{{ else if .ToolCalls }}"
        + CALL
        + "{{ range $m, $call := .ToolCalls }}{{ if $m }},{{ end }}"
        + call
        + "{{ end }}"
        "{{ else }}" + REPLY + "{{ .Content }}{{ end }}{{ end }}{{ end }}"
    )


def _probe(number: int) -> dict[str, object]:
    parameters = {"type": "object", "properties": {}}
    return {"type": "function", "function": {"name": f"probe_{number}", "description": "?", "parameters": parameters}}


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


# How templates write one tool, and Go for the same. Go's JSON has no spaces, so the prompts are alike and not equal.
_TOOL_FORMS: list[tuple[Callable[[Any], str], str]] = [
    (tool_in_words, "{{ .Function.Name }}: {{ .Function.Description }} {{ json .Function.Parameters }}"),
    (json.dumps, "{{ json . }}"),
    (partial(json.dumps, indent=4), "{{ json . }}"),
    (lambda tool: json.dumps(tool["function"]), "{{ json .Function }}"),
]
