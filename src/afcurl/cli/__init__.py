"""The afcurl command: arguments in, tables and progress out."""

from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from json import dumps
from pathlib import Path
from typing import Annotated, Any

import typer

import afcurl
from afcurl.cli import tables
from afcurl.cli.terminal import input_questions, print_json, say, working, writer
from afcurl.config import parse_setting
from afcurl.distributed import is_follower
from afcurl.errors import AfcurlError
from afcurl.evaluation import results_folder

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

_DATA = "A file, a benchmark (math500, gsm8k:train), a hub id or a built-in task (sensors, arithmetic)."
_RECIPE = "paper, default, demo, or a TOML file."
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting. Repeats.")]
Json = Annotated[bool, typer.Option("--json", help="Write JSON Lines to standard output, and nothing else.")]
Recipe = Annotated[str, typer.Option(help=f"Take the settings from {_RECIPE}")]
Model = Annotated[str | None, typer.Option(help="A hub id or a model's folder.")]
TrainingData = Annotated[list[str] | None, typer.Option(help=f"{_DATA} Repeats.")]
Dev = Annotated[str | None, typer.Option(help="Problems for validation. Default: held out of --data.")]
Steps = Annotated[int | None, typer.Option(help="Optimiser steps.")]
BatchSize = Annotated[int | None, typer.Option(help="Problems in a step.")]
K = Annotated[int, typer.Option(help="Completions for each problem.")]
Limit = Annotated[int | None, typer.Option(help="Measure on the first N problems.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
Checkpoint = Annotated[str, typer.Option(help="Of a run: last, best or a step.")]
MaxNewTokens = Annotated[int | None, typer.Option(help="The longest completion.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"afcurl {version('afcurl')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Teach a small language model to finish its answer and get it right."""


@app.command()
def train(
    recipe: Annotated[str, typer.Argument(help=_RECIPE)] = "default",
    model: Model = None,
    data: TrainingData = None,
    dev: Dev = None,
    out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("run"),
    steps: Steps = None,
    batch_size: BatchSize = None,
    max_new_tokens: MaxNewTokens = None,
    save_every: Annotated[int | None, typer.Option(help="Steps between checkpoints.")] = None,
    seed: Annotated[int | None, typer.Option(help="Decides every random draw.")] = None,
    settings: Settings = None,
) -> None:
    """Train a LoRA adapter. The same command resumes the run."""
    with working() as progress:
        result = afcurl.train(
            recipe,
            model=model,
            data=data or None,
            dev=dev,
            out=out,
            steps=steps,
            batch_size=batch_size,
            max_new_tokens=max_new_tokens,
            save_every=save_every,
            seed=seed,
            settings=_parsed(settings),
            progress=progress,
        )
    if not is_follower():
        say(*tables.training(result))


@app.command("eval")
def evaluate(
    models: Annotated[list[str], typer.Argument(metavar="MODEL_OR_RUN...", help="Hub ids, folders, runs or servers.")],
    data: Annotated[list[str], typer.Option(help=f"{_DATA} `paper` is its ten benchmarks. Repeats.")],
    k: K = 1,
    limit: Limit = None,
    max_new_tokens: MaxNewTokens = None,
    checkpoint: Checkpoint = "last",
    base: Annotated[bool, typer.Option(help="Also measure each run's base, and compare.")] = True,
    recipe: Annotated[str | None, typer.Option(help=f"Take the prompt and sampling from {_RECIPE}")] = None,
    out: Annotated[Path | None, typer.Option(help="For the results. Default: RUN/eval, or afcurl-eval.")] = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Measure models and runs, all with the prompt and sampling of the first run named. The same command resumes."""
    with working() as progress:
        results = afcurl.evaluate(
            models,
            data,
            k=k,
            limit=limit,
            max_new_tokens=max_new_tokens,
            checkpoint=checkpoint,
            base=base,
            recipe=recipe,
            out=out,
            settings=_parsed(settings),
            progress=progress,
        )
    if not is_follower():
        print_json(results) if json else say(*tables.evaluation(results, results_folder(models, out)))


@app.command()
def ablate(
    recipe: Annotated[str, typer.Argument(help=_RECIPE)] = "paper",
    model: Model = None,
    data: TrainingData = None,
    dev: Dev = None,
    test: Annotated[list[str] | None, typer.Option(help="Measure on this, not on the dev problems. Repeats.")] = None,
    out: Annotated[Path, typer.Option(help="For the runs and the results.")] = Path("ablation"),
    seeds: Annotated[int, typer.Option(help="Runs of each arm.")] = 3,
    arm: Annotated[
        list[str] | None, typer.Option(metavar="NAME:KEY=VALUE", help="A setting of an arm of your own. Repeats.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run only these arms. Repeats.")] = None,
    steps: Steps = None,
    batch_size: BatchSize = None,
    max_new_tokens: MaxNewTokens = None,
    k: K = 1,
    limit: Limit = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Compare plain, answer-only, curriculum-only and full training over seeds. The same command resumes."""
    with working() as progress:
        results = afcurl.ablate(
            recipe,
            model=model,
            data=data or None,
            dev=dev,
            test=test or None,
            out=out,
            seeds=seeds,
            arms=_arms(arm or []),
            only=only,
            steps=steps,
            batch_size=batch_size,
            max_new_tokens=max_new_tokens,
            k=k,
            limit=limit,
            settings=_parsed(settings),
            progress=progress,
        )
    print_json(results) if json else say(*tables.ablation(results, out))


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs' folders.")],
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
) -> None:
    """Write one page that says what training did. It works offline."""
    with working():
        page = afcurl.report(runs, out=out)
    say(f"The report is in {page}.")


@app.command()
def export(
    run: Run,
    format: Annotated[str, typer.Option(help="adapter, merged or gguf.")],
    out: Annotated[Path, typer.Option(help="A new folder, or FILE.gguf.")],
    checkpoint: Checkpoint = "last",
    precision: Annotated[
        str | None, typer.Option(help="gguf: f16 (default) or q8_0. merged: float32, bfloat16 or float16.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Write the trained model in a form that needs no afcurl, with its model card."""
    with working():
        path = afcurl.export(
            run, format=format, out=out, checkpoint=checkpoint, precision=precision, settings=_parsed(settings)
        )
    say(*tables.export(run, path))


@app.command()
def ask(
    run: Run,
    question: Annotated[str, typer.Argument(help="Without one, each line of standard input is a question.")] = "-",
    checkpoint: Checkpoint = "last",
    max_new_tokens: MaxNewTokens = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Show the trained model's completion as it is written, and the answer in it."""
    write = writer()
    with working():
        options = {"checkpoint": checkpoint, "max_new_tokens": max_new_tokens, "settings": _parsed(settings)}
        asking = partial[Any](afcurl.ask, run, on_text=None if json else write, **options)
        for reply in asking(input_questions()) if question == "-" else [asking(question)]:
            write(dumps(asdict(reply)) + "\n" if json else tables.answer(reply))


@app.command("data")
def show_data(
    source: Annotated[str, typer.Argument(metavar="D", help=_DATA)],
    recipe: Recipe = "default",
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Show the problems as they are understood."""
    with working():
        dataset = afcurl.data(source, recipe=recipe, settings=_parsed(settings))
    if json:
        print_json({"prompt": p.prompt, "answer": p.answer, "choices": p.choices} for p in dataset.problems)
    else:
        say(*tables.dataset(dataset))


@app.command()
def grade(
    file: Annotated[Path, typer.Argument(help="With the columns completion, and answer or gold.")],
    recipe: Recipe = "default",
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Grade completions that were made elsewhere."""
    with working():
        results = afcurl.grade(file, recipe=recipe, settings=_parsed(settings))
    print_json(results) if json else say(*tables.grades(results))


@app.command()
def bench(
    model: Annotated[str | None, typer.Option(help="A hub id or a folder. Default: SmolLM2-135M-Instruct.")] = None,
    shape: Annotated[str | None, typer.Option(help="Random weights: paper, smollm2-135m or smollm2-360m.")] = None,
    data: Annotated[str | None, typer.Option(help=f"{_DATA} Default: arithmetic.")] = None,
    steps: Annotated[int, typer.Option(help="Steps to time.")] = 2,
    batch_size: Annotated[int | None, typer.Option(help="Default: 16, or 1 for a shape.")] = None,
    max_new_tokens: Annotated[int | None, typer.Option(help="Default: 192, or 512 for a shape.")] = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Measure this machine's training speed and peak memory."""
    with working() as progress:
        result = afcurl.bench(
            model,
            shape=shape,
            data=data,
            steps=steps,
            batch_size=batch_size,
            max_new_tokens=max_new_tokens,
            settings=_parsed(settings),
            progress=progress,
        )
    print_json([result]) if json else say(*tables.benchmark(result))


def _parsed(settings: list[str] | None) -> dict[str, Any]:
    return dict(map(parse_setting, settings or []))


def _arms(texts: list[str]) -> dict[str, dict[str, Any]]:
    arms: dict[str, dict[str, Any]] = {}
    for text in texts:
        name, _, setting = text.partition(":")
        if "=" not in setting:
            raise AfcurlError(f"--arm takes NAME:KEY=VALUE, such as fast:optimizer.lr=1e-3, but was given '{text}'.")
        arms.setdefault(name.strip(), {}).update(_parsed([setting]))
    return arms


def main() -> None:
    app(prog_name="afcurl")
