"""The p-value of a soft guess where the secret is not balanced, or some units were likelier."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from jaxaudit.bounds import candidates
from jaxaudit.bounds.fourier import correction, reach_of
from jaxaudit.bounds.guarantees import Floats

_NEAR_TIE = 1e-12
_NEWTON_STEPS = 40
_STEP_SIZES = 0.5 ** np.arange(12)[:, None]


def weighted_log_p_value(
    weights: Floats, is_seen: NDArray[np.bool_], log_odds: Floats, rough: bool
) -> float:
    """Returns ln P(Σ w·S is at least the true secret's), among the secrets of the true size.

    A secret is one independent coin for each unit, with these `log_odds`. A unit whose odds are
    infinite is left out. All arrays are [m], and the weights lie in -1..1.
    """
    is_free = np.isfinite(log_odds)
    weights, is_seen, log_odds = weights[is_free], is_seen[is_free], log_odds[is_free]
    m, k = len(weights), int(is_seen.sum())
    if k in (0, m) or not np.ptp(weights):
        return 0.0
    if m <= candidates.MAX_LISTED:
        return _listed(weights, is_seen, log_odds)
    log_total = _log_total_odds(log_odds, k)
    log_least = float(log_odds[is_seen].sum()) - log_total
    if weights[is_seen].min() > weights[~is_seen].max():
        return min(0.0, log_least)

    reach = reach_of(m)
    levels = weights * reach if rough else np.round(weights * reach)
    total = levels[is_seen].sum()
    groups, counts = np.unique(levels + 1j * log_odds, return_counts=True)
    terms = np.array([groups.real / reach, np.ones(len(groups))])
    found, log_bound = _tilt(terms, groups.imag, counts, np.array([total / reach, k]))
    if found[0] <= 0:  # The true secret does no better than the mean.
        return 0.0
    if not rough:
        coins = groups.real.astype(int), counts, special.expit(groups.imag + found @ terms)
        log_bound += math.log(min(1, correction(*coins, found[0] / reach, int(total), k)))
    return min(0.0, max(log_least, log_bound - log_total))


def _listed(weights: Floats, is_seen: NDArray[np.bool_], log_odds: Floats) -> float:
    secrets = np.array([*itertools.combinations(range(len(weights)), int(is_seen.sum()))])
    true, log_chances = weights[is_seen].sum(), log_odds[secrets].sum(1)
    is_as_good = weights[secrets].sum(1) >= true - _NEAR_TIE * (1 + abs(true))
    return min(0.0, special.logsumexp(log_chances[is_as_good]) - special.logsumexp(log_chances))


def _log_total_odds(log_odds: Floats, k: int) -> float:
    """Returns the log of the sum, over all secrets of size k, of the product of their odds.

    Tilted until k is their mean, the coins give k heads with a chance that a Fourier sum over all
    possible counts finds exactly.
    """
    values, counts = np.unique(log_odds, return_counts=True)
    edge = np.abs(values).max() + math.log(len(log_odds)) + 1
    shift = optimize.brentq(lambda shift: counts @ special.expit(values + shift) - k, -edge, edge)
    heads, period = special.expit(values + shift), len(log_odds) + 1
    turns = np.exp(2j * np.pi / period * np.arange(period))
    terms = ((1 - heads + heads * turns[:, None]) ** counts).prod(1)
    chance = (terms * turns[-k * np.arange(period) % period]).mean().real
    return float(counts @ np.logaddexp(0, values + shift)) - shift * k + math.log(chance)


def _tilt(
    terms: Floats, log_odds: Floats, counts: np.ndarray, wanted: Floats
) -> tuple[Floats, float]:
    """Returns the λ and μ that about minimise Chernoff's bound, and its log. Any would be valid."""
    found, least = np.zeros(2), math.inf
    for _ in range(_NEWTON_STEPS):
        heads = special.expit(log_odds + found @ terms)
        curvature = (counts * heads * (1 - heads) * terms) @ terms.T + 1e-6 * np.eye(2)
        tried = found + _STEP_SIZES * np.linalg.solve(curvature, wanted - terms @ (counts * heads))
        values = np.logaddexp(0, log_odds + tried @ terms) @ counts - tried @ wanted
        if values.min() > least - 1e-7:
            break
        found, least = tried[values.argmin()], float(values.min())
    return found, least
