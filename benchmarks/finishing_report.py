"""The table and the picture of finishing.py, from whichever of its figures exist so far.

    python benchmarks/finishing_report.py runs/finishing/figures finishing.svg

The published figures are those of the paper's Table 2, for its own model on GSM8K.
"""

import json
import sys
from itertools import combinations
from math import sqrt
from pathlib import Path
from statistics import fmean, stdev, variance

from reproduce import TABLE_2
from scipy.stats import t as student

from afcurl.core.config import load_config
from afcurl.core.stats import wilson_interval
from afcurl.core.types import Table
from afcurl.evals.arms import PAPERS_ARMS
from afcurl.reports.charts import LineChart, Phase, Series, smoothed
from afcurl.reports.page import TEMPLATES
from afcurl.results.writing import as_markdown

UNCHANGED = "paper, unchanged"
COLOURS = {"plain": "#848d97", "answer-only": "#dd6b12", "curriculum-only": "#12967a", "full": "#2274d0"}
WINDOW = 9  # steps in a moving mean
MEASURES = {"accuracy": "accuracy", "boxed_rate": "marked", "mean_tokens": "tokens"}
STYLE = (
    "text { font: 11px sans-serif; fill: #59626d } .title { font-weight: bold; fill: #1b1f24 }"
    ".grid { stroke: #d9dde2 }"
    ".phase rect { fill: #59626d; opacity: .1 } .phase line { stroke: #59626d; stroke-dasharray: 2 3 }"
    "polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round }"
)


def read_results(folder):
    """Return the results on the test problems: those of the base by name, and those of each arm by seed."""
    results = {path.stem: json.loads(path.read_bytes()) for path in sorted(folder.glob("*-test.json"))}
    arms = {arm: [own for name, own in results.items() if name.startswith(f"{arm}-")] for arm in PAPERS_ARMS}
    arms[UNCHANGED] = [results["unchanged-test"]] if "unchanged-test" in results else []
    return results, {arm: runs for arm, runs in arms.items() if runs}


def row(name, runs, published=None, accuracy="accuracy"):
    def mean(key):
        return fmean(run["scores"][key] for run in runs)

    # The seeds meet the same problems, so the interval counts each problem once.
    low, high = wilson_interval(mean(accuracy), runs[0]["scores"]["problems"])
    by_seed = ", ".join(f"{100 * run['scores'][accuracy]:.1f}" for run in runs) if len(runs) > 1 else ""
    is_forced = accuracy != "accuracy"
    marked = ["", ""] if is_forced else [f"{100 * mean('boxed_rate'):.0f}", f"{100 * mean('after_thought'):.0f}"]
    lengths = [f"{mean('mean_tokens'):.0f}", f"{mean('mean_think_chars'):.0f}"]
    papers = "{:.0%}, {:.0%}, {:.0f}".format(*TABLE_2[published][0]).replace("%", "") if published else ""
    return [
        name,
        f"{100 * mean(accuracy):.1f} ({100 * low:.1f} to {100 * high:.1f})",
        by_seed,
        *marked,
        *lengths,
        papers,
    ]


def table(results, arms):
    rows = []
    if at_limit := results.get("base-limit-test"):
        rows.append(row(f"The base, in {at_limit['scores']['max_new_tokens']} tokens", [at_limit], "base"))
        rows.append(row("The same, forced to answer", [at_limit], accuracy="forced_accuracy"))
    if with_room := results.get("base-room-test"):
        rows.append(row(f"The base, in {with_room['scores']['max_new_tokens']:,} tokens", [with_room]))
    rows += [row(arm, runs, arm if arm in TABLE_2 else None) for arm, runs in arms.items()]
    header = ["", "Accuracy", "By seed", "Marked", "After a closed thought", "Tokens", "Characters of thought"]
    return Table("The test problems", [*header, "The paper: accuracy, marked, characters of reply"], rows)


def differences(arms):
    """Say which differences exceed the seeds' spread, by a t-test on the variance pooled over the arms."""
    seeded = {arm: runs for arm, runs in arms.items() if len(runs) > 1}
    if len(seeded) < 2:
        return ["Too few seeds are done to compare the arms."]
    lines = []
    for key, name in MEASURES.items():
        values = {arm: [run["scores"][key] for run in runs] for arm, runs in seeded.items()}
        freedom = sum(len(own) - 1 for own in values.values())
        spread = sqrt(sum(variance(own) * (len(own) - 1) for own in values.values()) / freedom)
        found = []
        for (first, a), (second, b) in combinations(values.items(), 2):
            if abs(fmean(a) - fmean(b)) > student.ppf(0.975, freedom) * spread * sqrt(1 / len(a) + 1 / len(b)):
                found.append(f"{first} {'>' if fmean(a) > fmean(b) else '<'} {second}")
        deviations = ", ".join(f"{arm} {stdev(own):.3g}" for arm, own in values.items())
        lines.append(f"In {name}, beyond the seeds' spread: {'; '.join(found) or 'none'}. Deviations: {deviations}.")
    return lines


def curve(runs, key):
    by_step = zip(*(run["curves"][key] for run in runs), strict=True)
    return smoothed([(step, fmean(values)) for step, values in enumerate(by_step, 1)], WINDOW)


def picture(arms):
    """Draw the training samples, each of which answers a problem that its run has not met."""
    drawn = {arm: runs for arm, runs in arms.items() if arm in COLOURS}
    curriculum = load_config("paper", next(iter(drawn.values()))[0]["settings"]).curriculum
    ramped = curriculum.phase1_steps + curriculum.ramp_steps
    phases = [Phase("phase 1", 0, curriculum.phase1_steps), Phase("ramp", curriculum.phase1_steps, ramped)]
    colours = "".join(f".{arm} {{ color: {colour} }}" for arm, colour in COLOURS.items())
    parts = [f"<style>{STYLE}{colours}</style>", '<rect width="700" height="246" fill="white"/>']
    for place, (key, title) in enumerate({"boxed_rate": "Marked an answer in time", "accuracy": "Right"}.items()):
        chart = LineChart(
            title, "step", [Series(arm, arm, curve(runs, key)) for arm, runs in drawn.items()], True, phases
        )
        plot = TEMPLATES.get_template("line_chart.svg").render(chart=chart)
        parts.append(f'<text class="title" x="{350 * place + 42}" y="16">{title}</text>')
        parts.append(f'<g transform="translate({350 * place} 22)">{plot}</g>')
    for place, arm in enumerate(drawn):
        left = 130 + 120 * place
        parts.append(f'<polyline class="{arm}" points="{left},232 {left + 16},232"/>')
        parts.append(f'<text x="{left + 22}" y="236">{arm}</text>')
    return '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 246">\n' + "\n".join(parts) + "\n</svg>\n"


def report(figures, drawing):
    """Draw the picture, and return the table."""
    results, arms = read_results(figures)
    if arms.keys() & COLOURS.keys():
        drawing.write_text(picture(arms), encoding="utf-8")
    return "\n".join([as_markdown(table(results, arms)), *differences(arms)]) + "\n"


if __name__ == "__main__":
    print(report(Path(sys.argv[1]), Path(sys.argv[2])))
