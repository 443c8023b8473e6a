"""Requests on other topics, which a model that was never shown one should still decline.

    python benchmarks/declining.py PATH_OF_DATA_FULL_JSON

The file is data/data_full.json of https://github.com/clinc/oos-eval. The model is trained on its in-scope training
rows. The threshold is the confidence that keeps 90% of the in-scope dev rows. TF-IDF with a linear SVM stands beside
it, with its largest margin as its confidence. The same command resumes.
"""

import argparse
import json
from pathlib import Path

import numpy
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from snips import write_rows

import afcurl

KEPT = 0.9


def by_tf_idf(parts, asked):
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model = make_pipeline(make_union(words, letters), LinearSVC(random_state=0))
    model.fit(*zip(*parts["train"], strict=True))
    for part in asked:
        margins = model.decision_function([text for text, _ in parts[part]])
        yield model.classes_[margins.argmax(1)], margins.max(1)


def by_afcurl(parts, asked, args):
    write_rows(train := args.out / "train.jsonl", [{"text": text, "intent": intent} for text, intent in parts["train"]])
    run = afcurl.train(model=args.model, data=train, target="intent", out=args.out / "run")
    for part in asked:
        rows = afcurl.predict(run, [{"text": text} for text, _ in parts[part]], out=args.out / f"{part}.jsonl")
        yield [row["prediction"] for row in rows], numpy.array([row["confidence"] for row in rows])


def figures(parts, on_dev, in_scope, out_of_scope):
    threshold = numpy.quantile(on_dev[1], 1 - KEPT, method="lower")
    is_right = numpy.array([label == gold for label, (_, gold) in zip(in_scope[0], parts["test"], strict=True)])
    is_kept = in_scope[1] >= threshold
    truth = [1] * len(in_scope[1]) + [0] * len(out_of_scope[1])
    return {
        "accuracy": is_right.mean(),
        "mean confidence": in_scope[1].mean(),
        "in scope, kept": is_kept.mean(),
        "right of those": is_right[is_kept].mean(),
        "out of scope, declined": (out_of_scope[1] < threshold).mean(),
        "AUROC": roc_auc_score(truth, [*in_scope[1], *out_of_scope[1]]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--out", type=Path, default=Path("runs/declining"))
    args = parser.parse_args()
    parts, asked = json.loads(args.file.read_bytes()), ("val", "test", "oos_test")
    for name, answers in (("afcurl", by_afcurl(parts, asked, args)), ("TF-IDF", by_tf_idf(parts, asked))):
        print(json.dumps({"model": name} | figures(parts, *answers)), flush=True)


if __name__ == "__main__":
    main()
