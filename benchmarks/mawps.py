"""Write this project's splits of MAWPS from the public file. docs/reference.md says where that is.

train-worked.jsonl has a solution for each training row that one or two sums solve, and train-50.jsonl for the first 50.
"""

import argparse
import hashlib
import json
import operator
import re
import sys
from itertools import permutations
from pathlib import Path

SPLITS = Path(__file__).with_name("mawps-splits.json")  # row numbers, and a digest of each split's problems
SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def digest(rows):
    return hashlib.sha256(json.dumps([[row["input"], float(row["target"])] for row in rows]).encode()).hexdigest()


def sums(first, second):
    for sign, operation in SIGNS.items():
        if (second or sign != "/") and (result := operation(first, second)) > 0:
            yield result, f"{first:.10g} {sign} {second:.10g} = {result:.10g}"


def workings(numbers):
    for pair in permutations(numbers, 2):
        yield from sums(*pair)
    for first, second, third in permutations(numbers, 3):
        for middle, start in sums(first, second):
            for result, end in (*sums(middle, third), *sums(third, middle)):
                yield result, f"{start}\n{end}"


def worked(row):
    """With the first working that meets the gold, which may do so by chance."""
    numbers = [float(text.replace(",", "")) for text in re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", row["input"])]
    gold = float(row["target"])
    solution = next((text for result, text in workings(numbers) if abs(result - gold) < 1e-6), "")
    return {"question": row["input"], "answer": f"{gold:.10g}", "solution": solution}


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    print(f"{path}: {len(rows):,} problems")


def write_worked(folder, rows):
    solved = [*map(worked, rows)]
    write(folder / "train-worked.jsonl", solved)
    kept = [place for place, row in enumerate(solved) if row["solution"]][:50]
    write(folder / "train-50.jsonl", [row if n in kept else row | {"solution": ""} for n, row in enumerate(solved)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="JSON Lines with the fields input and target")
    parser.add_argument("--out", type=Path, default=Path("mawps"))
    args = parser.parse_args()
    lines = args.file.read_text(encoding="utf-8").strip().split("\n")
    by_number = {row.get("idx", place): row for place, row in enumerate(map(json.loads, lines))}
    args.out.mkdir(parents=True, exist_ok=True)
    for name, split in json.loads(SPLITS.read_bytes()).items():
        rows = [by_number[number] for number in split["rows"] if number in by_number]
        if digest(rows) != split["digest"]:
            sys.exit(f"{args.file} does not hold the problems of the {name} split. docs/reference.md names the file.")
        write(args.out / f"{name}.jsonl", rows)
        if name == "train":
            write_worked(args.out, rows)


if __name__ == "__main__":
    main()
