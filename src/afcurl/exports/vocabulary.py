"""A tokenizer in GGUF's terms. It is told by what it does, as transformers may have changed what its file says."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gguf import GGUFWriter, TokenType

from afcurl.core.config.schema import Region
from afcurl.exports.call_templates import Calling
from afcurl.exports.templates import portable_template
from afcurl.grading.regions import marker_of
from afcurl.grading.thoughts import is_tag
from afcurl.policy.chat import Chat

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp has no pattern in the file, only the name of one of its own. A wrong name still loads, and gives other ids.
_PRE_TOKENIZERS: dict[tuple[str, ...], str] = {
    ("words and bytes",): "gpt-2",
    ("single digits", "words and bytes"): "smollm",
    (_WORDS.replace("DIGITS", r"\p{N}"), "bytes"): "qwen2",
    (_WORDS.replace("DIGITS", r"\p{N}{1,3}"), "bytes", "whole words first"): "llama-bpe",
    (_WORDS.replace("DIGITS", r"\p{N}{1,3}"), "bytes"): "smaug-bpe",
}
_SENTENCEPIECE = "default"


class Vocabulary:
    def __init__(self, chat: Chat, calling: Calling | None, region: Region) -> None:
        self._calling = calling
        self._marks = f"{marker_of(region)} {region.pattern}"
        self._chat, backend = chat, getattr(chat.tokenizer, "backend_tokenizer", None)
        self._pipeline: dict[str, Any] = json.loads(backend.to_str()) if backend else {"model": {"type": None}}
        self.pre_tokenizer = _pre_tokenizer(self._pipeline)  # None if llama.cpp has none like it

    @property
    def template(self) -> str:
        """llama.cpp puts a space before all text or none. Where only the first gets one, the template writes it."""
        first = self._chat.tokenizer.convert_ids_to_tokens(self._chat.prompt("?")[0])
        is_owed = self.pre_tokenizer == _SENTENCEPIECE and first.startswith("▁") and not self._spaces_all_text()
        space = "{{ ' ' }}" if is_owed else ""
        return space + portable_template(self._chat, self._calling)

    def write(self, writer: GGUFWriter, rows: int) -> None:
        """`rows` are those of the embedding, which may outnumber the tokens."""
        chat, tokenizer = self._chat, self._chat.tokenizer
        by_id = {number: token for token, number in tokenizer.get_vocab().items()}
        tokens = [by_id.get(number, f"[UNUSED{number}]") for number in range(rows)]
        merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in self._pipeline["model"]["merges"]]
        writer.add_tokenizer_pre(str(self.pre_tokenizer))
        writer.add_token_list(tokens)
        writer.add_token_types(list(self._kinds(by_id, rows)))
        if self.pre_tokenizer == _SENTENCEPIECE:
            ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
            writer.add_tokenizer_model("llama")
            writer.add_token_scores([-float(ranks.get(token, len(merges))) for token in tokens])
            writer.add_add_space_prefix(self._spaces_all_text())
        else:
            writer.add_tokenizer_model("gpt2")
            writer.add_token_merges([" ".join(pair) for pair in merges])
        writer.add_bos_token_id(chat.end_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id)
        writer.add_eos_token_id(chat.end_id)
        others = sorted(chat.stop_ids - {chat.end_id})
        for add, token in zip((writer.add_eot_token_id, writer.add_eom_token_id), others, strict=False):
            add(token)
        if tokenizer.unk_token_id is not None:
            writer.add_unk_token_id(tokenizer.unk_token_id)
        writer.add_add_bos_token(chat.starts_with_bos)
        writer.add_add_eos_token(False)
        writer.add_chat_template(self.template)

    def _kinds(self, by_id: Mapping[int, str], rows: int) -> Iterator[TokenType]:
        added = {token["id"]: token["special"] for token in self._pipeline["added_tokens"]}
        for number in range(rows):
            if number not in by_id:
                yield TokenType.UNUSED
            elif number in added:  # A server hides control tokens, so those around a thought or an answer are none.
                is_mark = is_tag(by_id[number]) or by_id[number] in self._marks
                is_control = added[number] and (number in self._chat.stop_ids or not is_mark)
                yield TokenType.CONTROL if is_control else TokenType.USER_DEFINED
            else:
                is_byte = self.pre_tokenizer == _SENTENCEPIECE and re.fullmatch("<0x[0-9A-F]{2}>", by_id[number])
                yield TokenType.BYTE if is_byte else TokenType.NORMAL

    def _spaces_all_text(self) -> bool:
        pieces = self._chat.tokenizer.tokenize(self._chat.decode([self._chat.end_id]) + "a")
        return "▁" in "".join(pieces[1:])


def _pre_tokenizer(pipeline: Mapping[str, Any]) -> str | None:
    model = pipeline["model"]
    if model["type"] != "BPE":
        return None
    normalizers = {step["type"] for step in _steps(pipeline["normalizer"])}
    steps = tuple(map(_described, _steps(pipeline["pre_tokenizer"])))
    if model.get("byte_fallback"):
        return _SENTENCEPIECE if steps in ((), ("spaces",)) and normalizers <= {"Prepend", "Replace"} else None
    whole_words = ("whole words first",) if model.get("ignore_merges") else ()
    return _PRE_TOKENIZERS.get(steps + whole_words) if normalizers <= {"NFC"} else None


def _steps(stage: Mapping[str, Any] | None) -> list[Mapping[str, Any]]:
    if stage and stage["type"] == "Sequence":
        return list(stage.get("pretokenizers", stage.get("normalizers")))
    return [stage] if stage else []


def _described(step: Mapping[str, Any]) -> str:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False, "use_regex": splits}:
            return "words and bytes" if splits else "bytes"
        case {"type": "Digits", "individual_digits": True}:
            return "single digits"
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False}:
            return pattern
        case {"type": "Metaspace", "split": False}:
            return "spaces"
    return "unknown"
