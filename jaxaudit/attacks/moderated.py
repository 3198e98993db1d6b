"""The empirical Bayes attack for so few known runs that a score may lack one side altogether."""

import numpy as np
from scipy import special

from jaxaudit.attacks.attack import as_attack
from jaxaudit.attacks.empirical_bayes import (
    MOST_EVIDENCE,
    MOST_FREEDOM,
    SCORES_PER_TERM,
    VARIANCE_NOISE,
    shrink,
)
from jaxaudit.attacks.moments import VARIANCE_FLOOR, add_up, flatten, moments

MIN_KNOWN = 2
_LEAST_SCATTER = 0.01  # Of the logs of the true variances, around their regression.


@as_attack
def moderated(known: np.ndarray, signs: np.ndarray, new: np.ndarray) -> np.ndarray:
    """`shrunk`, with each score's variance also drawn towards that of similar scores.

    A score that has too few runs on one side takes the shift and the widening of similar scores,
    where `shrunk` would abstain.

    Args:
        known: scores [n, m, features] of two or more runs, with NaN for a missing one.
        signs: their secrets [n, m], +1 for a unit that was seen and -1 for the rest.
        new: scores [runs, m, features] to guess.

    Returns:
        Weights [runs, m] from -12 to 12, or NaN for a unit whose scores are all missing.
    """
    known, sides, rows = flatten(known, signs, new)
    size, mean, squares = moments(known, sides)
    usable, ratios = size.sum(0) >= MIN_KNOWN, np.zeros(rows.shape)
    if usable.any():
        ratios[:, usable] = _ratios(*(a[:, usable] for a in (size, mean, squares, rows)))
    return add_up(np.nan_to_num(ratios), new).clip(-MOST_EVIDENCE, MOST_EVIDENCE)


def _ratios(size: np.ndarray, mean: np.ndarray, squares: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Returns the log-likelihood ratios [runs, scores], from each side's moments [2, scores]."""
    runs, has_both, gap = size.sum(0), size.min(0) > 0, mean[0] - mean[1]
    overall, lean = (size * mean).sum(0) / runs, (size[0] - size[1]) / (2 * runs)
    level = _ranks(overall - lean * gap[has_both].sum() / max(1, has_both.sum()))
    variance, freedom = _variances(squares.sum(0), runs - 1 - has_both, level)
    spread = np.sqrt(variance)
    ranks = [level, _ranks(spread)]
    terms = np.transpose([np.ones(len(runs)), *ranks, *np.square(ranks)])
    shift = _shrunk(gap / spread, (1 / size.clip(1)).sum(0), terms, has_both)
    each = (size - 1).clip(1)
    own = np.log(squares / each + variance / 20)  # A side of ties would give -inf.
    widening = _shrunk(own[0] - own[1], VARIANCE_NOISE * (1 / each).sum(0), terms, size.min(0) > 1)
    standard, tails = (new - overall) / spread + shift * lean, np.minimum(freedom, MOST_FREEDOM)

    def surprise(side: int) -> np.ndarray:
        width = 2 * special.expit(side * widening) + 1 / runs  # The centre is uncertain too.
        distance = (standard - side * shift / 2) ** 2 / (width * tails)
        return (np.log(width) + (tails + 1) * np.log1p(distance)) / 2

    return surprise(-1) - surprise(1)


def _variances(
    squares: np.ndarray, freedom: np.ndarray, level: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Returns each score's variance, moderated by a cubic in its `level`, and its freedom."""
    is_known, half = squares > VARIANCE_FLOOR, freedom.clip(1) / 2
    if not is_known.any():  # The known runs have no noise, so any small spread tells them apart.
        return np.full(len(level), np.sqrt(VARIANCE_FLOOR)), np.ones(len(level))
    logs = np.log(np.maximum(squares, VARIANCE_FLOOR) / 2) - special.digamma(half)
    terms = _bearable(np.vander(level, 4, increasing=True), is_known)
    usual = terms @ np.linalg.lstsq(terms[is_known], logs[is_known])[0]
    scatter = ((logs - usual) ** 2 - 1.5 * special.polygamma(1, half))[is_known].mean()
    prior = 1 + 4 / (3 * max(_LEAST_SCATTER, scatter))
    usual = usual.clip(logs[is_known].min(), logs[is_known].max())
    return (prior * np.exp(usual) + squares) / (prior + freedom), prior + freedom


def _shrunk(
    estimates: np.ndarray, noise: np.ndarray, terms: np.ndarray, is_known: np.ndarray
) -> np.ndarray:
    """Returns the shrunk estimates where they are known, and else their regression's values."""
    if not is_known.any():
        return np.zeros(len(estimates))
    terms = _bearable(terms, is_known)
    found = terms @ np.linalg.lstsq(terms[is_known], estimates[is_known])[0]
    found[is_known] = shrink(estimates[is_known], noise[is_known], terms[is_known])
    return found


def _bearable(terms: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    return terms[:, : max(1, is_known.sum() // SCORES_PER_TERM)]


def _ranks(values: np.ndarray) -> np.ndarray:
    """Returns ranks from -1 to 1. Ties share one, as the order of a file may follow a secret."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / len(values) - 1
