"""Make a small model with the habit of the paper's base: it thinks, restates its working, and runs out of tokens.

    python benchmarks/rambler.py PATH_OF_THE_TRACES

It teaches SmolLM2-360M the right traces of a larger thinking model. docs/reference.md says where they are published.
They answer problems of GSM8K's test set, so never measure the result on GSM8K. The same command resumes.
"""

import argparse
import json
from pathlib import Path

import afcurl
from afcurl.core.config import load_config

STUDENT = "HuggingFaceTB/SmolLM2-360M-Instruct"
LONGEST_TRACE = 1330  # characters
BATCH_SIZE = 4


def right_traces(path):
    """Return the rows whose trace is right and short enough for a small model to learn."""
    traces = [trace for trace in json.loads(path.read_bytes()) if len(trace["model_answer"]) <= LONGEST_TRACE]
    graded = afcurl.grade([{"completion": trace["model_answer"], "answer": trace["answer"]} for trace in traces])
    return [
        {"question": trace["question"], "answer": grade["answer"], "solution": trace["model_answer"]}
        for trace, grade in zip(traces, graded, strict=True)
        if grade["correct"]
    ]


def make_rambler(traces, out, student=STUDENT):
    """Return the folder of the merged model."""
    model = out / "model"
    if model.exists():
        return model
    rows = right_traces(traces)
    steps = -(-len(rows) // BATCH_SIZE)
    settings = {
        "teach.thoughts": True,
        "teach.steps": steps,
        "prompt.system": load_config("paper").prompt.system,
        "validation.every": 0,
    }
    run = out / "run"
    afcurl.train(model=student, data=rows, out=run, steps=steps, batch_size=BATCH_SIZE, settings=settings)
    # A CPU multiplies faster by weights that are stored in 16 bits.
    return afcurl.export(run, format="merged", precision="bfloat16", out=model)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", type=Path, help="a JSON list with question, answer and model_answer")
    parser.add_argument("--out", type=Path, default=Path("runs/finishing/rambler"))
    args = parser.parse_args()
    print(make_rambler(args.traces, args.out))


if __name__ == "__main__":
    main()
