"""Write GSM8K's questions and answers without its solutions. The last 200 training problems are the dev split."""

import argparse
import json
from pathlib import Path

from mawps import write

DEV_PROBLEMS = 200


def answers_alone(path):
    rows = map(json.loads, path.read_text(encoding="utf-8").strip().split("\n"))
    return [{"question": row["question"], "answer": row["answer"].rpartition("####")[2].strip()} for row in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds train.jsonl and test.jsonl of openai/grade-school-math")
    parser.add_argument("--out", type=Path, default=Path("gsm8k-answers"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    train = answers_alone(args.folder / "train.jsonl")
    write(args.out / "train.jsonl", train[:-DEV_PROBLEMS])
    write(args.out / "dev.jsonl", train[-DEV_PROBLEMS:])
    write(args.out / "test.jsonl", answers_alone(args.folder / "test.jsonl"))


if __name__ == "__main__":
    main()
