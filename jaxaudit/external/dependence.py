"""Tests for secrets that follow from earlier ones, as in designs for shadow models.

Each takes signs [runs, m], whose first runs calibrate, and bounds ln p from above. It assumes only
that an evaluation run's secret follows its law, given all that come before it. Calibration secrets
may be anything, and ours are not independent where they can be listed. Those in `DESIGNS` need
balanced signs, except for the last.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from jaxaudit.bounds.null_distribution import log_secret_count
from jaxaudit.game.designs import Secrets

_PAIRED_RUNS = 512  # Comparing every pair of runs is quadratic.
_MOST_SIGNS = 2**24  # A large file's first batches show a balanced design beyond doubt.
_TILTS = 2.0 ** np.arange(-9, 4.5, 0.5)
# A sum of independent coins with deviation σ takes no value with a chance above this over σ.
# Fourier inversion bounds that chance by exp(-σ²) I₀(σ²), and σ times that is at most 0.4689.
_PEAK = 0.47


def log_p_of_overlaps(signs: np.ndarray, calibration: int, *, few: bool) -> float:
    """Bounds ln p for runs sharing so many batches with an earlier run, or with `few`, so few."""
    is_seen = (signs[-_PAIRED_RUNS:] > 0).astype(np.float32)
    (runs, m), first = is_seen.shape, max(1, len(is_seen) - len(signs) + calibration)
    later, earlier = np.nonzero(np.arange(first, runs)[:, None] > np.arange(runs))
    later += first
    shared, half = (is_seen @ is_seen.T)[later, earlier].astype(int), m // 2
    counts = np.arange(half + 1)  # Two uniform secrets share a hypergeometric number.
    log_law = _log_comb(half, counts) + _log_comb(m - half, half - counts) - log_secret_count(m)
    if few:
        shared, log_law = half - shared, log_law[::-1]

    # Partners anywhere in the file: each run's closest one.
    closest = np.maximum.reduceat(shared, np.flatnonzero(earlier == 0))
    log_tails = np.logaddexp.accumulate(log_law[::-1])[::-1]
    anywhere = _log_p_of_smallest(log_tails[closest] + np.log(np.arange(first, runs)))

    # Partners in a pattern, which show even where m is small: a fixed way back, for all runs or
    # every second one, or in reverse order. Chernoff's bound holds for each pattern's total.
    lags = later - earlier
    log_moments = special.logsumexp(log_law + _TILTS[:, None] * counts, 1)

    def log_p_of_each(pattern: np.ndarray) -> np.ndarray:
        pairs, totals = np.bincount(pattern, minlength=4), np.bincount(pattern, shared, 4)
        return (np.outer(log_moments, pairs) - np.outer(_TILTS, totals)).min(0)

    by_lag, by_turn, reversals = map(log_p_of_each, (lags, 2 * lags + later % 2, later + earlier))
    every = np.concatenate([by_lag, by_turn, reversals])
    # Neighbours and halves are the usual designs, so they pay less for the search.
    usual = min(*by_turn[2:4], by_lag[runs // 2]) + math.log(3)
    return min(anywhere, usual, every.min() + math.log(len(every))) + math.log(3)


def log_p_of_likeness(secrets: Secrets, calibration: int) -> float:
    """Bounds ln p for runs of any size being so like an earlier run, or so like its complement.

    Hoeffding's inequality holds for independent coins, and for draws without replacement.
    """
    signs, _, log_odds = recent = secrets.part(slice(-_PAIRED_RUNS, None))
    runs, first = len(signs), max(1, len(signs) - len(secrets.signs) + calibration)
    excess = ((signs > 0) - recent.chances) @ signs.T
    if log_odds is None:
        smaller = np.minimum((signs > 0).sum(1), (signs < 0).sum(1))
        ranges = 4 * np.minimum.outer(smaller, smaller)
    else:
        ranges = np.isfinite(log_odds).sum(1, keepdims=True)
    closest = np.tril(2 * excess**2 / np.maximum(ranges, 1), -1).max(1)[first:]
    return _log_p_of_smallest(np.log(2 * np.arange(first, runs)) - closest)


def log_p_of_equal_sizes(secrets: Secrets) -> float:
    """Bounds ln p for independent coins giving every run the size of the first."""
    if np.ptp((secrets.signs > 0).sum(1)):
        return 0.0
    deviations = np.sqrt((secrets.chances * (1 - secrets.chances)).sum(1))[1:]
    return float(np.log(_PEAK / np.maximum(deviations, _PEAK)).sum())


def log_p_of_rotations(signs: np.ndarray, calibration: int) -> float:
    """Bounds ln p for so many secrets being an earlier one rotated, reversed or complemented."""
    runs, m = signs.shape
    log_chance = math.log(4 * m * runs) - log_secret_count(m)
    if log_chance >= 0:
        return 0.0
    # None of these changes alters the autocorrelation, so few pairs need a closer look.
    is_seen, lags = signs > 0, range(1, min(m // 2, 16) + 1)
    keys = np.stack([(is_seen == np.roll(is_seen, lag, 1)).sum(1) for lag in lags], 1)
    earlier: dict[bytes, list[bytes]] = defaultdict(list)
    found = 0
    for run, (row, key) in enumerate(zip(is_seen, keys, strict=True)):
        alike = earlier[key.tobytes()]
        if alike and run >= calibration:
            forms = [form.tobytes() for form in (row, ~row, row[::-1], ~row[::-1])]
            found += any(form in twice for twice in alike for form in forms)
        alike.append(2 * row.tobytes())
    return found * (log_chance + math.log(runs - calibration)) - math.lgamma(found + 1)


def log_p_of_balance(signs: np.ndarray, calibration: int) -> float:
    """Bounds ln p for all batches being trained on so nearly equally often.

    Given the batches before it, a batch's count is a sum of independent coins, one for each
    evaluation run. That bounds the mean of a bell curve of the count, and so, by Markov's
    inequality, the product of those curves.
    """
    m, is_seen = signs.shape[1], signs[:, : _MOST_SIGNS // len(signs)] > 0
    fresh, sizes = is_seen[calibration:], (signs > 0).sum(1, dtype=np.float32)
    before = np.cumsum(fresh, 1, dtype=np.float32) - fresh
    chances = (sizes[calibration:, None] - before) / np.arange(
        m, m - fresh.shape[1], -1, dtype=np.float32
    )
    deviations = np.sqrt((chances * (1 - chances)).sum(0, dtype=np.float64))
    widths = 2.0 ** np.arange(-2, max(0, math.log2(len(fresh)) / 2), 0.5)[:, None]
    least = 0.0
    for part in (is_seen, fresh):
        centre = sizes[-len(part) :].sum(dtype=np.float64) / m
        values = np.arange(len(part) + 1)
        distances = (values - centre) ** 2
        log_bells = (distances.min() - distances) / (2 * widths**2)
        peaks = _PEAK * np.exp(log_bells).sum(1, keepdims=True)
        log_means = np.log(peaks / np.maximum(deviations, peaks))
        least = min(least, (log_means - log_bells[:, part.sum(0)]).sum(1).min())
    return least + math.log(2 * len(widths))


def log_p_of_catching_up(signs: np.ndarray, calibration: int) -> float:
    """Bounds ln p for runs favouring the least seen batches, as part of LiRA's matrix does.

    A run's statistic adds up how far its batches were behind. Its generating function is that of
    independent coins, given their number of heads, and Ville's inequality joins the runs.
    """
    m, is_seen = signs.shape[1], signs > 0
    counts, log_ratios = is_seen[:calibration].sum(0), np.zeros(len(_TILTS))
    for row in is_seen[calibration:][:_PAIRED_RUNS]:
        if 0 < (size := row.sum()) < m:
            values, repeats = np.unique(counts, return_counts=True)
            log_odds = math.log(size / (m - size))
            tilted = log_odds + np.outer(_TILTS, counts.mean() - values)
            deviations = np.sqrt((special.expit(tilted) * special.expit(-tilted)) @ repeats)
            log_heads = np.log(_PEAK / np.maximum(deviations, _PEAK))
            log_mean = np.logaddexp(0, tilted) @ repeats - size * log_odds + log_heads
            behind = (counts.mean() - counts[row]).sum()
            log_ratios += _TILTS * behind - log_mean + _log_comb(m, size)
        counts += row
    return math.log(len(_TILTS)) - float(special.logsumexp(log_ratios))


def _log_p_of_smallest(log_p: np.ndarray) -> float:
    """Of n p-values, k are at most p with a chance below (np)^k / k!. This pays for choosing k."""
    k = np.arange(1, len(log_p) + 1)
    bounds = k * (np.sort(log_p) + math.log(len(k))) - special.gammaln(k + 1)
    return float((bounds + np.log(k * (k + 1.0))).min())


def _log_comb(n: int, k: np.ndarray) -> np.ndarray:
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


BALANCE = (
    "all batches are trained on equally often, as in LiRA's balanced design or in complementary "
    "pairs"
)
# What each test finds, in the words of its error.
DESIGNS: dict[str, Callable[[np.ndarray, int], float]] = {
    "runs come in complementary pairs, or nearly so": partial(log_p_of_overlaps, few=True),
    "runs nearly copy an earlier run's secret": partial(log_p_of_overlaps, few=False),
    "runs have an earlier run's secret shifted, reversed or complemented": log_p_of_rotations,
    BALANCE: log_p_of_balance,
}
