"""How much a question is like the training questions that have its answer.

A model that knows a few topics is sure of one of them on any other too. The words of such a question give it away.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from afcurl.core.numbers import as_number
from afcurl.core.types import Problem, derive_seed
from afcurl.tasks.kind import Kind

_UNUSUAL = 0.1  # of the training questions are so unlike the others that their confidence would be lowered
_LEAST_ROWS = 30
_MOST_CHARACTERS, _READ_OF_EACH = 1_000_000, 2000


class _Fitted(NamedTuple):
    encoder: Any
    topics: dict[str, int]
    centres: Any  # a row of length 1 for each topic
    usual: Any  # 0, and then in rising order each training question's cosine to the centre of the others of its topic


class Familiarity:
    def __init__(self, train: Sequence[Problem], kind: Kind) -> None:
        self._train, self._kind = train, kind

    def of(self, problem: Problem, answer: str) -> float:
        """Return a factor from 0 to 1 for the confidence in an answer. It is 1 for nine in ten usual questions."""
        if not (topic := self._kind.topic(answer)) or not (fitted := self._fitted) or topic not in fitted.topics:
            return 1.0
        import numpy

        vector = fitted.encoder.transform([_text(problem)])
        cosine = vector.multiply(fitted.centres[fitted.topics[topic]]).sum()
        share = numpy.interp(cosine, fitted.usual, numpy.linspace(0, 1, len(fitted.usual)))
        return min(1.0, float(share) / _UNUSUAL)

    @cached_property
    def _fitted(self) -> _Fitted | None:
        known = self._sample()
        if len(known) < _LEAST_ROWS:
            return None
        import numpy
        from sklearn.preprocessing import OneHotEncoder, normalize

        encoder = _encoder()
        vectors = encoder.fit_transform([_text(problem) for problem, _ in known])
        topics = {topic: row for row, topic in enumerate(sorted({topic for _, topic in known}))}
        rows = numpy.array([topics[topic] for _, topic in known])
        sums = (OneHotEncoder().fit_transform(rows[:, None]).T @ vectors).tocsr()
        products = (vectors @ sums.T).tocsr()[numpy.arange(len(rows)), rows]
        with_own = numpy.asarray(products)[0]
        squares = numpy.asarray(sums.multiply(sums).sum(1))[rows, 0]
        has_others = numpy.bincount(rows)[rows] > 1
        usual = (with_own - 1)[has_others] / numpy.sqrt((squares - 2 * with_own + 1)[has_others])
        return _Fitted(encoder, topics, normalize(sums), numpy.sort([0, *usual])) if len(usual) >= _LEAST_ROWS else None

    def _sample(self) -> list[tuple[Problem, str]]:
        """A table's readings and a quiz's options have no topics."""
        known, characters = [], 0
        for problem in sorted(self._train, key=lambda problem: derive_seed(problem.prompt)):
            is_reading = len(problem.cells) > 1 or any(as_number(cell) is not None for cell in problem.cells)
            is_text = not is_reading and not problem.choices
            if is_text and characters < _MOST_CHARACTERS and (topic := self._kind.topic(problem.answer)):
                known.append((problem, topic))
                characters += len(_text(problem))
        return known


def _text(problem: Problem) -> str:
    return problem.prompt[-_READ_OF_EACH:]


def _encoder() -> Any:
    """With hashing, a word that training lacks still counts in a question's length, and so lowers its cosines."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import Normalizer

    words = HashingVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), alternate_sign=False, norm=None)
    letters = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 4), alternate_sign=False, norm=None)
    weighted = (make_pipeline(counts, TfidfTransformer(sublinear_tf=True)) for counts in (words, letters))
    return make_pipeline(make_union(*weighted), Normalizer())
