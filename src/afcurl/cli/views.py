"""Results as people read them."""

import json
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from afcurl.api.ask import Reply
from afcurl.core import types
from afcurl.core.config.listing import Setting
from afcurl.core.files import printable
from afcurl.core.types import Problem
from afcurl.reports.summary import Summary
from afcurl.results import tables
from afcurl.results.arms import ArmResult
from afcurl.results.pairing import Pairing, settings_table
from afcurl.results.result import Result, with_bases
from afcurl.results.verdict import Verdict
from afcurl.tasks.dataset import Dataset
from afcurl.tasks.kind import Kind
from afcurl.trainer.launch import TrainResult

_SAMPLES = 3
_SHOWN_GRADES = _SHOWN_LABELS = 20
_UNKNOWN_TEST = "YOUR_TEST_FILE"
_COLOURS = {"wins": "bold green", "loses": "bold red"}


def training(run: TrainResult, summary: Summary, test: str | None) -> list[RenderableType]:
    parts: list[RenderableType] = [drawn(summary.survey.table())] if summary.survey else []
    if (result := summary.result) and result.base:
        named = replace(result, model=f"After step {result.step}", base=replace(result.base, model="Before"))
        parts += [
            _examples(summary, result.scores.has_golds),
            *map(drawn, tables.of_kind(result, "on the dev problems")),
            drawn(tables.scores(f"{result.scores.problems} dev problems", [named])),
            *_paragraph(tables.accuracies_of([result])),
            *([drawn(summary.stages)] if summary.stages else []),
        ]
    if result and result.step != run.steps and not summary.has_learned_dev:
        parts.append(f"Step {result.step} of {run.steps} validated best, so it is what eval, predict and export use.")
        if result.step == 0 and summary.survey:
            parts.append("No step beat the control, so your best model is the untrained one with the control's prompt.")
        elif result.step == 0:
            parts.append("That is the model before training: this run has not improved it.")
    if summary.better_step:
        parts.append(f"Step {summary.better_step} validated best. `eval --checkpoint best` measures it.")
    limit = ["--limit", "200"] if test and not Path(test).exists() else []  # A whole benchmark can take hours.
    command = shlex.join(["afcurl", "eval", str(run.out), "--data", test or _UNKNOWN_TEST, *limit])
    return [
        *parts,
        f"The adapter is in {run.adapter}.\n",
        *(_verdict("", verdict) for verdict in summary.verdicts),
        f"To measure it on a test set:\n  {command}",
    ]


def evaluation(results: Sequence[Result], folder: Path) -> list[RenderableType]:
    if len({result.data for result in results}) == 1:
        shown = [table for result in results for table in tables.of_kind(result)]
        shown.append(tables.scores(f"{results[0].data}, {results[0].scores.problems} problems", results))
        if working := tables.with_working(with_bases(results)):
            shown.append(_turned(tables.behaviour(working)))
    else:
        across = tables.of_evaluation(results)
        shown = [_turned(t) if t.header[0] == "Model" and t.header[1] != "Data" else t for t in across]
    parts = [*map(drawn, shown), *_paragraph(tables.accuracies_of(results))]
    parts += [_verdict(f"{r.model}, step {r.step}. ", r.verdict) for r in results if r.verdict]
    for result in results:
        parts += _pairing(result.pairing, result.data) if result.pairing else []
    parts.append(f"The results and every completion are in {folder}.")
    if runs := list(dict.fromkeys(result.model for result in results if result.step is not None)):
        parts.append(f"To read them on one page:\n  {shlex.join(['afcurl', 'report', *runs, '--out', 'report.html'])}")
    return parts


def ablation(results: Sequence[ArmResult], folder: Path) -> list[RenderableType]:
    words = _paragraph(tables.accuracies_of(results[0].runs))
    return [*map(drawn, tables.of_ablation(results)), *words, f"The runs and the results are in {folder}."]


def export(run: Path, path: Path, test: str | None) -> list[RenderableType]:
    if path.is_dir():
        return [f"The model and its card are in {path}."]
    serve = shlex.join(["llama-server", "-m", str(path), "--port", "8080"])
    measure = shlex.join(["afcurl", "eval", str(run), "http://127.0.0.1:8080/v1", "--data", test or _UNKNOWN_TEST])
    return [
        f"{path} has {path.stat().st_size / 1e6:,.1f} MB. Its card and a Modelfile for Ollama are beside it.",
        f"Next, serve it, and measure it beside the run:\n  {serve}\n  {measure} --limit 200",
    ]


def predictions(rows: Sequence[Mapping[str, Any]], kind: Kind, out: Path, with_accepted: bool) -> list[RenderableType]:
    answered = [row for row in rows if row["prediction"] is not None]
    lines = [f"{len(answered):,} of {len(rows):,} rows have a prediction, in {out}."]
    if counts := Counter(name for row in answered for name in kind.counted_as(row["prediction"])):
        lines.append(f"Answers: {_counted(counts)}.")
    if answered:
        lines.append(f"Mean confidence: {fmean(row['confidence'] for row in answered):.1%}.")
    if with_accepted:
        lines.append(f"{sum(row['accepted'] for row in rows):,} are accepted.")
    return [*lines]


def settings(listed: Iterable[Setting]) -> list[RenderableType]:
    table = _table(["Setting", "Value", "Meaning"], [[one.key, one.as_typed, one.meaning] for one in listed])
    table.columns[0].no_wrap = True
    return [table, "Change one with --set KEY=VALUE, or several in a TOML file."]


def answer(reply: Reply) -> str:
    """Follows the completion."""
    if reply.extracted is not None:
        return f"\nAnswer: {reply.extracted}\nConfidence: {reply.confidence:.0%}\n"
    return "\nNo marked answer" + (".\n" if reply.finished else ": it was cut off. Raise --max-new-tokens.\n")


def dataset(data: Dataset) -> list[RenderableType]:
    solved, reader, kind = data.solutions, data.task.reader, data.task.kind.of_golds
    facts = {
        "Rows read": f"{data.rows:,}",
        "Problems": f"{len(data.problems):,}",
        "Question": reader.template.replace("\n", "\\n"),
        "Answer": reader.answer,
        "Kind of answer": kind.description,
        "Worked solutions": f"{solved:,}, from {data.solution_column}" if solved else "",
        "Left out": "; ".join(data.left_out),
        "Unused columns": ", ".join(reader.unused),
        "Labels": _counted(data.labels),
        "An answer is": "" if data.labels or kind.in_words() == kind.description else _ends(kind.in_words(), 600),
        "Duplicate questions": f"{data.duplicates:,}",
        "Rows skipped": f"{len(data.skipped):,}",
    }
    shown = islice((problem for problem in data.problems if problem.solution or not solved), _SAMPLES)
    samples = [[one.origin, _ends(one.asked, 300), _ends(_golds(one)), _ends(one.solution, 300)] for one in shown]
    width = 4 if solved else 3
    return [
        *(f"{name}: {value}" for name, value in facts.items() if value),
        *(f"  {reason}" for reason in data.skipped),
        _table(["From", "Question", "Answer", "Solution"][:width], [sample[:width] for sample in samples]),
    ]


def problem_record(problem: Problem) -> dict[str, Any]:
    own = {"system": problem.system, "also": problem.also, "solution": problem.solution}
    own["tools"] = problem.tools and json.loads(problem.tools)
    record = {"prompt": problem.prompt, "answer": problem.answer, "choices": problem.choices}
    return record | {name: value for name, value in own.items() if value}


def grades(results: Sequence[Mapping[str, Any]]) -> list[RenderableType]:
    scored = [result for result in results if "terms" in result]
    terms = {name: fmean(one["terms"][name] for one in scored) for name in (scored[0]["terms"] if scored else ())}
    means: list[RenderableType] = [f"Mean of {name}: {value:.3f}" for name, value in terms.items()]
    if any(result["correct"] is None for result in results):
        return [*means, "--json gives every row."]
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
    mistakes = [_table(["Wrong row", "Gold", "Extracted"], wrong[:_SHOWN_GRADES])] if wrong else []
    return [*mistakes, *means, summary]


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


def _golds(problem: Problem) -> str:
    return " | ".join([problem.answer, *(() if problem.choices else problem.also)])


def _counted(counts: Counter[str]) -> str:
    more = f", and {len(counts) - _SHOWN_LABELS:,} more" if len(counts) > _SHOWN_LABELS else ""
    return ", ".join(f"{label} ({count})" for label, count in counts.most_common(_SHOWN_LABELS)) + more


def _examples(summary: Summary, has_golds: bool) -> RenderableType:
    rows = [[_ends(a.prompt), _ends(a.answer), _ends(a.completion), _ends(b.completion)] for a, b in summary.examples]
    if has_golds:
        return _table(["Question", "Gold", "Before", "After"], rows)
    return _table(["Question", "Before", "After"], [[question, before, after] for question, _, before, after in rows])


def _verdict(subject: str, verdict: Verdict) -> RenderableType:
    headline, *lines = map(printable, verdict.lines)
    coloured = headline, _COLOURS.get(verdict.outcome, "bold")
    return Text.assemble(printable(subject), coloured, *(f"\n  {line}" for line in lines), "\n")


def _pairing(pairing: Pairing, data: str) -> list[RenderableType]:
    names = pairing.first, pairing.second
    gains = [problem for problem in pairing.changed if problem.is_gain][:_SAMPLES]
    losses = [problem for problem in pairing.changed if not problem.is_gain][:_SAMPLES]
    rows = [[_ends(text) for text in (one.question, one.gold, one.first, one.second)] for one in (*gains, *losses)]
    changed = types.Table("Some of the problems that changed", ["Question", "Gold", *names], rows)
    shown = [table for table in (settings_table(names, pairing.settings), changed) if table.rows]
    return [f"On {data}: " + "\n  ".join(pairing.lines) + "\n", *map(drawn, shown)]


def _paragraph(text: str) -> list[RenderableType]:
    return [text + "\n"] if text else []


def _turned(table: types.Table) -> types.Table:
    """A terminal has more lines than columns."""
    header, *rows = zip(table.header, *table.rows, strict=True)
    return types.Table(table.title, ["", *header[1:]], rows)


def drawn(table: types.Table) -> RenderableType:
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
