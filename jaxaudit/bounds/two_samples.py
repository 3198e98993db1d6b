"""The bound from scores of the method and of the reference itself, drawn independently."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from jaxaudit.bounds.checks import check_levels, one_number_a_run
from jaxaudit.bounds.guarantees import Epsilon, Guarantee, is_one_sided
from jaxaudit.errors import check_count

_RANK_FACTOR = 1.5
# Quantiles of the threshold's true rate. Each slice of its law is counted at its worst end.
_LEVELS = special.expit(np.linspace(-10, 26, 900))
_SLICES = np.diff(_LEVELS, prepend=0)
_TOLERANCE = 1e-7


def from_two_samples(
    scores: ArrayLike,
    reference: ArrayLike,
    *,
    delta: float = 0.0,
    confidence: float = 0.95,
    one_sided: bool = False,
    ranks: Sequence[int] | None = None,
) -> float:
    """Returns a lower bound on ε from independent scores of a method and of its reference.

    Args:
        scores: one score for each of the method's models. These are meant to be the higher ones.
        reference: one for each of the reference's. In both, a NaN counts as the lowest score.
        delta: the δ of the claim.
        confidence: the least probability with which the bound holds.
        one_sided: whether the claim is one-sided, as in `Epsilon`.
        ranks: for each j here, the j-th highest of `reference` is a threshold. They share the error
            rate, and must be fixed before the scores are seen. The default covers the tails.

    Returns:
        The lower bound on ε, or 0 where the runs refute nothing.

    Example:
        >>> round(from_two_samples(np.arange(100) + 100, np.arange(100)), 1)
        3.5
    """
    check_levels(delta, confidence)
    return two_sample_bound(scores, reference, Epsilon(delta, one_sided), confidence, ranks)


def two_sample_bound(
    scores: ArrayLike,
    reference: ArrayLike,
    guarantee: Guarantee,
    confidence: float,
    ranks: Sequence[int] | None,
) -> float:
    """Returns `from_two_samples` at any confidence, or 0 where the error rate is too small."""
    real, chance = (
        np.sort(np.fmax(one_number_a_run(name, values), -np.inf))
        for name, values in (("scores", scores), ("reference", reference))
    )
    ranks = default_ranks(len(chance), is_one_sided(guarantee)) if ranks is None else ranks
    best = 0.0
    for rank in ranks:
        check_count("a rank", rank, 1, len(chance))
        above = len(real) - int(np.searchsorted(real, chance[-rank], "right"))
        if above:
            level = (1 - confidence) / len(ranks)
            best = _at_rank((above, len(real)), (rank, len(chance)), guarantee, level, best)
    return best


def default_ranks(count: int, one_sided: bool = False) -> list[int]:
    """Returns ranks that are dense in the upper tail, and in both for a two-sided claim."""
    steps = math.ceil(math.log(max(1, count / 2), _RANK_FACTOR)) + 1
    upper = {round(rank) for rank in np.geomspace(1, max(1, count // 2), steps)}
    return sorted(upper if one_sided else upper | {count + 1 - rank for rank in upper})


def _at_rank(
    real: tuple[int, int], chance: tuple[int, int], guarantee: Guarantee, level: float, floor: float
) -> float:
    """The bound from one threshold, or `floor` if that is higher. Each pair is (count, of)."""
    log_rates = np.log(special.betaincinv(chance[0], chance[1] - chance[0] + 1, _LEVELS))

    def margin(epsilon: float) -> float:
        reached = special.betainc(
            real[0], real[1] - real[0] + 1, guarantee.most(log_rates, epsilon)
        )
        return float(_SLICES @ reached) + 1 - _LEVELS[-1] - level

    if margin(floor) >= 0:
        return floor
    certain = 30 - log_rates[0]
    return max(floor, optimize.brentq(margin, floor, certain, xtol=_TOLERANCE) - _TOLERANCE)
