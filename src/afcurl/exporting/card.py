"""The model card: how to ask, what was measured, and how the run is repeated."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import tomli_w

from afcurl.config import Config, override
from afcurl.results import tables
from afcurl.results.attempts import Attempt, by_problem
from afcurl.results.comparison import compare, headline, reasons
from afcurl.results.store import filed
from afcurl.results.writing import as_markdown, plain
from afcurl.runs import RunFolder

_LOADING = {
    "adapter": "from peft import AutoPeftModelForCausalLM\n\nmodel = AutoPeftModelForCausalLM.from_pretrained({!r})",
    "merged": "from transformers import AutoModelForCausalLM\n\nmodel = AutoModelForCausalLM.from_pretrained({!r})",
}


def model_card(run: RunFolder, step: int, system: str, kind: str, name: str) -> str:
    config = _without_folders(run.config())
    facts = {"library_name": {"adapter": "peft", "merged": "transformers"}.get(kind, "gguf"), "tags": ["afcurl"]}
    if not Path(run.config().model).is_absolute():
        facts["base_model"] = config.model
    parts = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in facts.items()), "---"]),
        f"# {plain(config.model)}, trained on {plain(', '.join(config.data))}",
        f"afcurl trained a LoRA adapter for {step} steps of {config.batch_size} problems, with the method of "
        '"AF-CuRL: Stable Reinforcement Learning for Resource-Constrained Long-Form Reasoning in Edge-Intelligent '
        "Systems\". The base model's licence applies.",
        _fenced(f"llama-server -m {shlex.quote(name)}", "sh")
        if kind == "gguf"
        else _fenced(_LOADING[kind].format(name), "python"),
        "## Prompt",
        *_prompt(run, config, system),
        "## Results",
        *(list(_results(run, step)) or ["This step was never measured. `afcurl eval` does that."]),
        *["These are the adapter's figures. This export rounds its weights, so measure it too."] * (kind != "adapter"),
        "## Recipe",
        "Save this as a TOML file for `afcurl train`. Folders are left out of its paths.",
        _fenced(tomli_w.dumps({"extends": "paper", **config.model_dump()}), "toml"),
    ]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _prompt(run: RunFolder, config: Config, system: str) -> Iterator[str]:
    yield from ("Send this system prompt with every question:", _fenced(system)) if system else ("It has none.",)
    if "{" in config.columns.prompt:
        yield from ("Questions had this form:", _fenced(config.columns.prompt))
    if arguments := config.prompt.template_args:
        yield from ("The chat template was given:", _fenced(json.dumps(arguments), "json"))
    if labels := run.labels():
        yield f"The answer is one of: {plain(', '.join(labels))}."
    yield (
        "It was sampled at temperature {temperature:g} and top-p {top_p:g}, with no top-k, for at most "
        "{max_new_tokens} tokens."
    ).format_map(config.sampling.model_dump())


def _results(run: RunFolder, step: int) -> Iterator[str]:
    results = [result for result in filed(run) if result["step"] == step]
    validations = {record["step"]: record for record in run.records("validation")}
    if not results and step and {0, step} <= validations.keys():
        after, before = (by_problem([Attempt(**one) for one in validations[n]["completions"]], 1) for n in (step, 0))
        results = [validations[step] | compare(after, before) | {"data": "validation", "base": validations[0]}]
        yield "There is no test result. These are the validation problems, on which the best step is chosen."
    for result in results:
        title = f"{Path(result['data']).name}, {result['problems']} problems, {result['max_new_tokens']} tokens"
        columns = [("Base", result["base"])] if "base" in result else []
        yield "#" + as_markdown(tables.scores("", [*columns, ("Trained", result)])._replace(title=title))
        if columns:
            yield " ".join([f"**{headline(result)}**", *reasons(result)])
        if seen := result.get("trained_on"):
            yield f"It was trained on {seen} of these problems, so the figures are too high."
    if results:
        yield tables.ACCURACIES


def _without_folders(config: Config) -> Config:
    """A card is published, and a path can name a person or a customer."""

    def short(name: str) -> str:
        return Path(name).name if Path(name).is_absolute() else name

    single = {
        "model": config.model,
        "dev": config.dev,
        "grader.function": config.grader.function,
        "region.function": config.region.function,
    }
    lists = {"data": list(map(short, config.data)), "test": list(map(short, config.test))}
    return override(config, {key: short(name) for key, name in single.items()} | lists)


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.removesuffix(chr(10))}\n{fence}"
