"""What scikit-learn makes of the same rows. It is fitted anew each time, as a stored model would be a pickle."""

import json
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from math import nan
from statistics import fmean
from typing import Any

from afcurl.core.errors import AfcurlError
from afcurl.core.files import whole_lines, write_whole
from afcurl.core.numbers import as_number, mostly_numbers
from afcurl.core.types import Problem, derive_seed
from afcurl.results.attempts import ByProblem, shares
from afcurl.results.stats import balancing, paired_difference
from afcurl.runs.folder import RunFolder

Answers = Mapping[str, Sequence[str]]  # to some problems, by the name of the model that gave them

_TRAINING, _ON_DEV = "training.jsonl", "classical.json"
_MOST_ROWS = 50_000
_LABELS_FOR_TREES = 100  # boosting grows a tree for each label in each round


@dataclass(frozen=True)
class Classical:
    """The best of the classical models on these problems. Stored as JSON under these names."""

    name: str
    accuracy: float
    balanced_accuracy: float
    lead: float  # of the run over it, in balanced accuracy
    lead_low: float
    lead_high: float
    as_good: bool
    models: Mapping[str, Mapping[str, float]]


def keep_for_classical(run: RunFolder, train: Sequence[Problem], dev: Sequence[Problem]) -> None:
    """The rows to fit on later, and the answers to the dev problems."""
    if len(train) > _MOST_ROWS:
        train = nsmallest(_MOST_ROWS, train, key=lambda problem: derive_seed(problem.asked))
    if not (run.path / _TRAINING).exists():
        rows = ({"prompt": one.asked, "answer": one.answer, "cells": one.cells} for one in train)
        write_whole(run.path / _TRAINING, "".join(json.dumps(row) + "\n" for row in rows))
    if dev and not (run.path / _ON_DEV).exists():
        write_whole(run.path / _ON_DEV, json.dumps(classical_answers(train, dev)) + "\n")


def answers_on_dev(run: RunFolder) -> Answers:
    try:
        return dict(json.loads(path.read_bytes())) if (path := run.path / _ON_DEV).exists() else {}
    except (ValueError, TypeError) as error:
        raise AfcurlError(f"{path} is damaged. Remove it.") from error


def training_rows(run: RunFolder) -> list[Problem]:
    try:
        rows = map(json.loads, whole_lines(path)) if (path := run.path / _TRAINING).exists() else ()
        return [Problem(row["prompt"], row["answer"], cells=tuple(row["cells"])) for row in rows]
    except (ValueError, TypeError, KeyError) as error:
        raise AfcurlError(f"{path} is damaged. Remove it.") from error


def beside_classical(attempts: ByProblem, answers: Answers) -> Classical | None:
    if not answers:
        return None
    golds = [own[0].answer for own in attempts]
    weights = balancing(golds)
    right = {name: [float(a == b) for a, b in zip(own, golds, strict=True)] for name, own in answers.items()}
    models = {name: {"accuracy": fmean(own), "balanced_accuracy": fmean(own, weights)} for name, own in right.items()}
    best = max(models, key=lambda name: models[name]["balanced_accuracy"])
    lead = paired_difference(shares(attempts, "correct"), right[best], weights=weights)
    return Classical(best, models[best]["accuracy"], models[best]["balanced_accuracy"], *lead, lead.low <= 0, models)


def classical_answers(train: Sequence[Problem], asked: Sequence[Problem]) -> Answers:
    """Rare labels weigh as much as common ones, as they do in teaching."""
    if len(labels := Counter(problem.answer for problem in train)) < 2:
        return {}
    import numpy
    from sklearn.compose import ColumnTransformer
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

    is_table = train[0].cells and all(len(one.cells) == len(train[0].cells) for one in (*train, *asked))
    rows = [one.cells if is_table else (one.asked,) for one in (*train, *asked)]
    kinds, columns = zip(*(_typed(column, len(train)) for column in zip(*rows, strict=True)), strict=True)
    features = ColumnTransformer(
        [(str(n), _encoder(kind), n if kind == "text" else [n]) for n, kind in enumerate(kinds)]
    )
    if "text" in kinds:
        models = {"TF-IDF with a linear SVM": LinearSVC(C=0.5, class_weight="balanced", random_state=0)}
    else:
        features.set_params(sparse_threshold=0)
        models = {"logistic regression": LogisticRegression(class_weight="balanced", max_iter=1000)}
        if len(labels) <= _LABELS_FOR_TREES:
            models["boosted trees"] = HistGradientBoostingClassifier(
                class_weight="balanced", early_stopping=False, random_state=0
            )
    table, golds = numpy.array(columns, dtype=object).T, [problem.answer for problem in train]
    with warnings.catch_warnings(action="ignore"):  # of convergence, and of many labels on few rows
        known, unknown = features.fit_transform(table[: len(train)]), features.transform(table[len(train) :])
        return {name: model.fit(known, golds).predict(unknown).tolist() for name, model in models.items()}


def _typed(column: Sequence[str], known: int) -> tuple[str, Sequence[Any]]:
    """Its kind is told from the first `known` cells, which are training's."""
    filled = [cell for cell in column[:known] if cell]
    if mostly_numbers(filled):
        return "number", [nan if (number := as_number(cell)) is None else number for cell in column]
    return "text" if len(set(filled)) > min(50, len(filled) / 2) else "category", column


def _encoder(kind: str) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    if kind == "number":
        return make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    if kind == "category":
        return OneHotEncoder(handle_unknown="ignore")
    return make_union(
        TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True),  # for scripts without spaces too
    )
