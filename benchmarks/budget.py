"""Answers alone under a budget of tokens, with no other setting.

    python benchmarks/mawps.py PATH_OF_THE_MAWPS_FILE
    python benchmarks/budget.py --budget 48 --seeds 42 43 44 --served

For each seed, lines of JSON give the end of each stage on dev, and the shipped step on the test problems beside its
control. With `--served`, one follows for its q8_0 file in llama-server. The same command resumes.
"""

import argparse
import json
from pathlib import Path
from time import perf_counter

from serving import served

import afcurl
from afcurl.results.validation import ends_of_stages, validations_of
from afcurl.runs.folder import RunFolder

SCORES = ("problems", "accuracy", "accuracy_low", "accuracy_high", "finished_rate", "mean_tokens")
BESIDE = ("step", "control", "control_asked", "gain", "gain_low", "gain_high", "unlimited")


def measure(seed, args):
    # Each seed has a folder of its own, so that none saves time by using another's survey.
    folder, started = args.out / str(seed), perf_counter()
    data = {"data": args.data / "train.jsonl", "dev": args.data / "dev.jsonl"}
    run = afcurl.train(model=args.model, **data, budget=args.budget, seed=seed, out=folder / "run")
    yield {"minutes of this command": round((perf_counter() - started) / 60, 1)}
    for validation in ends_of_stages(validations_of(RunFolder(run.out))):
        yield {"dev after": validation.stage} | {key: getattr(validation.scores, key) for key in SCORES}
    test = args.data / "test.jsonl"
    (result,) = afcurl.evaluate(run, test, limit=args.limit)
    yield {key: result[key] for key in (*SCORES, *BESIDE)}
    if not args.served:
        return
    if not (file := folder / "model.gguf").exists():
        afcurl.export(run, format="gguf", precision="q8_0", out=file)
    with served(file) as address:
        (result,) = afcurl.evaluate(
            address, test, recipe=run.out / "config.toml", out=folder / "served", limit=args.limit
        )
    yield {"file": file.name} | {key: result[key] for key in SCORES}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--budget", type=int, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--data", type=Path, default=Path("mawps"), help="a folder with train, dev and test.jsonl")
    parser.add_argument("--seeds", type=int, nargs="+", default=[42])
    parser.add_argument("--limit", type=int, help="measure only the first N test problems")
    parser.add_argument("--served", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/budget"))
    args = parser.parse_args()
    for seed in args.seeds:
        for figures in measure(seed, args):
            print(json.dumps({"seed": seed} | figures), flush=True)


if __name__ == "__main__":
    main()
