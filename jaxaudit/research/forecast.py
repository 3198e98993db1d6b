"""A model of how well the attack does, to foresee audits larger than the stored one.

A run's p-value is taken as that of a Gaussian z-score. Its mean grows with the n runs that the
attack has learned from, as limit·√(n/(n + lag)), which is a matched filter's with a noisy template.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from jaxaudit import bounds
from jaxaudit.attacks.attack import FOLDS, fitted_sizes
from jaxaudit.bounds.null_distribution import log_secret_count

# With fewer, many scores lack runs on one side, which would pass for slow learning.
LEAST_RUNS = 8
_LAGS = np.geomspace(0.5, 500, 60)
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Learning:
    """An attack's learning curve: the `limit`, `lag` and `spread` of its z-score."""

    m: int
    limit: float
    lag: float
    spread: float

    @classmethod
    def fit(cls, m: int, sizes: np.ndarray, log_p: np.ndarray) -> "Learning":
        """Fits the curve to runs' `log_p`, each from an attack that learned from `sizes` runs."""
        is_fitted = sizes >= LEAST_RUNS
        sizes, z = sizes[is_fitted], -special.ndtri_exp(np.minimum(log_p[is_fitted], -0.01))
        shapes = np.sqrt(sizes / (sizes + _LAGS[:, None]))
        limits = shapes @ z / (shapes**2).sum(1)
        misses = z - limits[:, None] * shapes
        best = (misses**2).sum(1).argmin()
        # An attack that knows little is erratic, and larger audits have few such runs.
        spread = misses[best][sizes >= np.median(sizes)].std()
        return cls(m, float(limits[best]), float(_LAGS[best]), float(spread))

    def jittered(self, rng: np.random.Generator, runs: int) -> "Learning":
        """Returns the curve as another pilot of `runs` runs might have measured it."""
        limit = self.limit + self.spread * rng.normal() / math.sqrt(runs)
        return replace(
            self, limit=limit, spread=self.spread * math.exp(rng.normal() / math.sqrt(2 * runs))
        )

    def bound(
        self,
        calibration: int,
        evaluation: int,
        delta: float,
        confidence: float,
        rng: np.random.Generator | None = None,
    ) -> float:
        """Returns the bound of a typical audit of this size or, with `rng`, of a random one."""
        held_out = self._log_p(np.full(calibration, calibration * (1 - 1 / FOLDS)))
        guarantee = bounds.Epsilon(delta)
        test = bounds.choose_test(
            held_out, m=self.m, runs=evaluation, guarantee=guarantee, confidence=confidence
        )
        return test.bound(
            self._log_p(fitted_sizes(calibration, evaluation), rng), guarantee, confidence
        )

    def _log_p(self, sizes: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        # Even quantiles, spread evenly over the runs, with the best in the middle.
        turns = (np.arange(len(sizes)) - len(sizes) // 2) * _GOLDEN % 1
        luck = -special.ndtri((turns.argsort().argsort() + 0.5) / len(sizes))
        luck = rng.normal(size=len(sizes)) if rng else luck
        z = self.limit * np.sqrt(sizes / (sizes + self.lag)) + self.spread * luck
        return np.maximum(special.log_ndtr(-z), -log_secret_count(self.m))


def redrawn(log_p: np.ndarray, m: int, rng: np.random.Generator) -> np.ndarray:
    """Returns the log p-values of a new audit with as many runs, whose z-scores are Gaussian.

    A bound rests on the best runs. Resampling them could never give a better one, and would nearly
    always repeat the best, so its intervals would be too narrow.
    """
    z, runs = -special.ndtri_exp(np.minimum(log_p, -0.01)), len(log_p)
    spread = z.std(ddof=1) * math.sqrt((runs - 1) / rng.chisquare(runs - 1))
    new = z.mean() + spread * (rng.normal() / math.sqrt(runs) + rng.normal(size=runs))
    return np.maximum(special.log_ndtr(-new), -log_secret_count(m))
