"""The batchwise attack: a Gaussian for each example and hypothesis, and their likelihood ratio.

Scores are [runs, m, batch size] in pool order. Non-finite scores are ignored.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

_VARIANCE_FLOOR = 1e-10
FOLDS = 16


class Gaussian(NamedTuple):
    """Each field is [m, batch size], and NaN where too few runs were seen."""

    mean: jax.Array
    variance: jax.Array


class Fit(NamedTuple):
    seen: Gaussian
    unseen: Gaussian


@jax.jit
def fit(scores: jax.Array, signs: jax.Array) -> Fit:
    """Learns from calibration runs with signs [runs, m]. A sign of 0 leaves its score out."""
    chex.assert_rank(scores, 3)
    chex.assert_shape(signs, scores.shape[:2])
    finite, signs = jnp.isfinite(scores), signs[..., None]
    return Fit(gaussian(scores, finite & (signs > 0)), gaussian(scores, finite & (signs < 0)))


@jax.jit
def weigh(fitted: Fit, scores: jax.Array) -> jax.Array:
    """Log-likelihood ratios of seen against unseen, [runs, m]. NaN abstains on a batch."""
    chex.assert_shape(scores, (None, *fitted.seen.mean.shape))
    ratios = log_density(fitted.seen, scores) - log_density(fitted.unseen, scores)
    total = jnp.where(jnp.isfinite(ratios), ratios, 0).sum(-1)
    return jnp.where(jnp.isfinite(scores).any(-1), total, jnp.nan)


@jax.jit
def weigh_held_out(scores: jax.Array, signs: jax.Array) -> jax.Array:
    """Weighs each calibration run with a fit that left it out, by cross-validation: [runs, m]."""
    folds = min(FOLDS, len(scores))
    fold_of_run = jnp.arange(len(scores))[:, None] % folds

    def fill(fold: jax.Array, weights: jax.Array) -> jax.Array:
        left_out = fold_of_run == fold
        return jnp.where(
            left_out, weigh(fit(scores, jnp.where(left_out, 0, signs)), scores), weights
        )

    return jax.lax.fori_loop(0, folds, fill, jnp.zeros(signs.shape, scores.dtype))


def gaussian(scores: jax.Array, included: jax.Array) -> Gaussian:
    count = included.sum(0)
    mean = jnp.where(included, scores, 0).sum(0) / count
    variance = jnp.where(included, (scores - mean) ** 2, 0).sum(0) / count
    # One run has no spread, and the floor alone would make its example outweigh all others.
    return Gaussian(mean, jnp.where(count >= 2, jnp.maximum(variance, _VARIANCE_FLOOR), jnp.nan))


def log_density(gaussian: Gaussian, scores: jax.Array) -> jax.Array:
    return -((scores - gaussian.mean) ** 2 / gaussian.variance + jnp.log(gaussian.variance)) / 2
