"""The paper's Table 2 on MAWPS: a model that rambles learns to finish within a token limit.

    python benchmarks/mawps.py PATH_OF_THE_MAWPS_FILE
    python benchmarks/finishing.py --traces PATH_OF_THE_TRACES
    python benchmarks/finishing.py --model deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B --room 4096

The token limit and the learning rate are chosen on dev, unless they are given. Every figure of the table is from the
test problems. The same command resumes. OUT/figures holds numbers alone, and the replies are in OUT/evals.
"""

import argparse
import json
import logging
import os
import signal
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from multiprocessing import active_children, get_context
from pathlib import Path
from statistics import fmean
from time import process_time

from finishing_report import report
from rambler import make_rambler

import afcurl
from afcurl.core.config import load_config
from afcurl.core.files import write_whole
from afcurl.evals.arms import PAPERS_ARMS
from afcurl.grading.thoughts import CLOSE

PAPER = load_config("paper")
BATCH_SIZE = 8
RATES = (1e-4, 2e-4, 4e-4)
FINISHING_SHARE = 0.25
SCORES = ("problems", "max_new_tokens", "accuracy", "forced_accuracy", "boxed_rate", "mean_tokens", "mean_think_chars")


def in_batches(completions):
    """Return the settings that give the paper's schedule in batches, counted in completions."""
    scale = completions / PAPER.steps / BATCH_SIZE
    phase1 = round(PAPER.curriculum.phase1_steps * scale)
    curriculum = round((PAPER.curriculum.phase1_steps + PAPER.curriculum.ramp_steps) * scale)
    return {
        "batch_size": BATCH_SIZE,
        "steps": completions // BATCH_SIZE,
        "curriculum.phase1_steps": phase1,
        "curriculum.ramp_steps": curriculum - phase1,
        "baseline.rate": round(1 - (1 - PAPER.baseline.rate) ** BATCH_SIZE, 2),
        "validation.every": 0,
    }


def measure(args, model, split, name, limit):
    """Return the figures of a model or a run, sampled as the paper samples."""
    out = args.out / "evals" / name
    recipe = "paper" if model == args.model else None
    data = args.data / f"{split}.jsonl"
    (scores,) = afcurl.evaluate(
        model, data, recipe=recipe, max_new_tokens=limit, limit=args.problems, base=False, out=out, progress=False
    )
    lines = (out / "completions" / scores["completions"]).read_text(encoding="utf-8").splitlines()
    replies = [json.loads(line) for line in lines]
    after_thought = fmean(CLOSE in reply["completion"] and reply["extracted"] is not None for reply in replies)
    return {
        "scores": {key: scores[key] for key in SCORES} | {"after_thought": after_thought},
        "finished_lengths": sorted(reply["tokens"] for reply in replies if reply["finished"]),
    }


def train_and_measure(args, run_name, settings, split, name, limit):
    run = args.out / "runs" / run_name
    data = {"data": args.data / "train.jsonl", "dev": args.data / "dev.jsonl"}
    afcurl.train("paper", model=args.model, **data, out=run, max_new_tokens=limit, settings=settings, progress=False)
    steps = [json.loads(line) for line in (run / "metrics.jsonl").read_text(encoding="utf-8").splitlines()]
    curves = {key: [step[key] for step in steps] for key in ("accuracy", "boxed_rate")}
    return {"scores": measure(args, run, split, name, limit)["scores"], "settings": settings, "curves": curves}


def estimate_hours(args, limit):
    """Estimate one worker's hours for all the runs, from a timed step at each batch size."""
    timed = {"model": args.model, "data": args.data / "train.jsonl", "steps": 1, "max_new_tokens": min(limit, 64)}
    batched = afcurl.bench(batch_size=BATCH_SIZE, progress=False, **timed)
    single = afcurl.bench(batch_size=1, progress=False, **timed)
    runs = (0 if args.rate else len(RATES) - 1) + len(PAPERS_ARMS) * len(args.seeds)
    seconds_per_token = runs / batched["step_tokens_per_second"] + 1 / single["step_tokens_per_second"]
    training = args.completions * limit * seconds_per_token
    measuring = (runs + 4) * (args.problems or 500) * limit / batched["sampling_tokens_per_second"]
    # A run's replies get shorter, and average about two thirds of the limit.
    return {"hours": (training + measuring) * 2 / 3 / 3600}


def saved(args, name, work):
    """Return what `work` returns, and keep it so that it is never done twice."""
    path = args.out / "figures" / f"{name}.json"
    if not path.exists():
        logging.getLogger("afcurl").setLevel(logging.WARNING)
        print(f"Working on {name}.", flush=True)
        started = process_time()
        result = work()
        result["processor_minutes"] = round((process_time() - started) / 60, 1)
        write_whole(path, json.dumps(result) + "\n")
        print(f"Done with {name}, in {result['processor_minutes']:.1f} processor minutes.", flush=True)
    return json.loads(path.read_bytes())


@contextmanager
def pool_of(workers):
    """Each job gets a new process, with its share of the cores. An error or Ctrl-C ends them all at once."""
    os.environ["OMP_NUM_THREADS"] = str(max(1, os.cpu_count() // workers))
    ignoring = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    with ProcessPoolExecutor(workers, get_context("spawn"), max_tasks_per_child=1, **ignoring) as pool:
        try:
            yield pool
        except BaseException:
            for worker in active_children():
                worker.kill()
            raise


def choose_limit(lengths, replies):
    """Return the multiple of 8 tokens within which nearest to a quarter of the replies finish."""
    if len(lengths) < FINISHING_SHARE * replies:
        raise SystemExit("Under a quarter of the replies finish even with room. Give a larger --room, and a new --out.")

    def distance(limit):
        return abs(sum(length <= limit for length in lengths) / replies - FINISHING_SHARE)

    return min(range(8, max(lengths) + 8, 8), key=distance)


def run_all(args, limit):
    with pool_of(args.workers) as pool:

        def submit(name, function, *given, limit=limit):
            return pool.submit(saved, args, name, partial(function, args, *given, name, limit))

        def submit_arm(arm, rate, seed, split):
            settings = in_batches(args.completions) | PAPERS_ARMS[arm] | {"optimizer.lr": rate, "seed": seed}
            run = f"{arm}-{rate:g}-{seed}"
            return submit(f"{run}-{split}", train_and_measure, run, settings, split)

        # The rate is the one that suits `plain`, so that the choice cannot favour `full`.
        trials = {} if args.rate else {rate: submit_arm("plain", rate, args.seeds[0], "dev") for rate in RATES}
        jobs = [
            submit("base-room-test", measure, args.model, "test", limit=args.room),
            submit("base-limit-test", measure, args.model, "test"),
        ]
        rate = args.rate or max(RATES, key=lambda rate: trials[rate].result()["scores"]["accuracy"])
        print(f"The learning rate is {rate:g}.", flush=True)
        jobs += [submit_arm(arm, rate, seed, "test") for seed in args.seeds for arm in ("full", "plain")]
        jobs.append(submit("unchanged-test", train_and_measure, "unchanged", {"steps": args.completions}, "test"))
        jobs += [
            submit_arm(arm, rate, seed, "test") for seed in args.seeds for arm in ("answer-only", "curriculum-only")
        ]
        for job in as_completed(jobs):
            job.result()


def limit_from_dev(args):
    with pool_of(1) as pool:
        on_dev = partial(measure, args, args.model, "dev", "base-room-dev", args.room)
        base = pool.submit(saved, args, "base-room-dev", on_dev).result()
    return choose_limit(base["finished_lengths"], base["scores"]["problems"])


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    base = parser.add_mutually_exclusive_group(required=True)
    base.add_argument("--traces", type=Path, help="make the base from these, as rambler.py does")
    base.add_argument("--model", help="a base that already thinks for too long")
    parser.add_argument("--data", type=Path, default=Path("mawps"), help="the folder that mawps.py wrote")
    parser.add_argument("--out", type=Path, default=Path("runs/finishing"))
    parser.add_argument("--room", type=int, default=1024, help="the tokens in which nearly every reply finishes")
    parser.add_argument("--token-limit", type=int, help="in place of choosing it on dev")
    parser.add_argument("--rate", type=float, help="the learning rate, in place of choosing it on dev")
    parser.add_argument("--seeds", type=int, nargs="+", default=[42, 43, 44])
    parser.add_argument("--workers", type=int, default=1, help="runs at once; on a CPU, give one for each core")
    parser.add_argument("--completions", type=int, default=PAPER.steps, help="in each run")
    parser.add_argument("--problems", type=int, help="measure only the first N of dev and test")
    args = parser.parse_args()
    for split in ("train", "dev", "test"):
        if not (args.data / f"{split}.jsonl").is_file():
            parser.error(f"{args.data} has no {split}.jsonl. Run mawps.py, or name its folder with --data.")
    if args.completions < BATCH_SIZE or args.workers < 1:
        parser.error(f"--completions must be {BATCH_SIZE} or more, and --workers 1 or more.")
    return args


def check_same_experiment(args):
    """Refuse a folder whose saved figures are of another experiment."""
    wanted = {name: getattr(args, name) for name in ("model", "room", "token_limit", "rate", "completions", "problems")}
    wanted["data"] = str(args.data)
    if not (path := args.out / "experiment.json").exists():
        write_whole(path, json.dumps(wanted))
    found = json.loads(path.read_bytes())
    for name, value in wanted.items():
        if found[name] != value:
            option = name.replace("_", "-")
            raise SystemExit(f"{args.out} holds an experiment with --{option} {found[name]}. Choose another --out.")


def main():
    args = parse_arguments()
    (args.out / "figures").mkdir(parents=True, exist_ok=True)
    args.model = args.model or str(args.out / "rambler" / "model")
    check_same_experiment(args)
    if args.traces:
        with pool_of(1) as pool:
            pool.submit(make_rambler, args.traces, args.out / "rambler").result()
    limit = args.token_limit or limit_from_dev(args)
    with pool_of(args.workers) as pool:
        estimate = pool.submit(saved, args, "estimate", partial(estimate_hours, args, limit)).result()
    minutes = 60 * estimate["hours"] / args.workers
    print(f"The limit is {limit} tokens. The runs take roughly {minutes:,.0f} minutes, less what is done.", flush=True)
    run_all(args, limit)
    table = report(args.out / "figures", args.out / "finishing.svg")
    (args.out / "table.md").write_text(table, encoding="utf-8")
    print(f"{table}\nThe table and the picture are in {args.out}.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit("Stopped. The same command resumes.") from None
    except afcurl.AfcurlError as error:
        raise SystemExit(str(error)) from None
