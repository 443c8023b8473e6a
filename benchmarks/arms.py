"""Ways of rewarding, from one taught adapter and with as many completions each, measured on mawps/dev.jsonl.

    python benchmarks/word_problems.py few
    python benchmarks/arms.py runs/word-problems/few-42/checkpoints/step-25

The same command resumes. The completions of every arm are about as long, and each line gives the tokens sampled.
"""

import argparse
import json
from pathlib import Path

import afcurl

SHARED = {
    "optimizer.lr": 1e-4,
    "optimizer.betas": (0.9, 0.99),
    "guide.steps": 0,
    "validation.every": 0,
    "focus.enabled": False,
}
GROUPS = {"batch_size": 8, "reward.samples": 4}
ARMS = {
    "one-focused": {"batch_size": 32, "focus.enabled": True},
    "one": {"batch_size": 32},
    "groups": GROUPS,
    "groups-hot": GROUPS | {"sampling.temperature": 1.0, "sampling.top_p": 1.0},
}


def cost(folder):
    """The mean of an arm's seeds."""
    logs = [path.read_text().splitlines() for path in folder.glob("seed-*/metrics.jsonl")]
    steps = [json.loads(line) for log in logs for line in log]
    return {key: round(sum(step[key] for step in steps) / len(logs)) for key in ("tokens", "seconds") if logs}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("adapter", type=Path)
    parser.add_argument("--only", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--data", type=Path, default=Path("mawps"), help="the folder that mawps.py wrote")
    parser.add_argument("--out", type=Path, default=Path("runs/arms"))
    args = parser.parse_args()
    results = afcurl.ablate(
        "default",
        data=args.data / "train.jsonl",
        dev=args.data / "dev.jsonl",
        init=args.adapter,
        out=args.out,
        arms=ARMS,
        only=args.only,
        steps=30,
        settings=SHARED,
    )
    for result in results:
        shown = {key: result[key] for key in ("arm", "accuracy", "accuracy_sd")}
        by_seed = {"by seed": [run["accuracy"] for run in result["runs"]]}
        print(json.dumps(shown | by_seed | cost(args.out / result["arm"])))


if __name__ == "__main__":
    main()
