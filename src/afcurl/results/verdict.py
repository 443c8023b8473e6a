"""The one verdict that the terminal, the page, the model card and Python all give."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from afcurl.core.files import printable
from afcurl.core.stats import Estimate
from afcurl.tasks.kind import MainScore

Outcome = Literal["wins", "ties", "loses", "open"]


@dataclass(frozen=True)
class Alternative:
    """A cheaper way to answer the same problems. Stored as JSON under these names."""

    name: str
    score: float
    lead: Estimate  # of the run over it

    @property
    def is_beaten(self) -> bool:
        return self.lead.low > 0


@dataclass(frozen=True, repr=False)
class Verdict:
    """Stored as JSON under these names, which docs/reference.md explains."""

    outcome: Outcome
    headline: str
    score: MainScore
    measured_on: str
    alternatives: Sequence[Alternative]  # with the one to beat first
    next_step: str
    notes: Sequence[str]

    @property
    def figures(self) -> list[str]:
        score = self.score
        sentences = [f"{score.title} is {score.with_interval} on {self.measured_on}."]
        if self.alternatives:
            best = self.alternatives[0]
            sentences.append(
                f"The best cheaper alternative is {best.name}, at {score.shown(best.score)}. "
                f"The run differs from it by {score.shown_change(best.lead)}."
            )
        if others := [f"{other.name}, at {score.shown(other.score)}" for other in self.alternatives[1:]]:
            sentences.append(f"Also measured: {'; '.join(others)}.")
        return sentences

    @property
    def lines(self) -> list[str]:
        return [self.headline, *self.figures, *self.notes, f"Next: {self.next_step}"]

    def record(self) -> dict[str, Any]:
        alternatives = [asdict(other) | {"lead": other.lead._asdict()} for other in self.alternatives]
        return asdict(self) | {"alternatives": alternatives, "text": "\n".join(self.lines)}

    def __repr__(self) -> str:
        return "\n  ".join(map(printable, self.lines))
