"""Function calls with `default` and no setting, on phrasings that training never sees.

    python benchmarks/commands.py --seeds 42 43 44 --served 200

A line of JSON gives each run on `commands:test`. The next sets it beside its GGUF file, as llama-server serves that.
"""

import argparse
import json
from pathlib import Path
from time import perf_counter, process_time

from serving import served

import afcurl

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHOWN = ("problems", "accuracy", "accuracy_low", "accuracy_high", "boxed_rate")


def measure(seed, args):
    started, used = perf_counter(), process_time()
    run = afcurl.train(model=MODEL, data="commands", dev="commands:dev", seed=seed, out=args.out / str(seed))
    times = {"minutes": (perf_counter() - started) / 60, "processor minutes": (process_time() - used) / 60}
    (result,) = afcurl.evaluate(run, "commands:test", base=False)
    yield {"seed": seed, "step": result["step"], **times} | {key: result[key] for key in SHOWN}
    if not (file := args.out / f"{seed}.gguf").exists():
        afcurl.export(run, format="gguf", precision="q8_0", out=file)
    with served(file) as address:
        options = {"recipe": run.out / "config.toml", "out": args.out / "served", "limit": args.served}
        (result,) = afcurl.evaluate(address, "commands:test", **options)
    (here,) = afcurl.evaluate(run, "commands:test", base=False, limit=args.served)
    yield {"seed": seed, "file": file.name, "run": here["accuracy"]} | {key: result[key] for key in SHOWN}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[42])
    parser.add_argument("--served", type=int, help="ask the server only this many problems")
    parser.add_argument("--out", type=Path, default=Path("runs/commands"))
    args = parser.parse_args()
    for seed in args.seeds:
        for figures in measure(seed, args):
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
