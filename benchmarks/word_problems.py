"""Word problems with `default` and no setting, by what the training file holds.

    python benchmarks/mawps.py PATH_OF_THE_MAWPS_FILE
    python benchmarks/word_problems.py worked few teacher answers reward --seeds 42 43 44

A line of JSON gives the step that each run ships, measured on mawps/test.jsonl. With `--stages`, one follows for
the end of teaching. The first seed's teacher writes the solutions of every seed. The same command resumes.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import afcurl
from afcurl.runs.folder import RunFolder

TEACHER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
FILES = {"worked": "train-worked.jsonl", "few": "train-50.jsonl"}
FILES |= dict.fromkeys(("teacher", "answers", "reward"), "train.jsonl")
OPTIONS = {"teacher": [f"--teacher={TEACHER}"], "reward": ["--set=teach.enabled=false"]}
SHOWN = ("step", "problems", "accuracy", "accuracy_low", "accuracy_high", "boxed_rate", "mean_tokens")


def data_options(name, seed, args):
    if name == "teacher" and seed != args.seeds[0]:
        return [f"--data={args.out}/teacher-{args.seeds[0]}/solutions.jsonl"]
    return [f"--data={args.data / FILES[name]}", *OPTIONS.get(name, [])]


def measure(name, seed, args):
    run, started, before = args.out / f"{name}-{seed}", perf_counter(), os.times()
    options = [*data_options(name, seed, args), f"--dev={args.data / 'dev.jsonl'}", f"--seed={seed}", f"--out={run}"]
    subprocess.run([sys.executable, "-m", "afcurl", "train", *options], check=True, stdout=sys.stderr)
    figures = {"file": name, "seed": seed, "minutes of this command": round((perf_counter() - started) / 60, 1)}
    figures["processor minutes"] = round((sum(os.times()[2:4]) - sum(before[2:4])) / 60, 1)
    taught = RunFolder(run).config().taught_steps
    for checkpoint in ["auto", taught] if args.stages and taught else ["auto"]:
        (result,) = afcurl.evaluate(run, args.data / "test.jsonl", checkpoint=checkpoint, base=False)
        yield figures | {key: result[key] for key in SHOWN}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", choices=FILES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[42])
    parser.add_argument("--stages", action="store_true", help="also measure the end of teaching")
    parser.add_argument("--data", type=Path, default=Path("mawps"), help="the folder that mawps.py wrote")
    parser.add_argument("--out", type=Path, default=Path("runs/word-problems"))
    args = parser.parse_args()
    for name in args.files:
        for seed in args.seeds:
            for figures in measure(name, seed, args):
                print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
