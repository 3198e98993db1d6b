"""Corrects Chernoff's bound on a permutation p-value to nearly the exact one, from above."""

import math

import numpy as np
from scipy import fft

from jaxaudit.bounds.guarantees import Floats

_NEGLIGIBLE = 1e-7  # A term of the Fourier sum below this is replaced by its upper bound.
_ROUNDING = 1e-12
_SLOPES = np.geomspace(0.01, 100, 24)


def reach_of(m: int) -> int:
    """Returns the highest of the whole levels that the weights of m batches are rounded to."""
    return min(64, max(24, round(2.5 * math.sqrt(m))))


def correction(
    levels: np.ndarray, counts: np.ndarray, heads: Floats, tilt: float, total: int, k: int
) -> float:
    """Bounds from above the ratio of p to Chernoff's bound: E[e^(-λ(T - t)); T ≥ t and N = k].

    Each batch is a coin with probability `heads`. N counts the heads and T adds their levels.
    Their joint law is taken modulo two periods, by Fourier inversion, which only adds to it.
    """
    variances = counts * heads * (1 - heads)
    centre = round(variances @ levels / (variances.sum() + 1e-300))
    levels, total = levels - centre, total - centre * k  # The same event, with a narrower T.
    mean, deviation = (counts * heads) @ levels, math.sqrt(variances @ levels**2)
    half = math.ceil(5 * deviation + np.ptp(levels))
    period = min(math.ceil(4.5 * math.sqrt(variances.sum())) + 3, counts.sum() - k + 1)
    window = round(mean) + np.arange(-half, half + 1)

    payoff = np.zeros(len(window))
    payoff[window % len(window)] = np.exp(-tilt * (window - total).clip(0)) * (window >= total)
    by_level = np.bincount(levels % len(window), variances, len(window))
    spectrum, overall = fft.rfft([payoff / (len(window) * period), by_level])
    spectrum[1:] *= 2  # For the mirrored frequencies.

    turns = np.exp(2j * np.pi / period * np.arange(period))
    # |1 - q + q·e^(ix)| ≤ exp(-q(1 - q)(1 - cos x)), which shows most terms to be tiny.
    peaks = np.exp(np.abs(overall) - variances.sum())
    near = np.flatnonzero(peaks > _NEGLIGIBLE)
    sizes = np.exp(np.outer(overall[near].conj(), turns).real - variances.sum())
    places, columns = np.nonzero(sizes > _NEGLIGIBLE)
    rows, left_out = near[places], period * peaks
    left_out[near] = np.where(sizes > _NEGLIGIBLE, 0, sizes).sum(1)
    waves = np.exp(2j * np.pi / len(window) * np.arange(len(window)))
    phases = waves[np.outer(rows, levels) % len(window)] * turns[columns, None]
    terms = ((1 - heads + heads * phases) ** counts).prod(1)
    inside = (terms * turns[-k * columns % period] * spectrum[rows]).sum().real
    skipped = np.abs(spectrum) @ left_out

    above = _tail(levels, counts, heads, window[-1] + 1) * math.exp(
        -tilt * max(0, window[-1] - total)
    )
    below = _tail(-levels, counts, heads, 1 - window[0]) if total < window[0] else 0.0
    return inside + skipped + above + below + _ROUNDING


def _tail(levels: np.ndarray, counts: np.ndarray, heads: Floats, edge: int) -> float:
    """P(T ≥ edge), from above."""
    slopes = _SLOPES / max(1, np.abs(levels).max())
    log_moments = np.log(1 - heads + heads * np.exp(np.outer(slopes, levels))) @ counts
    return math.exp(min(0, (log_moments - slopes * edge).min()))
