"""Text to token ids and back."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import islice
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from afcurl.core.errors import AfcurlError, first_line
from afcurl.core.shape import Shape
from afcurl.core.types import Problem, Tokens, joined

_BYTES_PER_CHARACTER = 4
_PROMPTS_AT_ONCE = 1024
TOOLS_HEADING = "Tools:"
TAUGHT_MARK = "{#- afcurl: this writes requests as the model was taught them. -#}"


class Chat:
    """A tokenizer with the prompt's fixed parts and the ids that end a turn."""

    def __init__(
        self,
        tokenizer: Any,
        system: str,
        template_args: Mapping[str, Any],
        model_stop_ids: Iterable[int] = (),
        shape: Shape | None = None,
    ) -> None:
        """`tokenizer` already has the `shape`."""
        self.tokenizer, self.shape = tokenizer, shape or Shape()
        self.system = system
        self.template_args = dict(template_args)
        self.vocabulary_size: int = max(tokenizer.get_vocab().values()) + 1
        self.label_ids = range(self.vocabulary_size - len(self.shape.labels), self.vocabulary_size)
        listed = (tokenizer.eos_token_id, *sorted(model_stop_ids))
        stops = [token for token in listed if token is not None and token < self.vocabulary_size]
        stops[:0] = self._turn_end(stops)
        if not stops:
            raise AfcurlError("The model has no end-of-sequence token. Set eos_token in its tokenizer_config.json.")
        self.stop_ids, self.end_id = frozenset(stops), stops[0]
        # Such a template itself decides what becomes of a system prompt and of tools.
        self.has_taught_template = TAUGHT_MARK in str(tokenizer.chat_template)
        self.has_system_turn = self.has_taught_template or self._keeps_system_turn()
        self.hides_tools = False

    def asking_with(self, system: str, template_args: Mapping[str, Any]) -> "Chat":
        """Return the same model's chat with another prompt."""
        other = copy(self)
        other.system = system
        other.template_args = dict(template_args)
        return other

    def with_tools(self) -> "Chat":
        other = copy(self)
        other.hides_tools = False
        return other

    def longest_prompt(self, problems: Iterable[Problem]) -> int:
        """In tokens, of the one with the most characters."""
        longest = max(problems, key=lambda problem: len(problem.asked) + len(problem.tools))
        return len(self.prompt(longest.prompt, longest.system, longest.tools))

    def prompt(self, question: str, system: str = "", tools: str = "") -> Tokens:
        """The ids that ask `question`, up to where the model's reply begins. `system` and `tools` are its own."""
        text = self.prompt_text(question, system, tools)
        if self.tokenizer.chat_template:
            return self.encode(text)
        ids = self.tokenizer.encode(text)  # Only here does the tokenizer add BOS: a template writes its own.
        return tuple(ids[:-1] if ids[-1] in self.stop_ids else ids)

    def prompt_lengths(self, problems: Sequence[Problem]) -> list[int]:
        """In batches, which the tokenizer shares among threads."""
        if not self.tokenizer.chat_template:
            return [len(self.prompt(one.prompt, one.system, one.tools)) for one in problems]
        lengths: list[int] = []
        for start in range(0, len(problems), _PROMPTS_AT_ONCE):
            some = problems[start : start + _PROMPTS_AT_ONCE]
            texts = [self.prompt_text(one.prompt, one.system, one.tools) for one in some]
            lengths += map(len, self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"])
        return lengths

    def encode(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, tokens: Sequence[int]) -> str:
        # Special tokens stay: in some models </think> is one.
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def without_stop(self, tokens: Tokens) -> Tokens:
        return tokens[:-1] if tokens and tokens[-1] in self.stop_ids else tokens

    def token_at(self, tokens: Tokens, offset: int) -> int:
        """The index of the first token that holds any byte of the character at `offset` in their text."""
        text = self.decode(tokens)

        def characters_touched(index: int) -> int:
            prefix = tokens[: index + 1]
            return self.characters_in(prefix, text) + (not text.startswith(self.decode(prefix)))

        return bisect_right(range(len(tokens)), offset, key=characters_touched)

    def characters_in(self, prefix: Tokens, text: str) -> int:
        """How many whole characters of `text` its first tokens hold."""
        # A prefix that ends inside a character decodes to U+FFFD, and with byte fallback it takes the
        # characters before it along, so look back as far as the last whole one.
        shorter = (prefix[: max(0, len(prefix) - back)] for back in range(_BYTES_PER_CHARACTER))
        return max(len(commonprefix([self.decode(tokens), text])) for tokens in shorter)

    @cached_property
    def shows_tools(self) -> bool:
        """Many templates drop them without a word."""
        probe = {"name": "probe_tool", "description": "?", "parameters": {"type": "object", "properties": {}}}
        try:
            tools = json.dumps([{"type": "function", "function": probe}])
            return bool(self.tokenizer.chat_template) and "probe_tool" in self._render(tools, user="?")
        except AfcurlError:
            return False

    @property
    def starts_with_bos(self) -> bool:
        """Both plain text and the prompt do, so a program may add it wherever it is missing."""
        bos = self.tokenizer.bos_token_id
        return bos is not None and self.tokenizer.encode("?")[0] == bos == self.prompt("?")[0]

    def prompt_text(self, question: str, system: str, tools: str) -> str:
        tools = "" if self.hides_tools else tools
        if not self.tokenizer.chat_template:
            return joined(system, self.system, _in_words(tools), question) + "\n"
        if tools and not (self.shows_tools or self.has_taught_template):
            question, tools = joined(_in_words(tools), question), ""
        if self.has_system_turn and (system or self.system):
            return self._render(tools, system=joined(system, self.system), user=question)
        return self._render(tools, user=joined(system, self.system, question))

    def _render(self, tools: str = "", /, **turns: str) -> str:
        arguments = self.template_args | ({"tools": json.loads(tools)} if tools else {})
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt="assistant" not in turns, **arguments
                )
            )
        except (TemplateError, TypeError) as error:
            raise AfcurlError(
                f"The model's chat template failed: {first_line(error)}. Check prompt.template_args."
            ) from error

    def _keeps_system_turn(self) -> bool:
        """Some templates refuse a system turn, and some drop it without a word."""
        try:
            return bool(self.tokenizer.chat_template) and "<probe>" in self._render(system="<probe>", user="?")
        except AfcurlError:
            return False

    def _turn_end(self, stops: Sequence[int]) -> list[int]:
        """The token with which the template ends a reply, if it has one. No configuration need list it."""
        try:
            reply = self._render(user="?", assistant="<probe>") if self.tokenizer.chat_template else ""
        except AfcurlError:
            return []
        after = self.encode(reply.rpartition("<probe>")[2]) if "<probe>" in reply else ()
        marks = (token for token in after if token in stops or self._is_mark(token))
        return [*islice(marks, 1)]

    def _is_mark(self, token: int) -> bool:
        """Some tokenizers also add runs of white space, and the tags of an answer, as tokens of their own."""
        added = self.tokenizer.added_tokens_decoder.get(token)
        return bool(added and (added.special or re.search(r"(?i)end|eo[stm]|turn", added.content)))


def _in_words(tools: str) -> str:
    """For a template that has no place for them. exports/templates.py writes the same in Jinja."""
    return "\n".join([TOOLS_HEADING, *map(tool_in_words, json.loads(tools))]) if tools else ""


def tool_in_words(tool: Mapping[str, Any]) -> str:
    function = tool["function"]
    parameters = json.dumps(function.get("parameters") or {}, ensure_ascii=False)
    return f"{function['name']}: {function.get('description') or ''} {parameters}"
