"""Attacks that learn from no run: what a unit's score has beyond what other models gave it."""

from collections.abc import Sequence

import numpy as np

_HARDEST = 0.05  # Units that are harder than this share of the pool all count about the same.


def summary(scores: np.ndarray) -> np.ndarray:
    """Returns one standardised number for each unit, [..., m], from scores [..., m, features].

    A missing score counts as an average one.
    """
    is_known = ~np.isnan(scores)
    count = np.maximum(is_known.sum(-2, keepdims=True), 1)
    centred = np.where(is_known, scores - np.nansum(scores, -2, keepdims=True) / count, 0)
    spread = np.sqrt((centred**2).sum(-2, keepdims=True) / count)
    return (centred / np.where(spread > 1e-9, spread, np.inf)).mean(-1)


def residual(scores: np.ndarray, covariates: Sequence[np.ndarray]) -> np.ndarray:
    """Returns what a linear regression on the `covariates` leaves of the scores. All are [m]."""
    terms = np.column_stack([np.ones(len(scores)), *covariates])
    left = scores - terms @ np.linalg.lstsq(terms, scores)[0]
    return left.round(12)  # What rounding leaves of a perfect fit is no evidence.


def on_hard_units(weights: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Returns the weights, stressed where the reference scored low, as those units gain most."""
    ordered = np.sort(reference)
    return weights / (ordered.searchsorted(reference) / len(reference) + _HARDEST)
