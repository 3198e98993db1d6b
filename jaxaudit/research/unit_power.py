"""Estimates of the bound for one unit in audits of other sizes, by resampling the runs' bets."""

from dataclasses import replace

import numpy as np

from jaxaudit import bounds
from jaxaudit.bounds.per_unit import Bets

_MOST_DRAWN = 512  # Runs. In a larger audit, each of these stands for several.


def drawn(bets: Bets, runs: int, rng: np.random.Generator) -> Bets:
    """Returns the bets of a new audit with so many runs like these.

    It resamples twice: once for the luck of the stored runs, and once for that of the new ones.
    """
    stored = rng.integers(len(bets.shares), size=len(bets.shares))
    rows = rng.choice(stored, min(runs, _MOST_DRAWN))
    return replace(
        bets, shares=bets.shares[rows], log_cuts=bets.log_cuts[rows], repeats=runs / len(rows)
    )


def later_half(bets: Bets) -> Bets:
    """Returns the bets on the runs in which the attack knew most, as it would in a larger audit."""
    half = len(bets.shares) // 2
    return replace(bets, shares=bets.shares[half:], log_cuts=bets.log_cuts[half:])


class UnitForecast:
    """Foresees the bound as if the attack learned nothing more, so it errs low for large audits."""

    def __init__(self, bets: Bets, seed: int):
        self._bets, self._seed = later_half(bets), seed

    def bound(self, calibration: int, evaluation: int, delta: float, confidence: float) -> float:
        bets = drawn(self._bets, evaluation, np.random.default_rng(self._seed))
        return bets.bound(bounds.Epsilon(delta), confidence)
