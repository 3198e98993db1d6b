"""The direct bound from the sum of the overlaps."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft, optimize

from jaxaudit.bounds import chance
from jaxaudit.bounds.checks import check_levels, checked_overlaps

# Mass that the convolution may misplace. It is added to the p-value, so it only lowers the bound.
_NEGLIGIBLE = 1e-13
_TOLERANCE = 1e-9


def direct(
    overlaps: ArrayLike, *, m: int, r: int, delta: float = 0.0, confidence: float = 0.95
) -> float:
    """The largest ε under which the sum of `overlaps` [runs] is too high to be believed."""
    counts = checked_overlaps(overlaps, m, r)
    check_levels(delta, confidence)
    log_tail = chance.log_tail(m, r)

    def margin(epsilon: float) -> float:
        tail = least_favourable_tail(log_tail, epsilon, delta)
        return _sum_tail(tail, counts.size, int(counts.sum())) - (1 - confidence)

    if margin(0.0) >= 0:
        return 0.0
    # From this ε on, a mechanism may make every run as good as the best observed one.
    certain = -log_tail[counts.max()] + math.log(4 * counts.size / confidence)
    return max(0.0, optimize.brentq(margin, 0.0, certain, xtol=_TOLERANCE) - _TOLERANCE)


def least_favourable_tail(
    log_chance_tail: NDArray[np.float64], epsilon: float, delta: float
) -> NDArray[np.float64]:
    """The most that P(V ≥ v) can be under (ε, δ)-unlearning, as an array [r + 1]."""
    from_event = np.exp(np.minimum(epsilon + log_chance_tail, 0.0)) + delta
    from_complement = 1 - math.exp(-epsilon) * (-np.expm1(log_chance_tail) - delta)
    return np.minimum(1.0, np.minimum(from_event, from_complement))


def _sum_tail(tail: NDArray[np.float64], runs: int, total: int) -> float:
    """P(the sum of `runs` independent draws ≥ total), from above, given one draw's tail."""
    rare = _NEGLIGIBLE / runs
    lowest = np.flatnonzero(tail >= 1 - rare)[-1]
    highest = np.flatnonzero(tail > rare)[-1]
    pmf = -np.diff(np.concatenate([[1.0], tail[lowest + 1 : highest + 1], [0.0]]))
    total -= runs * int(lowest)

    first, last = _likely_sums(pmf, runs)
    if total <= first:
        return 1.0
    # The convolution is cyclic, so the unlikely sums outside first..last wrap around into it.
    size = fft.next_fast_len(max(last - first + 1, pmf.size), real=True)
    cyclic = fft.irfft(fft.rfft(pmf, size) ** runs, size)
    return float(cyclic[np.arange(total, last + 1) % size].sum()) + 3 * _NEGLIGIBLE


def _likely_sums(pmf: NDArray[np.float64], runs: int) -> tuple[int, int]:
    """A range that the sum leaves with negligible probability, by Bernstein's inequality."""
    values = np.arange(pmf.size)
    mean = pmf @ values
    variance = max(0.0, float(pmf @ (values - mean) ** 2))
    exponent = math.log(2 / _NEGLIGIBLE)
    reach = math.sqrt(2 * runs * variance * exponent) + 2 / 3 * pmf.size * exponent
    return (
        max(0, math.floor(runs * mean - reach)),
        min(runs * (pmf.size - 1), math.ceil(runs * mean + reach)),
    )
