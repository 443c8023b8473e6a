"""Verdicts on attempts that a test makes up."""

from itertools import chain

from afcurl.results.classical import beside_classical
from afcurl.results.comparison import compare
from afcurl.results.judging import Circumstances, judged
from afcurl.results.result import Result
from afcurl.results.scores import summarise


def result_of(trained, base, kind, classical=None, run=None, **fields):
    """`classical` holds the answers of a classical model."""

    def scores(problems):
        return summarise([*chain.from_iterable(problems)], len(problems[0]), 64, kind)

    if base:
        fields |= {"base": Result("base", "test.csv", scores(base), "base"), "comparison": compare(trained, base, kind)}
    beside = beside_classical(trained, {"a tree": classical} if classical else {}, kind)
    return judged(
        Result("run", "test.csv", scores(trained), "run", 4, classical=beside, **fields), run or Circumstances()
    )


def verdict_on(*arguments, **fields):
    return result_of(*arguments, **fields).verdict
