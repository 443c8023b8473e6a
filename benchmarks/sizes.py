"""The size and the latency of GGUF files for Banking77, beside those of the classical model.

    OMP_NUM_THREADS=1 python benchmarks/sizes.py FOLDER/banking77/test.csv RUN...

Each run is exported once, in the precision that it chose or else in q8_0. Each server is asked one row at a time.
"""

import argparse
import json
import pickle
from pathlib import Path
from time import perf_counter

from decisions import measure_file
from serving import SERVERS
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import afcurl
from afcurl.runs.folder import RunFolder
from afcurl.tasks.classical import encoder

ROWS = 100


def measure_classical(run):
    train, dev = run.rows("training"), run.rows("dev")[:ROWS]
    model = make_pipeline(encoder("text"), LinearSVC(C=0.5, class_weight="balanced", random_state=0))
    model.fit([problem.asked for problem in train], [problem.answer for problem in train])
    started = perf_counter()
    for problem in dev:
        model.predict([problem.asked])
    milliseconds = 1000 * (perf_counter() - started) / len(dev)
    return {"MB": len(pickle.dumps(model)) / 1e6, "milliseconds a row": milliseconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("test", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=list(SERVERS))
    args = parser.parse_args()
    for run in args.runs:
        if not (file := run.with_suffix(".gguf")).exists():
            afcurl.export(run, format="gguf", precision=RunFolder(run).config().size.precision or "q8_0", out=file)
        for name in args.servers:
            figures = measure_file(run, args.test, ROWS, SERVERS[name])
            shown = {key: figures[key] for key in ("MB", "milliseconds a row")}
            print(json.dumps({"run": run.name, "server": name} | shown), flush=True)
    print(json.dumps({"run": "TF-IDF, pickled"} | measure_classical(RunFolder(args.runs[0]))))


if __name__ == "__main__":
    main()
