"""The two predictors of "Auditing of Unlearning Algorithms" (arXiv 2607.05898)."""

import numpy as np

from jaxaudit.attacks.attack import Guesses
from jaxaudit.attacks.moments import VARIANCE_FLOOR, Moments, add_up, by_side, moments
from jaxaudit.bounds import candidates

NAMES = ("batchwise", "joint")
# For the joint predictor: two to fit a variance, and one to hold out.
MIN_RUNS_OF_EACH = 3


def batchwise(known: np.ndarray, signs: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A Gaussian for each score, seen and unseen, and their log-likelihood ratio."""

    def log_density(side: Moments) -> np.ndarray:
        variance = _variance(side)
        return -((new - side.mean) ** 2 / variance + np.log(variance)) / 2

    seen, unseen = by_side(known, signs)
    return add_up(log_density(seen) - log_density(unseen), new)


def joint(known: np.ndarray, signs: np.ndarray, new: np.ndarray) -> Guesses:
    """A Gaussian for each score under each whole secret. It can see how batches interact."""
    listed, secrets = candidates.listed(signs.shape[1]), candidates.index(signs)
    # Centred, so that the expanded squares below do not cancel.
    known, new = ((a - moments(known).mean).reshape(len(a), -1) for a in (known, new))
    fits = [moments(known[secrets == secret]) for secret in range(len(listed))]
    mean, variance = np.array([fit.mean for fit in fits]), np.array([*map(_variance, fits)])
    usable = ~np.isnan(new) & ~np.isnan(variance).any(0)
    new, variance = np.where(usable, new, 0), np.nan_to_num(variance, nan=1)
    constant = mean**2 / variance + np.log(variance)
    totals = new @ (mean / variance).T - (new**2 @ (1 / variance).T + usable @ constant.T) / 2
    abstains = ~usable.any(1, keepdims=True)
    best = listed[totals.argmax(1)]
    return Guesses(np.where(abstains, np.nan, best), np.where(abstains, np.nan, totals))


def _variance(side: Moments) -> np.ndarray:
    # One run has no spread, and the floor alone would make its score outweigh all others.
    variance = np.maximum(side.squares / np.maximum(side.size, 1), VARIANCE_FLOOR)
    return np.where(side.size >= 2, variance, np.nan)
