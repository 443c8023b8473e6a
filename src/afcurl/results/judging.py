"""From a run's result to its verdict: what it must beat, whether it does, and what to do next."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import sqrt

from afcurl.core.files import without_folder
from afcurl.core.stats import Estimate
from afcurl.results.comparison import Comparison
from afcurl.results.result import Result
from afcurl.results.stopping import unfinished_at
from afcurl.results.unlimited import in_words
from afcurl.results.verdict import Alternative, Outcome, Verdict
from afcurl.runs.choosing import has_learned_dev, shipped_step
from afcurl.runs.folder import RunFolder

_GUESSING = "one answer to everything"
_MOST_TRAINED_ON, _MOST_CUT_OFF = 0.05, 0.1  # of the problems
_PROMISING_LEAD = 0.02  # A smaller one would not be worth a language model, even if more problems proved it.
_WIDE_OPEN = 0.2
_MOSTLY_DISTINCT = 0.8


@dataclass(frozen=True)
class Circumstances:
    """What a verdict needs to know of a run, beyond its scores."""

    parent: str = ""  # the run or adapter that it began from
    budget: int = 0
    unfinished: str = ""  # how far it has come
    shipped_step: int | None = None
    has_learned_dev: bool = False


def circumstances_of(run: RunFolder) -> Circumstances:
    config, step = run.config(), unfinished_at(run)
    return Circumstances(
        parent=without_folder(config.init),
        budget=config.budget.tokens,
        unfinished="" if step is None else f"step {step:,} of {config.steps:,}",
        shipped_step=shipped_step(run),
        has_learned_dev=has_learned_dev(run),
    )


def judged(result: Result, run: Circumstances, is_dev: bool = False) -> Result:
    """Return the result with its verdict."""
    judge = _Judge(result, run, is_dev)
    outcome, headline, next_step = judge.ruling()
    problems = f"{result.scores.problems:,}"
    measured_on = f"{problems} dev problems" if is_dev else f"{problems} problems of {without_folder(result.data)}"
    notes = [*judge.cautions(), *judge.explanations()]
    verdict = Verdict(outcome, headline, result.scores.score, measured_on, judge.alternatives, next_step, notes)
    return replace(result, verdict=verdict)


class _Judge:
    def __init__(self, result: Result, run: Circumstances, is_dev: bool) -> None:
        self._result, self._run, self._is_dev = result, run, is_dev
        self._scores, self._score = result.scores, result.scores.score
        self._is_reward = self._score.guess is None
        self._has_dev_rows = result.validated_on > _MOST_TRAINED_ON * result.scores.problems
        self._start = f"the model that it began from ({run.parent})" if run.parent else "the untrained model"
        self._is_untrained = result.step == 0
        # A run must beat them all, so one that is not beaten comes before any that scores more.
        self.alternatives = sorted(self._alternatives(), key=lambda other: (other.is_beaten, -other.score))

    def _alternatives(self) -> Iterator[Alternative]:
        score, classical, comparison = self._score, self._result.classical, self._result.comparison
        if classical and not self._is_reward:
            lead = Estimate(classical.lead, classical.lead_low, classical.lead_high)
            yield Alternative(classical.name, classical.main_scores()[classical.name], lead)
        if self._is_untrained:  # It is the control itself, and that is never held to a marker.
            return
        if comparison:
            change = comparison.score_change
            control = change.base if change.control is None else change.control
            yield Alternative(self._start, control, change.gain or change.difference)
        if score.guess is not None:
            lead = Estimate(score.value - score.guess, score.low - score.guess, score.high - score.guess)
            yield Alternative(_GUESSING, score.guess, lead)

    def ruling(self) -> tuple[Outcome, str, str]:
        """Return the outcome, the headline and the next step."""
        result = self._result
        if self._run.unfinished:
            headline = f"Unfinished, at {self._run.unfinished}: these figures will change."
            return "open", headline, "Let it finish. The same train command resumes it."
        if self._is_untrained:
            is_outdone = any(other.lead.high < 0 for other in self.alternatives)
            keep = "Use the classical model" if is_outdone else f"Keep {self._start}"
            headline = f"No gain from training: this is {self._start}."
            return "loses" if is_outdone else "ties", headline, f"{keep} for now. {self._improvement()}"
        if (answer := self._scores.only_answer) is not None:
            headline = f"It gives one answer to everything, {answer[:60]!r}, so it has learned no decision."
            return "loses", headline, f"Do not ship it. {self._improvement()}"
        if flaw := self._flaw_of_the_test():
            return "open", *flaw
        if self.alternatives and not self.alternatives[0].is_beaten:
            return self._without_a_win(self.alternatives[0])
        if not result.comparison:
            return "open", f"Not proven: {self._start} was not measured.", "Evaluate it without --no-base."
        if self._is_reward and result.comparison.has_golds and result.comparison.lost_skill:
            headline = "Your reward rose, but fewer answers are right."
            return "open", headline, "Set reward.with_gold=true, so that a right answer is rewarded too."
        return "wins", "Better than every cheaper alternative.", self._after_a_win()

    def _flaw_of_the_test(self) -> tuple[str, str] | None:
        """Return a headline and a next step if these problems can prove neither a win nor a loss."""
        scores = self._scores
        if self._result.trained_on > _MOST_TRAINED_ON * scores.problems:
            return "Not proven: it was trained on these problems.", "Measure it on rows that it has never met."
        lacking = scores.kind.left_untested(scores.details) or ("only one answer" if self._score.guess == 1 else "")
        if lacking and not self._is_dev:
            advice = "Measure it on a sample of the whole task. --limit takes the first rows, so shuffle a sorted file."
            return f"Not proven: these problems have {lacking}.", advice
        if self._rests_on_repeats():
            return "Not proven: these problems repeat a few questions.", "Measure it on more questions that differ."
        return None

    def _rests_on_repeats(self) -> bool:
        """Return whether a clear win or loss would be a tie if the repeated questions widened its interval."""
        widening = sqrt(self._scores.problems / (self._result.independent_problems or self._scores.problems))

        def is_clear(lead: Estimate, factor: float) -> bool:
            nearer_end = lead.low if lead.value > 0 else lead.high
            return abs(lead.value) > factor * abs(lead.value - nearer_end)

        is_win = all(other.is_beaten for other in self.alternatives)
        deciding = self.alternatives if is_win else self.alternatives[:1]
        return any(is_clear(other.lead, 1) and not is_clear(other.lead, widening) for other in deciding)

    def _without_a_win(self, best: Alternative) -> tuple[Outcome, str, str]:
        classical = self._result.classical
        is_promising = best.lead.value >= _PROMISING_LEAD or (best.lead.value >= 0 and best.lead.high > _WIDE_OPEN)
        if is_promising and not self._is_reward:
            advice = f"Measure it on more problems, as {self._scores.problems:,} are too few to tell the two apart."
        elif classical and best.name == classical.name:
            advice = f"Use the classical model, which is far cheaper to ship. {self._improvement()}"
        elif best.name == self._start:
            advice = f"Keep {self._start} for now. {self._improvement()}"
        else:
            advice = f"Do not ship it. {self._improvement()}"
        if best.lead.high < 0:
            return "loses", f"Worse than {best.name}.", advice
        return "ties", f"Not clearly better than {best.name}.", advice

    def _after_a_win(self) -> str:
        if self._is_dev or self._has_dev_rows:
            return "Measure it on a test set, and ship it if it wins there too."
        if self._result.departures:
            return "Evaluate it with no setting, which measures it as it is shipped."
        if self._is_reward:
            return "Read the completions, as a reward can rise while the text gets worse. Ship it if they are good."
        if self._score.value == 1:
            return "Ship it."
        return f"Ship it, if {self._score.shown(self._score.value)} is enough for your use. {self._improvement()}"

    def _improvement(self) -> str:
        scores = self._scores
        if self._score.value == 1 and not self._is_reward:
            return "These problems leave it nothing to gain."
        cut_off = 1 - scores.finished_rate
        # Where the golds themselves are taught, the limit was fitted to them.
        if cut_off > _MOST_CUT_OFF and (scores.kind.writes_working or self._is_reward):
            limit = "the budget" if self._run.budget else "--max-new-tokens"
            return f"To do better, raise {limit}: {cut_off:.0%} of its replies are cut off."
        return f"To do better, {scores.kind.improvement(scores.details)}."

    def cautions(self) -> Iterator[str]:
        result, shipped = self._result, self._run.shipped_step
        if result.trained_on:
            yield f"It was trained on {result.trained_on:,} of these problems, which flatters it."
        if self._has_dev_rows:
            yield f"{result.validated_on:,} of these problems are its dev rows, on which its step was chosen."
        if (independent := result.independent_problems) and independent < _MOSTLY_DISTINCT * self._scores.problems:
            yield f"Questions repeat, so these count as about {independent:,} problems. The intervals are too narrow."
        if result.departures:
            yield f"This was measured with {result.departures}."
        if self._is_dev and self._run.has_learned_dev:
            yield f"This is step {result.step}. The file is small, so the later steps taught the dev rows too."
        elif shipped not in (None, result.step) and not self._run.unfinished:
            yield f"This is step {result.step}. The run ships step {shipped}, unless --checkpoint names another."

    def explanations(self) -> Iterator[str]:
        scores, comparison = self._scores, self._result.comparison
        if scores.has_golds and self._score.name != "accuracy":
            yield f"Plain accuracy is {scores.accuracy:.1%}."
        if self._is_untrained:
            if scores.has_golds and (forgiven := self._forgiven_accuracy()) > scores.accuracy:
                yield f"With its format forgiven, it gets {forgiven:.1%}."
        elif comparison:
            yield from self._of_format(comparison)
            if comparison.unlimited:
                yield from in_words(comparison.unlimited, may_boast=comparison.gain_low > 0)
            yield from _of_terms(comparison, self._is_reward)

    def _forgiven_accuracy(self) -> float:
        return max(self._scores.lenient_accuracy, self._scores.forced_accuracy)

    def _of_format(self, comparison: Comparison) -> Iterator[str]:
        if comparison.control_asked:
            yield f"The control is asked {comparison.control_asked}, the best way that was surveyed."
        if not self._scores.kind.writes_working:
            return
        marked = f"Marked answers went from {comparison.base_boxed_rate:.0%} to {comparison.boxed_rate:.0%}."
        if comparison.format_share:
            marked += f" Format accounts for {comparison.format_share:.0%} of the rise in accuracy."
        yield marked
        if comparison.gain_high < 0 and comparison.control > comparison.base_accuracy:
            forgiven = self._forgiven_accuracy()
            yield f"The control's format is forgiven. With its own forgiven too, the run gets {forgiven:.1%}."
        if comparison.lost_skill:
            yield "It has lost skill: it is below the control even when its own format is forgiven."


def _of_terms(comparison: Comparison, is_reward: bool) -> Iterator[str]:
    """A sum can rise because one of its terms was given up."""
    if is_reward and len(comparison.term_changes) == 1:
        return
    for name, term in comparison.term_changes.items():
        moved = "fell" if term["high"] < 0 else "rose" if term["low"] > 0 else "went"
        yield f"The term {name} {moved} from {term['base']:.3f} to {term['trained']:.3f}."
