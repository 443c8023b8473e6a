"""SNIPS as function calls: the intent is the name, and each slot is an argument.

    python benchmarks/snips.py FOLDER_OF_SNIPS

The folder is data/snips of https://github.com/monologg/JointBERT. This writes snips/train.jsonl, dev.jsonl and
test.jsonl.
"""

import argparse
import json
from pathlib import Path


def as_row(request, tags, intent):
    """A slot that is repeated keeps its first value."""
    spans = []
    for word, tag in zip(request.split(), tags.split(), strict=True):
        if tag.startswith("B-"):
            spans.append((tag[2:], [word]))
        elif tag.startswith("I-"):
            spans[-1][1].append(word)
    arguments = {}
    for slot, words in spans:
        arguments.setdefault(slot, " ".join(words))
    return {"question": " ".join(request.split()), "answer": {"name": intent, "arguments": arguments}}


def read_part(folder):
    columns = ((folder / name).read_text(encoding="utf-8").splitlines() for name in ("seq.in", "seq.out", "label"))
    return [as_row(*line) for line in zip(*columns, strict=True)]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("snips"))
    args = parser.parse_args()
    for part in ("train", "dev", "test"):
        write_rows(args.out / f"{part}.jsonl", read_part(args.folder / part))


if __name__ == "__main__":
    main()
