"""Decisions from labels, each trained with no setting beyond its columns, and measured beside a classical model.

    python benchmarks/decisions.py sensors-2 --seeds 1 2 3
    python benchmarks/decisions.py occupancy ai4i banking77 --data FOLDER
    python benchmarks/decisions.py banking77 --max-mb 35
    python benchmarks/decisions.py banking77 --each 10 --seeds 1 2 3

docs/reference.md says where the files come from. A line of JSON is printed for each run. With `--max-mb`, it has
the figures of the GGUF file too, as llama-server serves that. `--each` draws so many training rows of each label.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from random import Random
from statistics import fmean
from time import perf_counter

from serving import served

import afcurl
from afcurl.progress import Progress

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUILT_IN = ("sensors", "sensors-2", "sensors-3")
BUILT_IN_PROBLEMS = 200
SHOWN = ("problems", "accuracy", "balanced_accuracy", "balanced_accuracy_low", "balanced_accuracy_high")


class Clock(Progress):
    """Times the work without the loading before it."""

    def begin(self, label, total, done=0):
        self.started = perf_counter()

    def advance(self, label, figures=None):
        self.seconds = perf_counter() - self.started


def split_ai4i(source, out):
    """30% at random, the same every time."""
    with source.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    held = set(Random(0).sample(range(len(rows)), len(rows) * 3 // 10))
    for name, is_held in (("ai4i-train.csv", False), ("ai4i-test.csv", True)):
        with (out / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *(row for n, row in enumerate(rows) if (n in held) == is_held)])
    return out / "ai4i-train.csv", out / "ai4i-test.csv"


def table(name, folder, out):
    """Its training file, test file, target and further options."""
    if name == "occupancy":
        return folder / "occupancy/datatraining.txt", folder / "occupancy/datatest.txt", "Occupancy", []
    if name == "ai4i":
        causes = ["--set=columns.drop=TWF,HDF,PWF,OSF,RNF"]
        return *split_ai4i(folder / "ai4i/ai4i2020.csv", out), "Machine_failure", causes
    return folder / "banking77/train.csv", folder / "banking77/test.csv", "category", []


def drawn(source, target, each, seed, out):
    with source.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    by_label = defaultdict(list)
    for row in Random(seed).sample(rows, len(rows)):
        by_label[row[target]].append(row)
    with out.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row for own in by_label.values() for row in own[:each])
    return out


def measure_file(run, test, limit=None, serve=served):
    """The server is asked one row at a time, so that the time is a row's latency."""
    if not (file := run.with_suffix(".gguf")).exists():
        afcurl.export(run, out=file)
    with serve(file) as address:
        options = {"recipe": run / "config.toml", "out": f"{run}-{serve.__name__}", "settings": {"runtime.requests": 1}}
        (result,) = afcurl.evaluate(address, test, **options, limit=limit, progress=(clock := Clock()))
    size = {"MB": file.stat().st_size / 1e6, "milliseconds a row": 1000 * clock.seconds / result["problems"]}
    return size | {key: result[key] for key in SHOWN}


def measure(name, seed, args):
    cut = {"--max-mb": args.max_mb, "--layers": args.layers, "--steps": args.steps}
    given = "".join(f"{option[1:]}-{value}" for option, value in (cut | {"--each": args.each}).items() if value)
    run, target, limit = args.out / f"{name}{given}-{seed}", None, None
    if name in BUILT_IN:
        test, limit = name, BUILT_IN_PROBLEMS
        options = [f"--data={name}"]
    else:
        train, test, target, more = table(name, args.data, args.out)
        train = drawn(train, target, args.each, seed, run.with_suffix(".csv")) if args.each else train
        options = [f"--data={train}", f"--target={target}", *more]
    options += [f"{option}={value}" for option, value in cut.items() if value]
    started, before = perf_counter(), os.times()
    command = [sys.executable, "-m", "afcurl", "train", *options, f"--model={MODEL}", f"--seed={seed}", f"--out={run}"]
    subprocess.run(command, check=True, stdout=sys.stderr)
    figures = {"task": name, "seed": seed, "minutes of this command": round((perf_counter() - started) / 60, 1)}
    figures["processor minutes"] = round((sum(os.times()[2:4]) - sum(before[2:4])) / 60, 1)
    (result,) = afcurl.evaluate(run, test, limit=limit, base=False)
    figures |= {key: result[key] for key in ("step", *SHOWN)} | {"classical": result["classical"]["models"]}
    if args.max_mb:
        figures["file"] = measure_file(run, test)
    elif target and not args.each:
        rows = afcurl.predict(run, test, out=run / "predictions.csv", progress=(clock := Clock()))
        figures["predict"] = {
            "accuracy": fmean(row["prediction"] == row[target] for row in rows),
            "mean confidence": fmean(row["confidence"] for row in rows),
            "milliseconds a row": 1000 * clock.seconds / len(rows),
        }
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=[*BUILT_IN, "occupancy", "ai4i", "banking77"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[42])
    parser.add_argument("--max-mb", type=int)
    parser.add_argument("--layers", type=int)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--each", type=int)
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds a folder for each real data set")
    parser.add_argument("--out", type=Path, default=Path("runs/decisions"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.tasks:
        for seed in args.seeds:
            print(json.dumps(measure(name, seed, args)), flush=True)


if __name__ == "__main__":
    main()
