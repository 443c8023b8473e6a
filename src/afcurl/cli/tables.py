"""Results as people read them."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Table

from afcurl.cli.terminal import printable
from afcurl.runs import RunFolder
from afcurl.tasks.builtin import TASKS
from afcurl.tasks.data import Dataset
from afcurl.training import TrainResult

_SAMPLES = 3
_SHOWN_GRADES = 20
_ACCURACIES = (
    "Accuracy needs a marked answer. Lenient also reads an unmarked one, and forced makes the model give one.\n"
    "The higher of a base model's two is its control: only a gain over that is skill, not format."
)


def training(result: TrainResult) -> list[RenderableType]:
    parts: list[RenderableType] = []
    if (before := result.before) and (after := result.after):
        pairs = list(zip(before["completions"], after["completions"], strict=True))
        samples = list({old["answer"]: (old, new) for old, new in reversed(pairs)}.values())[-_SAMPLES:]
        control = max(before["lenient_accuracy"], before["forced_accuracy"])
        parts += [
            _table(
                ["Question", "Gold", "Before", "After"],
                [
                    [_ends(old["prompt"]), old["answer"], _ends(old["completion"]), _ends(new["completion"])]
                    for old, new in samples
                ],
            ),
            _scores(f"{after['problems']} dev problems", {"Before": before, f"After step {after['step']}": after}),
            _ACCURACIES,
            f"The control is {control:.1%}. Guessing the commonest answer scores {after['guess_accuracy']:.1%}.\n",
        ]
    config = RunFolder(result.out).config()
    task = config.data[0].partition(":")[0]
    test = config.test[0] if config.test else task if task in (*TASKS, "gsm8k") else config.dev or "YOUR_TEST_FILE"
    command = shlex.join(["afcurl", "eval", config.model, str(result.out), "--data", test, "--limit", "200"])
    return [*parts, f"The adapter is in {result.adapter}. Next, measure it beside its base:\n  {command}"]


def evaluation(results: Sequence[Mapping[str, Any]]) -> list[RenderableType]:
    parts: list[RenderableType] = []
    for name in dict.fromkeys(result["data"] for result in results):
        on_data = [result for result in results if result["data"] == name]
        parts.append(_scores(f"{name}, {on_data[0]['problems']} problems", {r["model"]: r for r in on_data}))
    return [*parts, _ACCURACIES]


def dataset(data: Dataset) -> list[RenderableType]:
    facts = {
        "Problems": f"{len(data.problems):,}",
        "Question": data.prompt_from.replace("\n", "\\n"),
        "Answer": data.answer_from,
        "Unused columns": ", ".join(data.unused_columns),
        "Labels": ", ".join(f"{label} ({count})" for label, count in data.labels.most_common(20)),
        "Duplicate questions": f"{data.duplicates:,}",
        "Rows skipped": f"{len(data.skipped):,}",
    }
    samples = [
        [problem.origin, _ends(problem.prompt, 300), _ends(problem.answer)] for problem in data.problems[:_SAMPLES]
    ]
    return [
        *(f"{name}: {value}" for name, value in facts.items() if value),
        *(f"  {reason}" for reason in data.skipped),
        _table(["From", "Question", "Answer"], samples),
    ]


def grades(results: Sequence[Mapping[str, Any]]) -> list[RenderableType]:
    wrong = [
        [
            str(number),
            _ends(result["answer"] or ""),
            _ends(result["extracted"] or f"({result.get('error', 'no marked answer')})"),
        ]
        for number, result in enumerate(results, 1)
        if not result["correct"]
    ]
    right, boxed = (sum(result[key] for result in results) for key in ("correct", "boxed"))
    summary = f"{right} of {len(results)} correct ({right / len(results):.1%}), {boxed} boxed. --json gives every row."
    return [_table(["Wrong row", "Gold", "Extracted"], wrong[:_SHOWN_GRADES]), summary] if wrong else [summary]


def benchmark(result: Mapping[str, Any]) -> list[RenderableType]:
    lines = {
        "Runs on": "{device}, {dtype}, quantize {quantize}, {threads} threads",
        "Work": "{steps} steps of {batch_size}: {prompt_tokens:,} prompt and {tokens:,} sampled tokens",
        "Sampling": "{sampling_tokens_per_second:.1f} tokens/s",
        "Update": "{update_tokens_per_second:.1f} tokens/s",
        "Whole step": "{step_tokens_per_second:.1f} tokens/s, {step_seconds:.1f} s a step",
        "Products alone": "{limit_tokens_per_second:.1f} tokens/s, of which the step has {share_of_limit:.0%}",
        "Machine": "{matmul_gflops:.0f} GFLOP/s, {bandwidth_gb_per_second:.0f} GB/s",
        "Sampler-trainer gap": "{logprob_gap:.4f} nats a token",
        "Peak memory": "{peak_gb:.2f} GB, estimated at {plan[estimate_gb]:.2f}",
        "Plan": "{plan[slots]} slots, micro-batches of {plan[micro_batch_tokens]}, checkpointing {plan[checkpointing]}",
    }
    table = _table(["", result["model"]], [[name, form.format_map(result)] for name, form in lines.items()])
    return [table, "Every rate counts sampled tokens only."]


def _scores(title: str, columns: Mapping[str, Mapping[str, Any]]) -> Table:
    lines = {
        "Accuracy": "{accuracy:.1%}",
        "  95% interval": "{accuracy_low:.1%} to {accuracy_high:.1%}",
        "Lenient accuracy": "{lenient_accuracy:.1%}",
        "Forced accuracy": "{forced_accuracy:.1%}",
        "Boxed": "{boxed_rate:.1%}",
        "Finished": "{finished_rate:.1%}",
        "Mean tokens": "{mean_tokens:.1f}",
        "Mean characters": "{mean_chars:.1f}",
    }
    return _table([title, *columns], [[name, *map(form.format_map, columns.values())] for name, form in lines.items()])


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(printable(name), overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    return table


def _ends(text: str, width: int = 120) -> str:
    """One line, with the middle left out: an answer stands at the end."""
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[: width // 3]} ... {line[-2 * width // 3 :]}"
