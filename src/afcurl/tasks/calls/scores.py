"""Where calls go wrong: in the function's name, or in which argument."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, zip_longest
from typing import Any

from afcurl.core.attempts import Attempt, ByProblem
from afcurl.core.types import Table
from afcurl.grading.calls import Call, calls_of, compact
from afcurl.grading.structured import JsonGrader
from afcurl.tasks.label_tables import percent

_MISTAKES_SHOWN, _ARGUMENTS_SHOWN, _ARGUMENTS_ADVISED = 10, 40, 3
_NO_CALL: Call = {"name": "none", "arguments": {}}


def field_scores(problems: ByProblem) -> dict[str, Any]:
    """An argument is right if its value is, whichever function it was given to. Several calls are paired in order."""
    attempts, k = list(chain.from_iterable(problems)), len(problems[0])
    wanted, given, right = Counter[str](), Counter[str](), Counter[str]()
    for gold, answer in chain.from_iterable(map(_pairs, attempts)):
        wanted.update(gold["arguments"].keys())
        given.update(answer["arguments"].keys())
        right.update(key for key, value in gold["arguments"].items() if _has(answer, key, value))
    named = sum(
        attempt.boxed and all(gold["name"] == answer["name"] for gold, answer in _pairs(attempt))
        for attempt in attempts
    )
    arguments = {
        key: {
            "count": wanted[key] // k,
            "precision": right[key] / given[key] if given[key] else None,
            "recall": right[key] / wanted[key],
            "f1": 2 * right[key] / (wanted[key] + given[key]),
        }
        for key, _ in wanted.most_common()
    }
    everything = wanted.total() + given.total()
    mistakes = Counter(mistake for attempt in attempts if not attempt.correct for mistake in _mistakes(attempt))
    return {
        "call": sum(attempt.correct for attempt in attempts) / len(attempts),
        "name": named / len(attempts),
        "argument_f1": 2 * right.total() / everything if everything else None,
        "arguments": arguments,
        "mistakes": dict(mistakes.most_common(_MISTAKES_SHOWN)),
    }


def field_tables(fields: Mapping[str, Any], subject: str) -> list[Table]:
    rows = [
        ["The whole call", "", percent(fields["call"]), "", ""],
        ["Its name", "", percent(fields["name"]), "", ""],
        ["All arguments", "", percent(fields["argument_f1"]), "", ""],
    ]
    for key, own in list(fields["arguments"].items())[:_ARGUMENTS_SHOWN]:
        rates = (percent(own[rate]) for rate in ("f1", "precision", "recall"))
        rows.append([f"  {key}", f"{own['count']:,}", *rates])
    scores = Table(f"Calls, {subject}", ["Field", "In golds", "Accuracy or F1", "Precision", "Recall"], rows)
    mistakes = [[mistake, f"{count:,}"] for mistake, count in fields["mistakes"].items()]
    if not mistakes:
        return [scores]
    return [Table(f"The commonest mistakes, {subject}", ["Mistake", "Times"], mistakes), scores]


def most_missed(fields: Mapping[str, Any]) -> list[str]:
    missed = Counter({key: round(own["count"] * (1 - own["recall"])) for key, own in fields["arguments"].items()})
    return [key for key, _ in (+missed).most_common(_ARGUMENTS_ADVISED)]


def _pairs(attempt: Attempt) -> list[tuple[Call, Call]]:
    return list(zip_longest(calls_of(attempt.answer), calls_of(attempt.extracted), fillvalue=_NO_CALL))


def _has(call: Call, key: str, value: Any) -> bool:
    return key in call["arguments"] and JsonGrader().same(compact([call["arguments"][key]]), compact([value]))


def _mistakes(attempt: Attempt) -> Iterator[str]:
    """They name no value, as a model card shows them."""
    if not attempt.boxed:
        yield "No call can be read"
        return
    for gold, answer in _pairs(attempt):
        if gold["name"] != answer["name"]:
            yield _wrong_function(answer["name"], gold["name"])
            continue
        extra = [key for key in answer["arguments"] if key not in gold["arguments"]]
        for key, value in gold["arguments"].items():
            if _has(answer, key, value):
                continue
            if other := next((other for other in extra if _has(answer, other, value)), None):
                extra.remove(other)
                yield f"{key} is given as {other:.60}"
            elif key not in answer["arguments"]:
                yield f"{key} is left out"
            else:
                yield f"{key} {_how_wrong(answer['arguments'][key], value)}"
        yield from (f"{key:.60} is given, and not due" for key in extra)


def _wrong_function(given: str, wanted: str) -> str:
    if given == _NO_CALL["name"]:
        return f"{wanted} is not called"
    return (
        f"{given:.60} is called, and not due" if wanted == _NO_CALL["name"] else f"{given:.60} is called for {wanted}"
    )


def _how_wrong(given: Any, wanted: Any) -> str:
    if isinstance(given, str) and isinstance(wanted, str):
        if given in wanted:
            return "is too short"
        if wanted in given:
            return "is too long"
    return "has another value"
