"""Whether ten times the input takes ten times as long, in reading a file and in evaluation."""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import afcurl


def sums(folder: Path, count: int) -> str:
    path = folder / f"{count}.csv"
    rows = (f"A shelf has {100_000 + row} books and gets 7 more. How many now?,{100_007 + row}" for row in range(count))
    path.write_text("\n".join(["question,answer", *rows]), encoding="utf-8")
    return str(path)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def reading(folder: Path) -> None:
    afcurl.data(sums(folder, 10))  # so that imports are not timed
    for count in (10_000, 100_000):
        read = partial(afcurl.data, sums(folder, count))
        taken = seconds(read)
        tracemalloc.start()  # in a second pass, as tracing is slow
        read()
        print(f"data: {count:,} rows, {taken:.2f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB", flush=True)
        tracemalloc.stop()


def evaluating(folder: Path, model: str) -> None:
    def evaluate(count: int) -> None:
        afcurl.evaluate(model, sums(folder, count), max_new_tokens=32, out=folder / f"eval-{count}")

    evaluate(2)  # so that imports and the download are not timed
    for count in (1, 64, 640):  # one problem shows what loading costs
        print(f"eval: {count:,} problems, {seconds(partial(evaluate, count)):.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        reading(Path(folder))
        evaluating(Path(folder), arguments.model)


if __name__ == "__main__":
    main()
