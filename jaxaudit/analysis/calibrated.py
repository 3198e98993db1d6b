"""The bounds for one model of each run, where calibration runs have taught the attack."""

import math

import numpy as np

from jaxaudit import bounds
from jaxaudit.analysis import p_values
from jaxaudit.analysis.allowances import Allowance, largest
from jaxaudit.analysis.p_values import ANYTIME_SHARE, LEAST_ERROR, Leak, fixed_confidence
from jaxaudit.analysis.results import Choice
from jaxaudit.bounds.null_distribution import log_secret_count
from jaxaudit.bounds.per_unit import Bets
from jaxaudit.game.designs import Secrets

# Tests are chosen as if for this confidence. Were they to follow the user's, or the number of
# methods in a file, then changing either would be another try.
CHOICE_CONFIDENCE = 0.99


class Trial:
    """Bounds from one p-value for each run. More runs never lower them."""

    def __init__(self, leak: Leak, allowed: list[Allowance]):
        self._looks = [(a, p_values.Reading(leak, a.runs, may_stop=True)) for a in allowed]
        self.tests = [look.choose(a.chosen_for, CHOICE_CONFIDENCE) for a, look in self._looks]

    def bound(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        """One test serves every δ and both kinds of claim, so that all their bounds hold together.

        Another family of guarantees has a test of its own.
        """
        tests = self.tests
        if not isinstance(guarantee, bounds.Epsilon):
            tests = [look.choose(guarantee, CHOICE_CONFIDENCE) for _, look in self._looks]
        return max(
            look.bound(guarantee, allowance.confidence(confidence), test)
            for (allowance, look), test in zip(self._looks, tests, strict=True)
        )


class Calibrated:
    """What an attack found in the evaluation runs, of which `planned` are now asked for.

    Attributes:
        weights: the attack's weights [runs, m], none of which saw its own or a later secret.
        secrets: those runs' secrets.
        log_p: the log of each run's p-value.
        choice: the attack, the scale and the test.
        tries: of how many sets of weights these did best.
    """

    tries = 1

    def __init__(self, leak: Leak, secrets: Secrets, allowed: list[Allowance], planned: int):
        self.weights, self.secrets, self.log_p = leak.weights, secrets, leak.log_p
        self._trial, self._allowed, self._planned = Trial(leak, allowed), allowed, planned
        self._bets = Bets.on(leak.weights, secrets.signs, secrets.log_odds)
        tests = dict(zip((a.runs for a in allowed), self._trial.tests, strict=True))
        self.choice = Choice(leak.attack, leak.scale, tests[planned].name)

    def bound(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        return self._trial.bound(guarantee, confidence)

    def per_unit(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        """The test is the same at every size, so the largest share serves."""
        return bet_bound(self._bets, guarantee, largest(self._allowed).confidence(confidence))

    def ceiling(self, guarantee: bounds.Epsilon, confidence: float) -> float:
        """Returns what a perfect attack would show by any of the tests."""
        log_least, runs = float(perfect_log_p(self.secrets).min()), self._planned
        anytime = largest(self._allowed).share * ANYTIME_SHARE / (1 - ANYTIME_SHARE)
        return max(
            _ceiling(log_least, min(runs, test.runs), guarantee, test.confidence(confidence))
            for test in [*self._allowed, Allowance(runs, anytime, guarantee)]
        )

    def unit_ceiling(self, guarantee: bounds.Epsilon, confidence: float) -> float:
        signs, _, log_odds = self.secrets
        perfect = Bets.perfect(signs.shape[1], self._planned)
        if not self.secrets.are_balanced:
            perfect = Bets.on(signs, signs, log_odds)
        return bet_bound(perfect, guarantee, largest(self._allowed).confidence(confidence))


def bet_bound(bets: Bets, guarantee: bounds.Guarantee, confidence: float) -> float:
    return bets.bound(guarantee, confidence) if 1 - confidence >= LEAST_ERROR else 0.0


def perfect_log_p(secrets: Secrets) -> np.ndarray:
    """Returns each run's log p-value for an attack that names its secret."""
    signs, _, log_odds = secrets
    if secrets.are_balanced:
        return np.full(len(signs), -log_secret_count(signs.shape[1]))
    return bounds.soft_log_p_values(signs, signs, log_odds=log_odds)


def score_ceiling(m: int, runs: int, guarantee: bounds.Epsilon, confidence: float) -> float:
    """Returns what a perfect attack would show in `runs` runs, at a method's own `confidence`."""
    return _ceiling(-log_secret_count(m), runs, guarantee, confidence)


def _ceiling(log_least: float, runs: int, guarantee: bounds.Epsilon, confidence: float) -> float:
    fixed = min(fixed_confidence(confidence, may_stop=True), 1 - LEAST_ERROR)
    each = math.exp(math.log1p(-fixed) / runs)
    return float(guarantee.least(np.array(log_least), np.array(each)))
