"""The classical model for calls: TF-IDF chooses the function, and a linear tagger marks each argument's words."""

import json
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from afcurl.core.types import Problem
from afcurl.grading.calls import Call, as_answer, calls_of, compact
from afcurl.tasks.classical import classify

# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|\d+|[^\W\d\u3040-\u30ff\u4e00-\u9fff]+|\S")
_OUTSIDE, _ABSENT = "O", "absent"


class _Row(NamedTuple):
    problem: Problem
    call: Call  # its first


def tagged_calls(train: Sequence[Problem], asked: Sequence[Problem]) -> list[str]:
    """Return one call for each request. An argument that is mostly not in the request gets a classifier of its own."""
    rows = [_Row(one, (calls_of(one.answer) or [{"name": "none", "arguments": {}}])[0]) for one in train]
    names = _chosen(train, [row.call["name"] for row in rows], asked)
    values, found = defaultdict(list), defaultdict(list)
    for problem, call in rows:
        for key, value in call["arguments"].items():
            values[call["name"], key].append(value)
            found[call["name"], key].append(_place(value, problem.prompt) is not None)
    tagged = {argument for argument, own in found.items() if 2 * sum(own) > len(own)}
    calls: list[Call] = [{"name": name, "arguments": {}} for name in names]
    for call, spans in zip(calls, _spans(rows, tagged, asked, names), strict=True):
        for key, text in spans.items():
            if (call["name"], key) in tagged:
                call["arguments"][key] = _like(text, values[call["name"], key])
    for name, key in values.keys() - tagged:
        own = [row for row in rows if row.call["name"] == name]
        golds = [compact(call["arguments"][key]) if key in call["arguments"] else _ABSENT for _, call in own]
        places = [place for place, chosen in enumerate(names) if chosen == name]
        chosen = _chosen([row.problem for row in own], golds, [asked[place] for place in places])
        for place, value in zip(places, chosen, strict=True):
            if value != _ABSENT:
                calls[place]["arguments"][key] = json.loads(value)
    return [as_answer([call]) for call in calls]


def _chosen(train: Sequence[Problem], golds: Sequence[str], asked: Sequence[Problem]) -> list[str]:
    if not asked or len(set(golds)) == 1:
        return [golds[0]] * len(asked)
    # A conversation's last turn counts twice, as earlier ones are of other calls.
    texts = ([Problem(f"{one.prompt} {one.prompt.rpartition(chr(10))[2]}") for one in part] for part in (train, asked))
    return next(iter(classify(next(texts), golds, next(texts), as_text=True).values()))


def _spans(
    rows: Sequence[_Row], tagged: set[tuple[str, str]], asked: Sequence[Problem], names: Sequence[str]
) -> list[dict[str, str]]:
    """Return the text that is marked for each argument in each request."""
    from sklearn.feature_extraction import FeatureHasher
    from sklearn.svm import LinearSVC

    tags = [tag for row in rows for tag in _tags(row, tagged)]
    if len(set(tags)) < 2:
        return [{} for _ in asked]
    hasher = FeatureHasher(2**18, input_type="string")
    known = hasher.transform(word for row in rows for word in _features(row.problem.prompt, row.call["name"]))
    unknown = hasher.transform(
        word for one, name in zip(asked, names, strict=True) for word in _features(one.prompt, name)
    )
    with warnings.catch_warnings(action="ignore"):  # They are of convergence, and of many tags on few rows.
        predicted = iter(LinearSVC(C=0.5, tol=0.01, random_state=0).fit(known, tags).predict(unknown).tolist())
    results = []
    for problem in asked:
        spans: list[list[Any]] = []
        previous = _OUTSIDE
        for word, tag in zip(_WORD.finditer(problem.prompt), predicted, strict=False):
            if tag.startswith("I") and tag[1:] == previous[1:]:
                spans[-1][2] = word.end()
            elif tag != _OUTSIDE:
                spans.append([tag[2:], word.start(), word.end()])
            previous = tag
        spans.sort(key=lambda span: span[2] - span[1])  # Of several for one argument, the longest is kept.
        results.append({key: problem.prompt[start:end] for key, start, end in spans})
    return results


def _tags(row: _Row, tagged: set[tuple[str, str]]) -> list[str]:
    words = list(_WORD.finditer(row.problem.prompt))
    tags = [_OUTSIDE] * len(words)
    for key, value in row.call["arguments"].items():
        if (row.call["name"], key) in tagged and (place := _place(value, row.problem.prompt)):
            for number, word in enumerate(words):
                if place[0] <= word.start() < place[1]:
                    tags[number] = f"{'B' if word.start() == place[0] else 'I'} {key}"
    return tags


def _features(request: str, name: str) -> list[list[str]]:
    found = list(_WORD.finditer(request))
    words, last_turn = ["", "", *(word[0].lower() for word in found), "", ""], request.rfind("\n")
    features = []
    for number, match in enumerate(found):
        before_last, last, word, following, after_next = words[number : number + 5]
        shape = "9" if word.isdigit() else "A" if match[0][0].isupper() else "a"
        own = [f"word {word}", f"last {last}", f"next {following}", f"before {before_last}", f"after {after_next}"]
        pairs = [f"left {last} {word}", f"right {word} {following}", f"lead {before_last} {last}"]
        spelling = [f"start {word[:3]}", f"end {word[-3:]}", f"shape {shape}", f"late {match.start() > last_turn}"]
        features.append([*own, *pairs, *spelling, name, *(f"{name} {feature}" for feature in own)])
    return features


def _place(value: Any, request: str) -> tuple[int, int] | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        return None
    words = list(_WORD.finditer(request))
    starts, ends = {word.start() for word in words}, {word.end() for word in words}
    copies = re.finditer(re.escape(str(value)), request, re.IGNORECASE)
    return next((copy.span() for copy in copies if copy.start() in starts and copy.end() in ends), None)


def _like(text: str, values: Sequence[Any]) -> Any:
    """Write the words as the training values are written."""
    if not isinstance(values[0], str):
        return json.loads(text) if re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", text) else text
    return text.lower() if all(str(value) == str(value).lower() for value in values) else text
