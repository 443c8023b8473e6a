"""Function calls from real requests, with `default` and no setting.

    python benchmarks/snips.py FOLDER_OF_SNIPS
    python benchmarks/calls.py --rows 300 --draws 1 2 3
    python benchmarks/calls.py --rows 300 --model HuggingFaceTB/SmolLM2-360M-Instruct
    python benchmarks/calls.py
    python benchmarks/calls.py --max-mb 60
    python benchmarks/calls.py --rows 300 --none PATH_OF_CLINC150 --served 200

Each run gives a line of JSON, with the word tagger beside it. `--none` adds requests that fit no function, from
CLINC150's data_full.json. `--served` asks the GGUF file through the `openai` client, in llama-server and in Ollama.
The same command resumes.
"""

import argparse
import json
from pathlib import Path
from random import Random
from statistics import fmean
from time import perf_counter, process_time

import httpx2
import jsonschema
import openai
from serving import SERVERS
from snips import write_rows

import afcurl
from afcurl.runs.folder import RunFolder

NONE = {"name": "none", "arguments": {}}
FAILED = "failed"
MOST_TOKENS = 128
NONE_TAUGHT, NONE_ASKED = 30, 50
SHOWN = ("problems", "accuracy", "accuracy_low", "accuracy_high")


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def out_of_scope(args, part, count):
    requests = json.loads(args.none.read_bytes())[f"oos_{part}"] if args.none else []
    return [{"question": text, "answer": NONE} for text, _ in Random(0).sample(requests, min(count, len(requests)))]


def train(args, draw, folder):
    rows = read_rows(args.data / "train.jsonl")
    rows = Random(draw).sample(rows, args.rows) if args.rows else rows
    write_rows(folder / "train.jsonl", rows + out_of_scope(args, "train", NONE_TAUGHT))
    started, used = perf_counter(), process_time()
    run = afcurl.train(model=args.model, data=folder / "train.jsonl", max_mb=args.max_mb, out=folder / "run")
    return run, {"minutes": (perf_counter() - started) / 60, "processor minutes": (process_time() - used) / 60}


def measure(args, run):
    (result,) = afcurl.evaluate(run, args.data / "test.jsonl", base=False)
    lines = read_rows(next(run.out.rglob(result["completions"])))
    validator = jsonschema.Draft202012Validator(json.loads(RunFolder(run.out).task().kind.files("")["schema.json"]))
    answers = [json.loads(line["extracted"] or "null") for line in lines]
    return {key: result[key] for key in SHOWN} | {
        "name": result["fields"]["name"],
        "argument F1": result["fields"]["argument_f1"],
        "not a valid call": sum(not validator.is_valid(answer) for answer in answers if answer != NONE),
        "classical": result["classical"],
    }


def served_calls(address, requests, tools):
    """Yield each reply as `predict` would write it."""
    client = openai.OpenAI(base_url=address, api_key="-", max_retries=0, http_client=httpx2.Client(trust_env=False))
    for request in requests:
        messages = [{"role": "user", "content": request}]
        try:
            reply = client.chat.completions.create(model="mine", messages=messages, tools=tools, max_tokens=MOST_TOKENS)
            yield as_prediction(reply.choices[0].message)
        except (openai.InternalServerError, json.JSONDecodeError):  # The model's reply was no whole call.
            yield FAILED


def as_prediction(message):
    calls = [call.function for call in message.tool_calls or ()]
    if len(calls) == 1:
        return {"name": calls[0].name, "arguments": json.loads(calls[0].arguments)}
    return NONE if not calls and "{" not in message.content else message.content


def measure_served(args, run, folder):
    rows = read_rows(args.data / "test.jsonl")[: args.served] + out_of_scope(args, "test", NONE_ASKED)
    predicted = [row["prediction"] for row in afcurl.predict(run, rows)]
    if not (file := folder / "model.gguf").exists():
        afcurl.export(run, format="gguf", precision=None if args.max_mb else "q8_0", out=file)
    tools = json.loads(file.with_suffix(".tools.json").read_bytes())
    yield {"asked": "predict"} | agreement(predicted, predicted, rows)
    for name in args.servers:
        with SERVERS[name](file) as address:
            answers = list(served_calls(address, [row["question"] for row in rows], tools))
        compared = zip(rows, predicted, answers, strict=True)
        write_rows(folder / f"{name}.jsonl", [row | {"predict": own, "served": other} for row, own, other in compared])
        yield {"asked": name, "MB": file.stat().st_size / 1e6} | agreement(answers, predicted, rows)


def agreement(answers, predicted, rows):
    cases = list(zip(answers, predicted, (row["answer"] for row in rows), strict=True))
    calls = [case for case in cases if case[2] != NONE]
    declined = [answer for answer, own, _ in cases if own == NONE]
    return {
        "as predict": fmean(answer == own for answer, own, _ in calls),
        "right": fmean(answer == gold for answer, _, gold in calls),
        "failed, in scope": sum(answer == FAILED for answer, _, _ in calls),
        "failed, in all": answers.count(FAILED),
        "out of scope, declined": sum(answer == gold == NONE for answer, _, gold in cases),
        "plain where predict has none": f"{declined.count(NONE)} of {len(declined)}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, default=Path("snips"), help="the folder that snips.py wrote")
    parser.add_argument("--rows", type=int, help="draw this many training rows")
    parser.add_argument("--draws", type=int, nargs="+", default=[1])
    parser.add_argument("--none", type=Path)
    parser.add_argument("--served", type=int, help="the test requests that each server is asked")
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=list(SERVERS))
    parser.add_argument("--max-mb", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/calls"))
    args = parser.parse_args()
    for draw in args.draws:
        parts = [Path(args.model).name, args.rows or "all", draw, args.none and "none", args.max_mb]
        folder = args.out / "-".join(str(part) for part in parts if part not in (None, ""))
        run, times = train(args, draw, folder)
        for figures in measure_served(args, run, folder) if args.served else [measure(args, run)]:
            print(json.dumps({"run": folder.name} | times | figures), flush=True)


if __name__ == "__main__":
    main()
