"""What scikit-learn makes of the same rows. It is fitted anew each time, as a stored model would be a pickle."""

import warnings
from collections.abc import Sequence
from math import nan
from typing import Any

from afcurl.core.numbers import as_number, mostly_numbers
from afcurl.core.types import Problem

_CLASSES_FOR_TREES = 100  # Boosting grows a tree for each class in each round.


def classify(
    train: Sequence[Problem], targets: Sequence[Any], asked: Sequence[Problem], as_text: bool = False
) -> dict[str, list[Any]]:
    """Return each model's predictions. A target is a label, or a 0 or a 1 for each label of a set.

    Rare labels weigh as much as common ones, as they do in teaching.
    """
    import numpy
    from sklearn.compose import ColumnTransformer
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import LinearSVC

    is_table = train[0].cells and all(len(problem.cells) == len(train[0].cells) for problem in (*train, *asked))
    rows = [problem.cells if is_table else (problem.asked,) for problem in (*train, *asked)]
    types, columns = zip(*(_typed(column, len(train)) for column in zip(*rows, strict=True)), strict=True)
    if as_text:
        types, columns = ("text",), ([problem.asked for problem in (*train, *asked)],)
    features = ColumnTransformer(
        [(str(n), encoder(type_), n if type_ == "text" else [n]) for n, type_ in enumerate(types)]
    )
    wanted = numpy.array(targets)
    if "text" in types:
        models = {"TF-IDF with a linear SVM": LinearSVC(C=0.5, class_weight="balanced", random_state=0)}
    else:
        features.set_params(sparse_threshold=0)
        models = {"logistic regression": LogisticRegression(class_weight="balanced", max_iter=1000)}
        if (wanted.shape[1] if wanted.ndim > 1 else len(set(targets))) <= _CLASSES_FOR_TREES:
            models["boosted trees"] = HistGradientBoostingClassifier(
                class_weight="balanced", early_stopping=False, random_state=0
            )
    if wanted.ndim > 1:
        models = {name: OneVsRestClassifier(model) for name, model in models.items()}
    table = numpy.array(columns, dtype=object).T
    with warnings.catch_warnings(action="ignore"):  # They are of convergence, and of many labels on few rows.
        known, unknown = features.fit_transform(table[: len(train)]), features.transform(table[len(train) :])
        return {name: model.fit(known, wanted).predict(unknown).tolist() for name, model in models.items()}


def _typed(column: Sequence[str], known: int) -> tuple[str, Sequence[Any]]:
    """Tell its type from the first `known` cells, which are training's."""
    filled = [cell for cell in column[:known] if cell]
    if mostly_numbers(filled):
        return "number", [nan if (number := as_number(cell)) is None else number for cell in column]
    return "text" if len(set(filled)) > min(50, len(filled) / 2) else "category", column


def encoder(type_: str) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    if type_ == "number":
        return make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    if type_ == "category":
        return OneHotEncoder(handle_unknown="ignore")
    return make_union(
        TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True),  # for scripts without spaces too
    )
