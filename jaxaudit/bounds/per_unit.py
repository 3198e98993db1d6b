"""The bound for one unit, by bets on how each seen unit ranks among the unseen ones."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

from jaxaudit.bounds.checks import check_levels, checked_guesses
from jaxaudit.bounds.guarantees import Epsilon, Floats, Guarantee, is_one_sided

_STAKES = np.array([0.05, 0.2, 0.5, 0.8, 0.95])
_NEAR_TIE = 1e-9
_TOLERANCE = 1e-6
_AT_ONCE = 2**22  # Numbers in a temporary array.

Bools = NDArray[np.bool_]


def per_unit_bound(
    weights: ArrayLike, signs: ArrayLike, guarantee: Guarantee = Epsilon(), confidence: float = 0.95
) -> float:
    """Returns a lower bound for one unit, which holds however the number of runs was decided.

    The claim is that adding any one unit to those that are trained on and forgotten changes the
    released model by no more than the guarantee allows. DP training makes this claim.

    Args:
        weights: an attack's weights [runs, m], each row from a fit on earlier runs alone.
        signs: the runs' secrets [runs, m], each uniform given its number of +1.
        guarantee: the family of claims, such as `Epsilon(delta)` or `Mu()`.
        confidence: the least probability with which the bound holds.

    Returns:
        The lower bound on the guarantee's parameter, or 0 where the runs refute nothing.

    Example:
        >>> signs = np.tile([1, -1], (64, 200))
        >>> round(per_unit_bound(signs, signs), 2)
        5.2
    """
    check_levels(getattr(guarantee, "delta", 0.0), confidence)
    return Bets.on(*checked_guesses(weights, signs)).bound(guarantee, confidence)


@dataclass(frozen=True)
class Bets:
    """What each run showed of the units' p-values. A column is one cut, on one side of the secret.

    Attributes:
        shares: the share of that side's units whose p-value is at most the cut, [runs, columns].
            It is NaN where a run had nothing to guess, and nobody bets on it.
        log_cuts: the logs of the cuts, [runs, columns].
        is_mirror: whether a column ranks the unseen units among the seen ones, [columns].
        repeats: how many runs each row stands for.
    """

    shares: Floats
    log_cuts: Floats
    is_mirror: Bools
    repeats: float = 1

    @classmethod
    def on(cls, weights: Floats, signs: NDArray[np.int8], log_odds: Floats | None = None) -> "Bets":
        """Returns the outcomes for weights, signs and any log-odds of being seen, all [runs, m]."""
        weights = np.where(np.isfinite(weights), weights, 0)
        log_odds = np.broadcast_to(0.0, signs.shape) if log_odds is None else log_odds
        sides = [_outcomes(side * weights, side * signs > 0, side * log_odds) for side in (1, -1)]
        shares, cuts = (np.hstack(parts) for parts in zip(*sides, strict=True))
        return cls(shares, np.log(cuts), np.arange(cuts.shape[1]) >= sides[0][1].shape[1])

    @classmethod
    def perfect(cls, m: int, runs: int) -> "Bets":
        """Returns the outcomes for an attack that names every balanced secret."""
        seen, unseen = (_cuts(np.array([others])) for others in (m - m // 2, m // 2))
        cuts = np.hstack([seen, unseen])
        return cls(np.ones_like(cuts), np.log(cuts), np.arange(cuts.size) >= seen.size, runs)

    def bound(self, guarantee: Guarantee, confidence: float) -> float:
        """Returns the highest value at which the gamblers' mean wealth ever reaches 1/ζ."""
        # A one-sided claim says nothing of the mirror. Its gamblers count as ruined, and are not
        # left out of the mean, so that one test serves both kinds of claim.
        is_used = ~self.is_mirror | (not is_one_sided(guarantee))
        distinct, places = np.unique(self.log_cuts[:, is_used], return_inverse=True)
        shares = self.shares[:, is_used]
        target = math.log(self.is_mirror.size * _STAKES.size) - math.log1p(-confidence)

        def margin(value: float) -> float:
            gains = np.nan_to_num(shares / guarantee.most(distinct, value)[places], nan=1)
            wealths = self.repeats * np.log1p(_STAKES * (gains[..., None] - 1)).cumsum(0)
            return float(special.logsumexp(wealths, (1, 2)).max()) - target

        if margin(0.0) <= 0:
            return 0.0
        # From this value on, every win is all but certain under the claim.
        nearly_always = np.array(1 - confidence / (4 * len(shares) * self.repeats))
        certain = guarantee.least(distinct, nearly_always).max()
        return max(0.0, optimize.brentq(margin, 0.0, certain, xtol=_TOLERANCE) - _TOLERANCE)


def unit_p_values(weights: Floats, is_seen: Bools, odds: Floats) -> Floats:
    """Returns each seen unit's rank among its run's unseen ones, as a share. The rest get inf.

    Each unit counts by its `odds` of being seen, and not at all where those are 0.
    """
    order = np.lexsort((is_seen, -weights))  # The unseen come first in a tie.
    above = np.take_along_axis(odds * ~is_seen, order, 1).cumsum(1)
    ranks, p = np.empty(weights.shape), np.full(weights.shape, np.inf)
    np.put_along_axis(ranks, order, above, 1)
    return np.divide(odds + ranks, odds + above[:, -1:], out=p, where=is_seen & (odds > 0))


def _outcomes(weights: Floats, is_seen: Bools, log_odds: Floats) -> tuple[Floats, Floats]:
    """Returns the shares and the cuts of one side, both [runs, cuts]."""
    is_free = np.isfinite(log_odds)
    own, others = (is_free & is_seen).sum(1), (is_free & ~is_seen).sum(1)
    cuts, step = _cuts(others), max(1, _AT_ONCE // weights.shape[1])
    counts = np.empty(cuts.shape)
    for part in (slice(first, first + step) for first in range(0, len(weights), step)):
        odds = np.where(is_free[part], np.exp(log_odds[part]), 0)
        p = unit_p_values(weights[part], is_seen[part], odds)
        counts[part] = np.transpose([(p <= cut[:, None]).sum(1) for cut in cuts[part].T])
    return counts / np.where(own * others > 0, own, np.nan)[:, None], cuts


def _cuts(others: NDArray[np.integer]) -> Floats:
    """Returns cuts [runs, cuts] that halve down to the least p-value of the first run."""
    places = others[:, None] + 1
    halvings = np.arange(1, max(2, int(places[0, 0]).bit_length()))
    return np.minimum(np.maximum(1, places >> halvings) / places * (1 + _NEAR_TIE), 1 - _NEAR_TIE)
