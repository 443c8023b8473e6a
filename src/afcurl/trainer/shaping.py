"""The shape of a new run's model: its label tokens, its depth and its vocabulary."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from afcurl.core.config import Config, override, with_defaults
from afcurl.core.errors import AfcurlError
from afcurl.core.shape import Shape
from afcurl.core.types import Problem
from afcurl.grading.regions import make_region
from afcurl.policy.chat import TAUGHT_MARK, Chat
from afcurl.policy.loading import load_outline
from afcurl.policy.reshaping import RESHAPABLE
from afcurl.policy.trimming import Ranking, can_trim
from afcurl.rollout.opening import open_chat
from afcurl.tasks.kind import Kind
from afcurl.trainer.sizing import FileSizes, fitting_size

_ROWS_COUNTED = 20_000
_MOST_LONGER, _RATE_WHEN_SHALLOW = 3, 2e-3


def with_shape(config: Config, kind: Kind, train: Sequence[Problem], fixed: Collection[str]) -> Config:
    """Settle the settings from which `new_shape` follows. A run that starts from another has that one's."""
    size = config.size
    teaches_labels = bool(kind.choices) and config.teach.shows_golds
    if config.init or not (size.is_limited or teaches_labels or config.teach.label_tokens):
        return config
    outline = load_outline(config.model, config.runtime.trust_remote_code)
    model_type, chat = outline.config.model_type, open_chat(config.for_model)
    if model_type in RESHAPABLE:
        obstacle = _why_no_label_tokens(config, kind, train, chat)
    else:
        obstacle = f"{config.model} is a {model_type} model, and afcurl reshapes only {', '.join(RESHAPABLE)}"
        if size.is_limited:
            raise AfcurlError(f"--layers, --max-mb and size.vocabulary cannot be used: {obstacle}.")
    if obstacle and config.teach.label_tokens:
        raise AfcurlError(f"teach.label_tokens cannot be used: {obstacle}.")
    if not obstacle and kind.suits_label_tokens and not config.teach.steps:
        config = with_defaults(config, {"teach.label_tokens": True}, fixed)
    if config.teach.label_tokens:
        config = with_defaults(config, {"prompt.system": ""}, fixed)
    if not size.is_limited:
        return config
    if size.layers > (depth := outline.config.num_hidden_layers):
        raise AfcurlError(f"--layers {size.layers} is more than the {depth} that {config.model} has.")
    if size.vocabulary and not can_trim(chat.tokenizer):
        raise AfcurlError(f"The tokenizer of {config.model} is not a BPE with every byte, so it cannot be trimmed.")
    if size.max_mb:
        ranking = _ranking(config, kind, train, chat) if can_trim(chat.tokenizer) else None
        sizes = FileSizes(outline, chat, ranking, _label_tokens(config, kind))
        config = override(config, fitting_size(sizes, config.size, config.teach.label_tokens))
    return config


def for_depth(config: Config, decay_steps: int, fixed: Collection[str]) -> tuple[Config, int]:
    """A shallow model has more to learn, and its steps cost less. Return the settings and the new end of the decay."""
    if config.init or config.teach.steps or not (config.size.layers and config.teach.label_tokens):
        return config, decay_steps
    depth = load_outline(config.model, config.runtime.trust_remote_code).config.num_hidden_layers
    if (longer := min(_MOST_LONGER, depth // config.size.layers)) == 1:
        return config, decay_steps
    defaults = {
        "steps": longer * config.steps,
        "validation.every": longer * config.validation.every,
        "optimizer.lr": _RATE_WHEN_SHALLOW,
    }
    return with_defaults(config, defaults, fixed), longer * decay_steps


def new_shape(config: Config, kind: Kind, train: Sequence[Problem], earlier: Shape) -> Shape:
    """`earlier` is the shape of the adapter that the run starts from."""
    labels = _label_tokens(config, kind)
    if config.init:
        template = "" if config.prompt.template else earlier.template
        return replace(earlier, labels={**earlier.labels, **labels}, template=template)
    if not (labels or config.size.vocabulary):
        return Shape(config.size.layers, last_layers=config.size.last_layers)
    chat, tokens = open_chat(config.for_model), []
    if config.size.vocabulary:
        ranking = _ranking(config, kind, train, chat)
        if config.size.vocabulary < ranking.least:
            raise AfcurlError(f"size.vocabulary must be at least {ranking.least}, to hold every byte and mark.")
        tokens = sorted(ranking.order[: config.size.vocabulary])
    has_system = bool(chat.system) or any(problem.system for problem in train)
    template = _label_template(chat, has_system) if labels and not config.prompt.template else ""
    return Shape(config.size.layers, tuple(tokens), labels, template, config.size.last_layers)


def _why_no_label_tokens(config: Config, kind: Kind, train: Sequence[Problem], chat: Chat) -> str:
    obstacles = {
        "the run does not teach labels": not (kind.choices and config.teach.shows_golds),
        "its rows have tools, or options of their own": any(one.tools or one.choices != kind.choices for one in train),
        "the marker is not a box, a tag or a delimiter": config.region.kind not in ("boxed", "tag", "delimiter"),
        "the model's tokenizer takes no new tokens": not (
            hasattr(chat.tokenizer, "backend_tokenizer") and chat.tokenizer.eos_token
        ),
    }
    return next((obstacle for obstacle, found in obstacles.items() if found), "")


def _label_tokens(config: Config, kind: Kind) -> dict[str, str]:
    """A token's text is the whole marked answer, so a grader and a server's client see what any model would write."""
    if not (config.teach.label_tokens and config.teach.shows_golds):
        return {}
    region = make_region(config.region)
    return {region.opening + label + region.closing: label for label in kind.choices}


def _label_template(chat: Chat, has_system: bool) -> str:
    """The shortest prompt that does the job. It holds the last question, and a system prompt if training had one."""
    tokenizer = chat.tokenizer
    adds_bos = tokenizer.bos_token_id is not None and tokenizer.encode("?")[0] == tokenizer.bos_token_id
    statements = [
        "set turns = namespace(system='', question='', reply='')",
        "for message in messages",
        "set text = message['content'] or ''",
        "if message['role'] in ['system', 'developer']",
        "set turns.system = turns.system + text + '\\n\\n'",
        "elif message['role'] == 'user'",
        "set turns.question = text",
        "elif loop.last",
        "set turns.reply = text + eos_token",
        "endif",
        "endfor",
    ]
    parts = [
        *(["bos_token"] if adds_bos else []),
        *(["turns.system"] if has_system else []),
        "'Text: ' + turns.question",
        "'\\nLabel:' + turns.reply if add_generation_prompt or turns.reply else ''",
    ]
    return TAUGHT_MARK + "".join([*(f"{{%- {line} -%}}" for line in statements), *(f"{{{{ {x} }}}}" for x in parts)])


def _ranking(config: Config, kind: Kind, train: Sequence[Problem], chat: Chat) -> Ranking:
    texts = []
    for problem in train[:: len(train) // _ROWS_COUNTED + 1]:
        if config.teach.label_tokens:
            texts.append(f"{problem.system}\n\nText: {problem.prompt}\nLabel:")
        else:
            texts += [chat.prompt_text(problem.prompt, problem.system, problem.tools), problem.solution]
            texts.append(kind.reply(problem).text)
    region = make_region(config.region)
    encoded = chat.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    counts = Counter(token for tokens in encoded for token in tokens)
    required = [*chat.stop_ids, *chat.encode(region.opening), *chat.encode(region.closing)]
    return Ranking(chat.tokenizer, counts, required)
