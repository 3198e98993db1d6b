"""Each score's mean and spread over some of the runs. A NaN is left out."""

from typing import NamedTuple

import numpy as np

# Scores reach an attack with a spread of about 1, whatever their unit.
VARIANCE_FLOOR = 1e-12
# An attack's ratios are not to be trusted beyond this, and a soft guess needs the resolution.
_MOST_EVIDENCE = 12.0


class Moments(NamedTuple):
    """Each field has the shape of one run's scores."""

    size: np.ndarray
    mean: np.ndarray  # 0 where the size is.
    squares: np.ndarray  # Summed about the mean.


def moments(scores: np.ndarray, included: np.ndarray | bool = True) -> Moments:
    """Of the `included` among scores [runs, ...]."""
    included = included & ~np.isnan(scores)
    size, values = included.sum(0), np.where(included, scores, 0.0)
    mean = values.sum(0) / np.maximum(size, 1)
    values -= mean
    values *= included
    return Moments(size, mean, np.einsum("i...,i...->...", values, values))


def by_side(scores: np.ndarray, signs: np.ndarray) -> tuple[Moments, Moments]:
    """Of scores [runs, m, features] where their batch was seen, and where it was not."""
    return moments(scores, signs[..., None] > 0), moments(scores, signs[..., None] < 0)


def add_up(ratios: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each batch's weight [runs, m] from its features' log-likelihood ratios."""
    total = np.where(np.isnan(ratios), 0, ratios).sum(-1)
    return np.where(np.isnan(scores).all(-1), np.nan, total)


def tempered(weights: np.ndarray) -> np.ndarray:
    return np.clip(weights, -_MOST_EVIDENCE, _MOST_EVIDENCE)
