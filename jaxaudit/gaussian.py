"""The Gaussian mechanism's exact (ε, δ), in float64 logs: ε may reach 1e5."""

import math
from collections.abc import Callable

from scipy import special

from jaxaudit.errors import InputError

_BISECTIONS = 60


def check_target(epsilon: float, delta: float) -> None:
    if not 0 < epsilon < math.inf:
        raise InputError(f"epsilon is {epsilon}; give a finite number above 0")
    if not 0 < delta < 1:
        raise InputError(f"delta is {delta}; Gaussian noise needs a value above 0 and below 1")


def log_delta(epsilon: float, ratio: float) -> float:
    """ln δ at `ratio` = sensitivity / σ (Balle and Wang 2018)."""
    first = float(special.log_ndtr(ratio / 2 - epsilon / ratio))
    second = epsilon + float(special.log_ndtr(-ratio / 2 - epsilon / ratio))
    # Where rounding hides the difference, the first term alone is still an upper bound.
    return first + math.log(-math.expm1(second - first)) if second < first else first


def least_sigma(sensitivity: float, epsilon: float, delta: float) -> float:
    """The least noise that makes a release of this sensitivity (ε, δ)-indistinguishable."""
    check_target(epsilon, delta)
    return sensitivity * least(lambda sigma: log_delta(epsilon, 1 / sigma) <= math.log(delta))


def least(suffices: Callable[[float], bool]) -> float:
    """The least positive value that suffices, from above, where all greater ones do too."""
    low, high = 1e-15, 1e15
    if not suffices(high):
        raise InputError("no amount of noise reaches this certificate; raise epsilon or delta")
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high
