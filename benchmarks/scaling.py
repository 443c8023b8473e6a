"""Whether ten times the input takes ten times as long, in reading a file and in evaluation."""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path

import afcurl


def sums(folder: Path, count: int) -> str:
    path = folder / f"{count}.csv"
    rows = (f"A shelf has {100_000 + row} books and gets 7 more. How many now?,{100_007 + row}" for row in range(count))
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in chain(["question,answer"], rows))
    return str(path)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def reading(folder: Path, counts: list[int]) -> None:
    afcurl.data(sums(folder, 10))  # so that imports are not timed
    for count in sorted(counts):
        path = sums(folder, count)
        taken, size = seconds(partial(afcurl.data, path)), Path(path).stat().st_size / 1e6
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # Linux counts in kB
        print(f"data: {count:,} rows, {size:.0f} MB, in {taken:.1f} s and {peak:.0f} MB of memory", flush=True)


def evaluating(folder: Path, model: str) -> None:
    def evaluate(count: int) -> None:
        afcurl.evaluate(model, sums(folder, count), max_new_tokens=32, out=folder / f"eval-{count}")

    evaluate(2)  # so that imports and the download are not timed
    for count in (1, 64, 640):  # one problem shows what loading costs
        print(f"eval: {count:,} problems, {seconds(partial(evaluate, count)):.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--only-reading", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        reading(Path(folder), arguments.rows)
        if not arguments.only_reading:
            evaluating(Path(folder), arguments.model)


if __name__ == "__main__":
    main()
