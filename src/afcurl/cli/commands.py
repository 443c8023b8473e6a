"""Each command parses its arguments, calls its verb, and prints."""

import atexit
import gc
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from json import dumps
from pathlib import Path
from typing import Annotated, Any

import typer

import afcurl
from afcurl.cli import views
from afcurl.cli.options import (
    DATA,
    RECIPE,
    BatchSize,
    Budget,
    Checkpoint,
    Dev,
    Init,
    Json,
    K,
    Limit,
    MaxNewTokens,
    Model,
    Recipe,
    RecipeArgument,
    Run,
    SaveEvery,
    Seed,
    Settings,
    Steps,
    Target,
    Teacher,
    TrainingCap,
    TrainingData,
    one_target,
    parsed_arms,
    parsed_settings,
)
from afcurl.cli.terminal import input_questions, print_json, say, use_utf8, working, writer
from afcurl.core.config.listing import listed
from afcurl.core.distributed import is_follower
from afcurl.reports.summary import likely_test_data, summary_of
from afcurl.runs.folder import RunFolder
from afcurl.runs.recipes import read_recipe

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _command(name: str, example: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The list of commands would cut a summary to one line. \\b keeps an example from being wrapped."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        summary = (function.__doc__ or "").partition("\n")[0]
        return app.command(name, short_help=summary, epilog=f"\b\nExample:\n  afcurl {name} {example}")(function)

    return register


def _show_version(asked: bool) -> None:
    if asked:
        print(f"afcurl {version('afcurl')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Teach a small language model to finish its answer and get it right."""


@_command("train", "--data table.csv --target Failure --out run")
def train(
    recipe: RecipeArgument = "default",
    model: Model = None,
    data: TrainingData = None,
    dev: Dev = None,
    target: Target = None,
    budget: Budget = None,
    max_mb: Annotated[
        float | None,
        typer.Option(metavar="MB", help="Cut the model down so that its GGUF file fits.", show_default="no limit"),
    ] = None,
    layers: Annotated[
        int | None, typer.Option(metavar="N", help="Train and ship only the first N layers.", show_default="all")
    ] = None,
    teacher: Teacher = None,
    init: Init = None,
    out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("run"),
    steps: Steps = None,
    batch_size: BatchSize = None,
    max_new_tokens: TrainingCap = None,
    save_every: SaveEvery = None,
    seed: Seed = None,
    settings: Settings = None,
) -> None:
    """Train a LoRA adapter. The same command resumes the run."""
    with working() as progress:
        result = afcurl.train(
            recipe,
            model=model,
            data=data or None,
            dev=dev,
            target=one_target(target),
            budget=budget,
            max_mb=max_mb,
            layers=layers,
            teacher=teacher,
            init=init,
            out=out,
            steps=steps,
            batch_size=batch_size,
            max_new_tokens=max_new_tokens,
            save_every=save_every,
            seed=seed,
            settings=parsed_settings(settings),
            progress=progress,
        )
        shown = [] if is_follower() else views.training(result, summary_of(out), likely_test_data(out))
    say(*shown)


@_command("eval", "run --data mine-test.csv")
def evaluate(
    models: Annotated[list[str], typer.Argument(metavar="MODEL_OR_RUN...", help="Hub ids, folders, runs or servers.")],
    data: Annotated[list[str], typer.Option(help=f"{DATA} `paper` is its ten benchmarks. Repeats.")],
    k: K = 1,
    limit: Limit = None,
    max_new_tokens: MaxNewTokens = None,
    checkpoint: Checkpoint = "auto",
    base: Annotated[bool, typer.Option(help="Also measure each run's base, and compare.")] = True,
    recipe: Annotated[
        str | None,
        typer.Option(help=f"Take the prompt and sampling from {RECIPE}", show_default="each run's own, or default"),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="For the results.", show_default="RUN/eval, or afcurl-eval")] = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Measure models and runs, and compare each run with its base.

    Each run is asked in its own way, and any other model as the first run is. The same command resumes.
    """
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
            settings=parsed_settings(settings),
            progress=progress,
        )
    if not is_follower():
        print_json(results) if json else say(*views.evaluation(results.typed, results.folder))


@_command("ablate", "paper --data mine.csv --seeds 3 --out ablation")
def ablate(
    recipe: RecipeArgument = "paper",
    model: Model = None,
    data: TrainingData = None,
    dev: Dev = None,
    test: Annotated[
        list[str] | None, typer.Option(help="Measure on this. Repeats.", show_default="the dev problems")
    ] = None,
    init: Init = None,
    out: Annotated[Path, typer.Option(help="For the runs and the results.")] = Path("ablation"),
    seeds: Annotated[int, typer.Option(help="Runs of each arm.")] = 3,
    arm: Annotated[
        list[str] | None, typer.Option(metavar="NAME:KEY=VALUE", help="A setting of an arm of your own. Repeats.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run only these arms. Repeats.", show_default="all but grpo"),
    ] = None,
    steps: Steps = None,
    batch_size: BatchSize = None,
    max_new_tokens: TrainingCap = None,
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
            init=init,
            out=out,
            seeds=seeds,
            arms=parsed_arms(arm or []),
            only=only,
            steps=steps,
            batch_size=batch_size,
            max_new_tokens=max_new_tokens,
            k=k,
            limit=limit,
            settings=parsed_settings(settings),
            progress=progress,
        )
    print_json(results) if json else say(*views.ablation(results.typed, out))


@_command("report", "run --out report.html")
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs' folders.")],
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
) -> None:
    """Write one page that says what training did. It works offline."""
    with working():
        page = afcurl.report(runs, out=out)
    say(f"The report is in {page}.")


@_command("export", "run --format gguf --precision q8_0 --out model.gguf")
def export(
    run: Run,
    format: Annotated[
        str | None, typer.Option(help="adapter, merged or gguf.", show_default="adapter, or gguf after --max-mb")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder, or FILE.gguf.", show_default="none")] = None,
    push: Annotated[
        str | None, typer.Option(metavar="OWNER/NAME", help="Put it on the Hugging Face Hub.", show_default="none")
    ] = None,
    public: Annotated[bool, typer.Option("--public", help="Let everyone see what is pushed.")] = False,
    checkpoint: Checkpoint = "auto",
    precision: Annotated[
        str | None,
        typer.Option(
            help="gguf: f16, q8_0 or q4_0. merged: float32, bfloat16 or float16.", show_default="f16, or the base's"
        ),
    ] = None,
    check: Annotated[bool, typer.Option(help="Run a GGUF file on dev rows, and refuse one that is worse.")] = True,
    settings: Settings = None,
) -> None:
    """Write the trained model in a form that needs no afcurl, with its model card."""
    with working():
        path = afcurl.export(
            run,
            format=format,
            out=out,
            push=push,
            public=public,
            checkpoint=checkpoint,
            precision=precision,
            check=check,
            settings=parsed_settings(settings),
        )
    say(*views.export(run, path, likely_test_data(run)) if isinstance(path, Path) else [path])


@_command("ask", 'run "Pump A: 72 C. What now?"')
def ask(
    run: Run,
    question: Annotated[str, typer.Argument(help="Without one, each line of standard input is a question.")] = "-",
    checkpoint: Checkpoint = "auto",
    max_new_tokens: MaxNewTokens = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Show the trained model's completion as it is written, and the answer in it."""
    write = writer()
    with working():
        options = {"checkpoint": checkpoint, "max_new_tokens": max_new_tokens, "settings": parsed_settings(settings)}
        asking = partial[Any](afcurl.ask, run, on_text=None if json else write, **options)
        for reply in asking(input_questions()) if question == "-" else [asking(question)]:
            write(dumps(asdict(reply)) + "\n" if json else views.answer(reply))


@_command("predict", "run new-rows.csv --out predictions.csv")
def predict(
    run: Run,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Rows like those of training. They need no answers.")],
    out: Annotated[Path, typer.Option(help="A .csv, .tsv, .jsonl or .json file.")] = Path("predictions.csv"),
    accept: Annotated[
        float | None,
        typer.Option(
            metavar="P",
            help="Add the column accepted, from the confidence at which dev has this share right.",
            show_default="none",
        ),
    ] = None,
    recall: Annotated[
        str | None,
        typer.Option(metavar="LABEL=P", help="Give this label until dev has this recall of it.", show_default="none"),
    ] = None,
    checkpoint: Checkpoint = "auto",
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Write every row of a file back with a prediction and its confidence."""
    with working() as progress:
        rows = afcurl.predict(
            run,
            file,
            out=out,
            accept=accept,
            recall=recall,
            checkpoint=checkpoint,
            settings=parsed_settings(settings),
            progress=progress,
        )
    kind = RunFolder(run).task().kind.of_golds
    print_json(rows) if json else say(*views.predictions(rows, kind, out, accept is not None))


@_command("data", "mine.csv --set columns.answer=action")
def show_data(
    source: Annotated[str, typer.Argument(metavar="D", help=DATA)],
    target: Target = None,
    recipe: Recipe = "default",
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Show the problems as they are understood."""
    with working():
        dataset = afcurl.data(source, target=one_target(target), recipe=recipe, settings=parsed_settings(settings))
    if json:
        print_json(map(views.problem_record, dataset.problems))
    else:
        say(*views.dataset(dataset))


@_command("grade", "completions.jsonl --json")
def grade(
    file: Annotated[Path, typer.Argument(help="With the columns completion, and answer or gold.")],
    recipe: Recipe = "default",
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Grade completions that were made elsewhere."""
    with working():
        results = afcurl.grade(file, recipe=recipe, settings=parsed_settings(settings))
    print_json(results) if json else say(*views.grades(results))


@_command("settings", "demo --set optimizer.lr=1e-4")
def show_settings(recipe: RecipeArgument = "default", settings: Settings = None, json: Json = False) -> None:
    """List every setting of a recipe, with its value and meaning."""
    with working():
        everything = list(listed(read_recipe(recipe, parsed_settings(settings)).config))
    print_json(one._asdict() for one in everything) if json else say(*views.settings(everything))


@_command("bench", "--shape paper --set runtime.memory_gb=5")
def bench(
    model: Annotated[
        str | None, typer.Option(help="A hub id or a folder.", show_default="SmolLM2-135M-Instruct")
    ] = None,
    shape: Annotated[str | None, typer.Option(help="Random weights: paper, smollm2-135m or smollm2-360m.")] = None,
    data: Annotated[str | None, typer.Option(help=DATA, show_default="arithmetic")] = None,
    steps: Annotated[int, typer.Option(help="Steps to time.")] = 2,
    batch_size: Annotated[
        int | None, typer.Option(help="Problems in a step.", show_default="16, or 1 for a shape")
    ] = None,
    max_new_tokens: Annotated[
        int | None, typer.Option(help="The longest completion.", show_default="192, or 512 for a shape")
    ] = None,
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
            settings=parsed_settings(settings),
            progress=progress,
        )
    print_json([result]) if json else say(*views.benchmark(result))


def main() -> None:
    # Importing torch and transformers makes a million objects, which would be walked again and again, and at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    use_utf8()
    app(prog_name="afcurl")
