"""The demo on several seeds: its verdict, what its reward stage adds, and a classical model on the same rows.

    python benchmarks/demo.py --seeds 1 2 3 4 5 6 7 8 9 10

Each seed gives a line of JSON. The survey and the model's own solutions do not depend on the seed, so only the first
makes them. The same command resumes.
"""

import argparse
import json
import shutil
from pathlib import Path
from statistics import fmean

import afcurl
from afcurl.core.config import load_config
from afcurl.results.standing import on_dev
from afcurl.runs.folder import RunFolder
from afcurl.tasks.classical import classify

DEMO = load_config("demo")
TEST_PROBLEMS = 300


def classical_accuracy(run):
    """`eval` fits none on sums, so here each answer is a label."""
    train, test = run.rows("training"), afcurl.data(DEMO.data[0]).problems[:TEST_PROBLEMS]
    (answers,) = classify(train, [problem.answer for problem in train], test).values()
    return fmean(answer == problem.answer for answer, problem in zip(answers, test, strict=True))


def measure(seed, run, first):
    if first.exists and not run.path.exists():
        shutil.copytree(first.survey.parent, run.survey.parent)
        shutil.copy(first.teacher_log, run.teacher_log)
    afcurl.train("demo", seed=seed, out=run.path)
    shown = on_dev(run).result.verdict
    (taught,) = afcurl.evaluate(run.path, DEMO.data, limit=TEST_PROBLEMS, checkpoint=DEMO.teach.steps, base=False)
    (shipped,) = afcurl.evaluate(run.path, DEMO.data, limit=TEST_PROBLEMS)
    return {
        "seed": seed,
        "dev": {"outcome": shown.outcome} | {step: score.value for step, score in run.scores().items()},
        "outcome": shipped["conclusion"]["outcome"],
        "taught": taught["accuracy"],
        **{key: shipped[key] for key in ("step", "accuracy", "accuracy_low", "mean_tokens", "control", "unlimited")},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[DEMO.seed])
    parser.add_argument("--out", type=Path, default=Path("runs/demos"))
    args = parser.parse_args()
    runs = {seed: RunFolder(args.out / str(seed)) for seed in args.seeds}
    first = runs[args.seeds[0]]
    for seed, run in runs.items():
        print(json.dumps(measure(seed, run, first)), flush=True)
    print(json.dumps({"TF-IDF": classical_accuracy(first)}))


if __name__ == "__main__":
    main()
