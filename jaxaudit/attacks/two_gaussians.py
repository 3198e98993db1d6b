"""The convex pairwise auditor: a full Gaussian for each side, over a model's parameters."""

import numpy as np

_RIDGE = 1e-8


def two_gaussians(known: np.ndarray, is_unlearned: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Log-likelihood ratios [draws] of unlearned against the reference, for [draws, dimension]."""
    return _log_density(known[is_unlearned], new) - _log_density(known[~is_unlearned], new)


def _log_density(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    from scipy import stats  # Slow to import, and no other attack needs it.

    known = known[np.isfinite(known).all(1)].astype(np.float64)
    if len(known) < 2:
        return np.zeros(len(new))
    covariance = np.atleast_2d(np.cov(known.T))
    ridge = _RIDGE * max(1, np.diag(covariance).mean())
    cholesky = np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))
    law = stats.multivariate_normal(known.mean(0), stats.Covariance.from_cholesky(cholesky))
    return law.logpdf(new).reshape(len(new))
