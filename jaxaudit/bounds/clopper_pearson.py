"""Clopper-Pearson bounds from an attack that tells two hypotheses apart."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

from jaxaudit.bounds.checks import check_levels
from jaxaudit.errors import InputError, check_count

Pair = tuple[int, int]  # One count for each hypothesis.


def against_reference(
    errors: Pair, trials: Pair, *, delta: float = 0.0, confidence: float = 0.95
) -> float:
    """The lower bound on ε where one of the two hypotheses is the reference itself."""
    return float(epsilon_of_rates(*_upper_rates(errors, trials, delta, confidence), delta))


def pairwise(errors: Pair, trials: Pair, *, delta: float = 0.0, confidence: float = 0.95) -> float:
    """The lower bound on ε from two unlearned models, compared through an unseen reference.

    The claim applies twice. At δ = 0 this is at least the paper's half of `against_reference`.
    """
    rates = _upper_rates(errors, trials, delta, confidence)

    def margin(epsilon: float) -> float:
        def most(p: float) -> float:
            gain = math.exp(epsilon)
            return min(1, gain * p + delta, 1 - (1 - delta - p) / gain)

        return max(1 - second - most(most(first)) for first, second in (rates, rates[::-1]))

    if margin(0.0) <= 0:
        return 0.0
    return optimize.brentq(margin, 0.0, 1 - math.log(min(rates)))


def upper_rate(errors: ArrayLike, trials: int, level: float) -> NDArray[np.float64]:
    """An error rate that the true one exceeds with probability at most `level`."""
    errors = np.asarray(errors)
    return np.where(errors < trials, special.betaincinv(errors + 1, trials - errors, 1 - level), 1)


def epsilon_of_rates(first: ArrayLike, second: ArrayLike, delta: float) -> NDArray[np.float64]:
    """The least ε that allows a test with these two error rates."""
    first, second = np.asarray(first), np.asarray(second)
    ratios = np.maximum((1 - delta - first) / second, (1 - delta - second) / first)
    return np.log(np.maximum(1, ratios))


def _upper_rates(
    errors: Pair, trials: Pair, delta: float, confidence: float
) -> tuple[float, float]:
    check_levels(delta, confidence)
    if len(errors) != 2 or len(trials) != 2:
        raise InputError("errors and trials must each be a pair; give one count a hypothesis")
    for wrong, count in zip(errors, trials, strict=True):
        check_count("trials", count, 0)
        check_count("errors", wrong, 0, count)
    level = (1 - confidence) / 2
    first, second = (float(upper_rate(*pair, level)) for pair in zip(errors, trials, strict=True))
    return first, second
