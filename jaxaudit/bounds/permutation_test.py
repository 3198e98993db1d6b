"""The p-value of a soft guess: the share of secrets S whose Σ w·S is at least the true one's."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from jaxaudit.bounds import candidates
from jaxaudit.bounds.checks import checked_guesses
from jaxaudit.bounds.fourier import correction, reach_of
from jaxaudit.bounds.guarantees import Floats
from jaxaudit.bounds.null_distribution import log_secret_count
from jaxaudit.bounds.weighted_test import weighted_log_p_value

_NEAR_TIE = 1e-12
_NEWTON_STEPS = 30
_AT_ONCE = 2**22  # Numbers in a temporary array.


def soft_log_p_values(
    weights: ArrayLike, signs: ArrayLike, *, rough: bool = False, log_odds: Floats | None = None
) -> Floats:
    """Returns each run's log p-value under a permutation test of the attack's weights.

    The p-value is the share of the secrets of the true one's size whose Σ w·S is at least as high.
    Up to m = 12 it is exact. For more batches the weights are rounded to at most 129 levels, and
    the result is an upper bound within 0.1% of the rounded weights' exact p-value.

    Args:
        weights: the attack's weights [runs, m]. One that is not finite counts as 0.
        signs: the runs' secrets [runs, m].
        rough: whether to stop at Chernoff's bound, which is as valid, much faster and several nats
            weaker.
        log_odds: [runs, m], where some batches were likelier to be seen than others. Each secret
            then counts with its probability, and a batch with infinite odds is left out.

    Returns:
        Natural logs of p-values, [runs].

    Example:
        >>> np.exp(soft_log_p_values([[2, 1, -1, -3]], [[1, 1, -1, -1]])).round(3)
        array([0.167])
    """
    values, secrets = checked_guesses(weights, signs)
    m = values.shape[1]
    if log_odds is not None or ((secrets > 0).sum(1) != m // 2).any():
        log_odds = np.zeros(values.shape) if log_odds is None else np.asarray(log_odds, float)
        runs = zip(_unit(values), secrets > 0, log_odds, strict=True)
        return np.array([weighted_log_p_value(*run, rough) for run in runs])
    step = max(1, _AT_ONCE // max(m, 1000))
    parts = [(values[i : i + step], secrets[i : i + step]) for i in range(0, len(values), step)]
    if m <= candidates.MAX_LISTED:
        listed = candidates.listed(m).T
        return np.concatenate([listed_log_p_values(_unit(w) @ listed, s) for w, s in parts])
    return np.concatenate([_of_levels(_unit(w), s > 0, rough) for w, s in parts])


def listed_log_p_values(statistics: Floats, signs: NDArray[np.integer]) -> Floats:
    """ln p of each run, from a statistic [runs, secrets] for each of `candidates.listed`."""
    true = np.take_along_axis(statistics, candidates.index(signs)[:, None], 1)
    # Rounding must never break a tie in the true secret's favour. A NaN is beaten by nothing.
    beaten = statistics < true - _NEAR_TIE * (1 + np.abs(true))
    return np.minimum(0, np.log((~beaten).sum(1)) - log_secret_count(signs.shape[1]))


def _unit(weights: Floats) -> Floats:
    """Maps each run's weights to -1..1. Neither a shift nor a factor changes a p-value."""
    low, high = weights.min(1, keepdims=True) / 2, weights.max(1, keepdims=True) / 2
    return (weights - (low + high)) / np.where(high > low, high - low, 1)


def _of_levels(weights: Floats, is_seen: NDArray[np.bool_], rough: bool) -> Floats:
    runs, m = weights.shape
    reach, k = reach_of(m), m // 2
    levels, rounded = np.arange(-reach, reach + 1), np.round(weights * reach).astype(np.int64)
    places = rounded + reach + len(levels) * np.arange(runs)[:, None]
    counts = np.bincount(places.ravel(), minlength=runs * len(levels)).reshape(runs, -1)
    totals = (rounded * is_seen).sum(1)

    tilts, offsets = _tilt(levels, counts, totals, k)
    logits = tilts[:, None] * levels + offsets[:, None]
    log_least = -log_secret_count(m)
    log_p = (counts * np.logaddexp(0, logits)).sum(1) - tilts * totals - offsets * k + log_least
    is_perfect = np.where(is_seen, weights, 2).min(1) > np.where(is_seen, -2, weights).max(1)
    is_blank = counts.max(1) == m
    if not rough:
        for run in np.flatnonzero(~is_perfect & ~is_blank):
            used = counts[run] > 0
            coins = levels[used], counts[run, used], special.expit(logits[run, used])
            log_p[run] += math.log(min(1, correction(*coins, tilts[run], totals[run], k)))
    return np.where(is_perfect, log_least, log_p.clip(log_least, 0))


def _tilt(levels: np.ndarray, counts: np.ndarray, totals: np.ndarray, k: int) -> tuple[Floats, ...]:
    """The λ ≥ 0 and μ of each run that about minimise Chernoff's bound. Any would be valid."""
    terms = np.array([levels / levels[-1], np.ones(len(levels))])
    wanted = np.column_stack([totals / levels[-1], np.full(len(totals), k)])
    found = np.zeros_like(wanted)
    for _ in range(_NEWTON_STEPS):
        heads = special.expit(found @ terms)
        curvature = ((counts * heads * (1 - heads))[:, None] * terms) @ terms.T + 1e-6 * np.eye(2)
        step = np.linalg.solve(curvature, (wanted - (counts * heads) @ terms.T)[..., None])[..., 0]
        # A run that has converged stays put, so that it does not depend on the others.
        moving = np.abs(step).max(1) > 1e-4
        if not moving.any():
            break
        found[moving] += step[moving]
    found[found[:, 0] <= 0] = 0
    return found[:, 0] / levels[-1], found[:, 1]
