"""Results as people read them."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from afcurl.asking import Reply
from afcurl.files import printable
from afcurl.results import tables
from afcurl.results.attempts import Attempt, by_problem
from afcurl.results.comparison import compare, headline, reasons
from afcurl.runs import RunFolder
from afcurl.tasks.builtin import TASKS
from afcurl.tasks.data import Dataset
from afcurl.training import TrainResult

_SAMPLES = 3
_SHOWN_GRADES = 20


def training(result: TrainResult) -> list[RenderableType]:
    parts: list[RenderableType] = []
    run = RunFolder(result.out)
    if (before := result.before) and (after := result.after):
        old, new = ([Attempt(**one) for one in record["completions"]] for record in (before, after))
        samples = list({pair[0].answer: pair for pair in reversed(list(zip(old, new, strict=True)))}.values())
        comparison = compare(by_problem(new, 1), by_problem(old, 1))
        columns = [("Before", before), (f"After step {after['step']}", after)]
        parts += [
            _table(
                ["Question", "Gold", "Before", "After"],
                [[_ends(a.prompt), a.answer, _ends(a.completion), _ends(b.completion)] for a, b in samples[-_SAMPLES:]],
            ),
            drawn(tables.scores(f"{after['problems']} dev problems", columns)),
            tables.ACCURACIES,
            f"Guessing the commonest answer scores {after['guess_accuracy']:.1%}.\n",
            _verdict("", comparison),
        ]
        if (best := run.best_step()) not in (None, 0, after["step"]):
            parts.append(f"Step {best} validated best. `eval --checkpoint best` measures it.")
    command = shlex.join(["afcurl", "eval", str(result.out), "--data", _test_of(run), "--limit", "200"])
    return [*parts, f"The adapter is in {result.adapter}. Next, measure it beside its base:\n  {command}"]


def evaluation(results: Sequence[Mapping[str, Any]], folder: Path) -> list[RenderableType]:
    everyone, parts = tables.with_bases(results), list[RenderableType]()
    if len({result["data"] for result in results}) == 1:
        title = f"{results[0]['data']}, {results[0]['problems']} problems"
        parts += [drawn(tables.scores(title, [(result["model"], result) for result in everyone]))]
        parts += [drawn(_turned(tables.behaviour(everyone))), tables.ACCURACIES + "\n"]
        parts += [_verdict(f"{r['model']}, step {r['step']}. ", r) for r in results if "verdict" in r]
    else:
        across = tables.of_evaluation(results)
        parts += [*(drawn(_turned(t) if t.header[1] != "Data" else t) for t in across), tables.ACCURACIES]
    parts.append(f"The results and every completion are in {folder}.")
    if runs := list(dict.fromkeys(result["model"] for result in results if "step" in result)):
        parts.append(
            f"Next, read them on one page:\n  {shlex.join(['afcurl', 'report', *runs, '--out', 'report.html'])}"
        )
    return parts


def ablation(results: Sequence[Mapping[str, Any]], folder: Path) -> list[RenderableType]:
    return [*map(drawn, tables.of_ablation(results)), tables.ACCURACIES, f"The runs and the results are in {folder}."]


def export(run: Path, path: Path) -> list[RenderableType]:
    if path.is_dir():
        return [f"The model and its card are in {path}."]
    serve = shlex.join(["llama-server", "-m", str(path), "--port", "8080"])
    measure = shlex.join(["afcurl", "eval", str(run), "http://127.0.0.1:8080/v1", "--data", _test_of(RunFolder(run))])
    return [
        f"{path} has {path.stat().st_size / 1e6:,.0f} MB. Its card and a Modelfile for Ollama are beside it.",
        f"Next, serve it, and measure it beside the run:\n  {serve}\n  {measure} --limit 200",
    ]


def answer(reply: Reply) -> str:
    """Follows the completion."""
    if reply.extracted is not None:
        return f"\nAnswer: {reply.extracted}\n"
    return "\nNo marked answer" + (".\n" if reply.finished else ": it was cut off. Raise --max-new-tokens.\n")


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


def _test_of(run: RunFolder) -> str:
    config = run.config()
    task = config.data[0].partition(":")[0]
    return config.test[0] if config.test else task if task in (*TASKS, "gsm8k") else config.dev or "YOUR_TEST_FILE"


def _verdict(subject: str, comparison: Mapping[str, Any]) -> str:
    return "\n  ".join([subject + headline(comparison), *reasons(comparison)]) + "\n"


def _turned(table: tables.Table) -> tables.Table:
    """A terminal has more lines than columns."""
    header, *rows = zip(table.header, *table.rows, strict=True)
    return tables.Table(table.title, ["", *header[1:]], rows)


def drawn(table: tables.Table) -> RenderableType:
    body = _table(table.header, table.rows)
    return Group(printable(table.title), body) if table.title else body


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
