"""The model card: how to ask, what was measured, and how the run is repeated."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import tomli_w

from afcurl.core.config import Config
from afcurl.core.shape import shape_of
from afcurl.core.types import ADAPTER_CONFIG
from afcurl.core.weights import weights_digest
from afcurl.exports.call_templates import calling_of
from afcurl.grading.calls import NO_CALL_IN_WORDS
from afcurl.grading.judge import system_prompt
from afcurl.results import tables
from afcurl.results.result import Result
from afcurl.results.standing import leading, on_dev, on_tests
from afcurl.results.writing import as_markdown, plain
from afcurl.runs.folder import RunFolder
from afcurl.runs.settings import without_folders

# By the format, and by whether only a multimodal class can load the model.
_LOADERS = {
    ("adapter", False): ("peft", "AutoPeftModelForCausalLM"),
    ("adapter", True): ("peft", "AutoPeftModel"),
    ("merged", False): ("transformers", "AutoModelForCausalLM"),
    ("merged", True): ("transformers", "AutoModelForImageTextToText"),
}


def model_card(
    run: RunFolder, exported: Config, adapter: Mapping[str, bytes], step: int, kind: str, name: str, checked: str = ""
) -> str:
    """`checked` says how the exported file itself did."""
    config, system = without_folders(run.config()), system_prompt(exported.prompt.system, exported.region)
    library, loader = _LOADERS.get((kind, "auto_mapping" in json.loads(adapter[ADAPTER_CONFIG])), ("", ""))
    has_own_base = run.weights() is None or weights_digest(exported.model) in (None, run.weights())
    facts = {"library_name": {"adapter": "peft", "merged": "transformers"}.get(kind, "gguf"), "tags": ["afcurl"]}
    if not Path(run.config().model).is_absolute():
        facts["base_model"] = config.model
    parts = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in facts.items()), "---"]),
        f"# {plain(config.model)}, trained on {plain(', '.join(config.data))}",
        f"afcurl trained a LoRA adapter for {step} steps of {config.batch_size} problems. "
        f"{_teaching(config, step)}{_size(config)}Its loss is that of "
        '"AF-CuRL: Stable Reinforcement Learning for Resource-Constrained Long-Form Reasoning in Edge-Intelligent '
        "Systems\". The base model's licence applies.",
        _fenced(f"llama-server -m {shlex.quote(name)} --n-predict {config.sampling.max_new_tokens}", "sh")
        if kind == "gguf"
        else _fenced(_loading(library, loader, name, bool(shape_of(adapter))), "python"),
        "## Prompt",
        *(
            _for_calls(kind, name)
            if calling_of(exported, run.task()) and kind != "adapter"
            else _prompt(run, config, system)
        ),
        "## Results",
        "**This is the untrained model, under the prompt that suited it best.**"
        if run.is_surveyed and not step
        else "",
        "" if has_own_base else "**This was exported with other base weights than it was trained on.**",
        f"**This file itself:** {checked} The figures below are the run's." if checked else "",
        *(list(_results(run, step)) or ["This step was never measured. `afcurl eval` does that."]),
        ""
        if kind == "adapter" or checked
        else "These are the adapter's figures. This export rounds its weights, so measure it too.",
        "## Recipe",
        "Save this as a TOML file for `afcurl train`. Folders are left out of its paths.",
        _fenced(tomli_w.dumps({"extends": "paper", **config.model_dump()}), "toml"),
    ]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def _loading(library: str, loader: str, name: str, has_own_tokenizer: bool) -> str:
    imports = [f"from {library} import {loader}"]
    lines = [f"model = {loader}.from_pretrained({name!r})"]
    if library == "peft":  # It would decode with the base's own penalties and temperature.
        imports.append("from transformers import GenerationConfig")
        lines.append(f"model.generation_config = GenerationConfig.from_pretrained({name!r})")
    if has_own_tokenizer:
        imports.append("from transformers import AutoTokenizer")
        lines.append(f"tokenizer = AutoTokenizer.from_pretrained({name!r})")
    return "\n".join([*imports, "", *lines])


def _size(config: Config) -> str:
    size = config.size
    last = f" and the last {size.last_layers}" if size.last_layers else ""
    layers = f"It has the first {size.layers - size.last_layers}{last} of the base's layers. " if size.layers else ""
    tokens = f"Its vocabulary is {size.vocabulary:,} of the base's tokens. " if size.vocabulary else ""
    return layers + tokens + ("Each label is one added token. " if config.teach.label_tokens else "")


def _teaching(config: Config, step: int) -> str:
    start = f'It began from {plain(config.init)}, which is the model "before" below. ' if config.init else ""
    if not (taught := min(step, config.taught_steps)):
        return start
    shown = "worked solutions" if config.teach.shows_solutions else "the golds"
    if config.teacher.model:
        shown += f", written by the model {plain(config.teacher.model)} where the data had none"
    if config.teaches_itself:
        shown += ", which it had written itself"
    return f"{start}{'All' if taught == step else f'The first {taught}'} taught it {shown}. "


def _for_calls(kind: str, name: str) -> Iterator[str]:
    stem = f"{plain(Path(name).stem)}." if kind == "gguf" else ""
    client = "an OpenAI client" if kind == "gguf" else "a chat"
    yield (
        f"Send the request as {client} does, with the tools of the file {stem}tools.json. The template writes the "
        "prompt that the model was trained on. Decode greedily. A reply is function calls in JSON, or "
        f"'{NO_CALL_IN_WORDS}' The file {stem}schema.json is the JSON Schema of one call, and "
        f"{stem}grammar.lark allows the same calls, with their arguments in any order."
    )


def _prompt(run: RunFolder, config: Config, system: str) -> Iterator[str]:
    if system:
        yield from ("Send this system prompt with every question:", _fenced(system))
    else:
        yield "Send no system prompt."
    task = run.task()
    if "{" in config.columns.prompt or config.columns.target:
        yield from ("Questions had this form:", _fenced(task.reader.template or config.columns.prompt))
    if arguments := config.prompt.template_args:
        yield from ("The chat template was given:", _fenced(json.dumps(arguments), "json"))
    if config.prompt.tools and (tools := task.reader.tools):
        yield from ("Send these tools with every question:", _fenced(tools, "json"))
    yield f"Answers: {plain(task.kind.in_words())}."
    if config.sampling.greedy:
        yield f"Decode greedily, at temperature 0, for at most {config.sampling.max_new_tokens} tokens."
        return
    yield (
        "It was sampled at temperature {temperature:g} and top-p {top_p:g}, with no top-k, for at most "
        "{max_new_tokens} tokens."
    ).format_map(config.sampling.model_dump())


def _results(run: RunFolder, step: int) -> Iterator[str]:
    tests = [result for result in on_tests(run) if result.step == step]
    first = leading(tests, on_dev(run, step), step)
    results = [*first, *(result for result in tests if result not in first)]
    for result in results:
        yield from _result(result)
    yield from filter(None, [tables.accuracies_of(results)])


def _result(result: Result) -> Iterator[str]:
    assert result.verdict
    headline, *lines = map(plain, result.verdict.lines)
    yield f"### On {plain(result.verdict.measured_on)}"
    yield f"**{headline}**"
    yield "\n".join(f"- {line}" for line in lines)
    named = replace(result, model="Trained", base=result.base and replace(result.base, model="Before"))
    scores = tables.scores("", [named])._replace(title=f"Scores, within {result.scores.max_new_tokens} tokens")
    for table in (scores, *tables.of_kind(result, f"on {Path(result.data).name}")):
        yield "##" + as_markdown(table)


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.removesuffix(chr(10))}\n{fence}"
