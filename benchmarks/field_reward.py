"""Does a reward by field add anything to a run that was taught calls? It is measured on SNIPS's dev requests.

    python benchmarks/field_reward.py runs/calls/SmolLM2-135M-Instruct-300-1/run

The run has learned its rows by heart, so it is rewarded on new swaps of them. A value that is not in the request earns
nothing, which should bring a server, without the grammar, nearer to `predict`.
"""

import argparse
import json
from pathlib import Path
from random import Random
from statistics import fmean

from calls import read_rows

import afcurl
from afcurl.grading.calls import NO_CALL, calls_of
from afcurl.runs.folder import RunFolder

STEPS, BATCH_SIZE, DEV_PROBLEMS = 50, 8, 300
SETTINGS = {
    "teach.enabled": False,
    "reward.with_gold": True,
    "reward.samples": 4,
    "focus.enabled": False,
    "guide.steps": 0,
    "optimizer.lr": 1e-4,
    "optimizer.betas": (0.9, 0.99),
    "validation.every": 0,
}


def fields(call):
    return {("", call["name"]), *call["arguments"].items()}


def by_field(completion, row):
    try:
        given = fields(json.loads(completion))
    except (ValueError, KeyError, TypeError, AttributeError):
        return 0.0
    if any(key and str(value) not in row["question"] for key, value in given):
        return 0.0
    (gold,) = map(fields, calls_of(row["answer"]))
    return 2 * len(given & gold) / (len(given) + len(gold))


def swapped_rows(run):
    problems, random = run.rows("training"), Random(0)
    swap = run.task().kind.variation(problems)
    swapped = [swap(random.choice(problems), random) for _ in range(2 * STEPS * BATCH_SIZE)]
    return [{"question": problem.prompt, "answer": problem.answer} for problem in swapped if problem.answer != NO_CALL]


def measure(run, rows):
    golds = [row["answer"] for row in rows]
    held, free = (
        [row["prediction"] for row in afcurl.predict(run, rows, settings={"sampling.constrained": is_constrained})]
        for is_constrained in (True, False)
    )
    compared = {"right": (held, golds), "right without the grammar": (free, golds), "alike": (held, free)}
    return {name: fmean(a == b for a, b in zip(*sides, strict=True)) for name, sides in compared.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--data", type=Path, default=Path("snips"), help="the folder that snips.py wrote")
    parser.add_argument("--out", type=Path, default=Path("runs/field-reward"))
    args = parser.parse_args()
    taught = RunFolder(args.run)
    config = taught.config()
    settings = SETTINGS | {"sampling.constrained": True, "prompt.tools": config.prompt.tools}
    sizes = {"steps": STEPS, "batch_size": BATCH_SIZE, "max_new_tokens": config.sampling.max_new_tokens}
    afcurl.train(init=args.run, data=swapped_rows(taught), reward=by_field, out=args.out, settings=settings, **sizes)
    dev = read_rows(args.data / "dev.jsonl")[:DEV_PROBLEMS]
    for name, run in (("taught", args.run), ("rewarded", args.out)):
        print(json.dumps({"run": name} | measure(run, dev)), flush=True)


if __name__ == "__main__":
    main()
