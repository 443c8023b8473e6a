"""How long a user waits outside the steps, from the start of a command.

    python benchmarks/waits.py ask RUN "Turn on the hall light."
    python benchmarks/waits.py eval RUN commands:test

`eval` is run on copies of the run that have no saved evaluation. `ask` is run once first, to fill the page cache.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from time import perf_counter


def timed(*arguments):
    """Return the seconds to a command's first result and to its end, and those of its longest silence."""
    command = [sys.executable, "-m", "afcurl", *map(str, arguments)]
    started = perf_counter()
    outputs, first = [started], None
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process,
        DefaultSelector() as streams,
    ):
        for stream in (process.stdout, process.stderr):
            streams.register(stream, EVENT_READ)
        while streams.get_map():
            for key, _ in streams.select():
                if not (written := os.read(key.fd, 1 << 16)):
                    streams.unregister(key.fileobj)
                    continue
                sys.stderr.buffer.write(written)
                outputs.append(perf_counter())
                if key.fileobj is process.stdout and first is None:
                    first = outputs[-1] - started
    if process.returncode:
        raise SystemExit(process.returncode)
    outputs.append(perf_counter())
    silence = max(later - earlier for earlier, later in pairwise(outputs))
    return {
        "first result": round(first, 1),
        "end": round(outputs[-1] - started, 1),
        "longest silence": round(silence, 1),
    }


def evaluations(run, options):
    with tempfile.TemporaryDirectory() as folder:

        def copy(name):
            return shutil.copytree(run, Path(folder, name), ignore=shutil.ignore_patterns("eval"))

        figures = {"--no-base": timed("eval", copy("alone/run"), "--no-base", *options)}
        first = copy("runs/first")
        figures["with its base"] = timed("eval", first, *options)
        figures["the same again"] = timed("eval", first, *options)
        # The copy has the same adapter, so only the base's completions are left for it to find.
        for own in first.glob("eval/completions/step-*"):
            own.unlink()
        figures["another run of that base"] = timed("eval", copy("runs/second"), *options)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["ask", "eval"])
    parser.add_argument("run", type=Path)
    parser.add_argument("given", help="the question, or the data")
    args, more = parser.parse_known_args()
    if args.what == "ask":
        _, *figures = (timed("ask", args.run, args.given, *more) for _ in range(4))
    else:
        figures = evaluations(args.run, ["--data", args.given, *more])
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
