"""Several sequences as one row of tokens, without padding, in which what they begin with in common stands once."""

from collections.abc import Sequence
from os.path import commonprefix
from typing import NamedTuple

from afcurl.core.types import Tokens

Pair = tuple[Tokens, Tokens]  # a prompt and its completion


class Joined(NamedTuple):
    ids: list[int]
    positions: list[int]
    counts: list[int]  # of each sequence, the tokens that it adds to the row
    places: list[list[int]]  # of each sequence, where all its tokens stand in the row
    predictors: list[int]  # for each completion token, the place from which it is predicted


def shared_length(sequences: Sequence[Tokens]) -> int:
    """How many leading tokens all of `sequences` have in common."""
    return len(commonprefix(sequences))


def longest_overlap(tokens: Tokens, others: Sequence[Tokens]) -> tuple[int, int]:
    """Which of the others begins most like `tokens`, and for how many tokens."""
    overlaps = [shared_length([tokens, other]) for other in others] or [0]
    return overlaps.index(most := max(overlaps)), most


def joined_row(pairs: Sequence[Pair], in_branches: bool) -> Joined:
    """In branches, each shares all it can with an earlier prompt. Otherwise they share only what all begin with."""
    row, prompts = Joined([], [], [], [], []), [prompt[:-1] for prompt, _ in pairs]
    common = 0 if in_branches else shared_length(prompts)
    for number, (prompt, completion) in enumerate(pairs):
        if in_branches:
            donor, shared = longest_overlap(prompts[number], prompts[:number])
        else:
            donor, shared = 0, common if number else 0
        own = prompt[shared:] + completion[:-1]
        row.places.append(
            [*(row.places[donor][:shared] if shared else ()), *range(len(row.ids), len(row.ids) + len(own))]
        )
        row.ids.extend(own)
        row.positions.extend(range(shared, shared + len(own)))
        row.counts.append(len(own))
        row.predictors.extend(range(len(row.ids) - len(completion), len(row.ids)))
    return row
