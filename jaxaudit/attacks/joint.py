"""The joint predictor: a Gaussian for each example under each whole secret, and the likeliest.

It can see how batches interact, and needs calibration runs of every secret. Scores are
[runs, features]. Secrets are row numbers in `candidates.listed`. Non-finite scores are ignored.
"""

import functools

import chex
import jax
import jax.numpy as jnp

from jaxaudit.attacks.batchwise import FOLDS, Gaussian, gaussian, log_density

# Two to fit a variance, and one to hold out.
MIN_RUNS_OF_EACH = 3


@functools.partial(jax.jit, static_argnames="count")
def fit(scores: jax.Array, secrets: jax.Array, count: int) -> Gaussian:
    """Fields [count, features]. A secret of -1 leaves its run out."""
    chex.assert_shape(secrets, scores.shape[:1])
    finite = jnp.isfinite(scores)
    return jax.lax.map(
        lambda secret: gaussian(scores, finite & (secrets == secret)[:, None]), jnp.arange(count)
    )


@jax.jit
def guess(fitted: Gaussian, scores: jax.Array, listed: jax.Array) -> jax.Array:
    """The signs [runs, m] of the likeliest of the `listed` secrets. NaN abstains."""
    chex.assert_shape(scores, (None, fitted.mean.shape[1]))

    def of_run(scores: jax.Array) -> jax.Array:
        densities = log_density(fitted, scores)
        usable = jnp.isfinite(densities).all(0)
        # Only differences between secrets matter, and float32 would lose them in a large sum.
        totals = jnp.where(usable, densities - densities.max(0), 0).sum(1)
        return jnp.where(usable.any(), listed[totals.argmax()], jnp.nan)

    return jax.lax.map(of_run, scores)


@jax.jit
def guess_held_out(scores: jax.Array, secrets: jax.Array, listed: jax.Array) -> jax.Array:
    """Guesses each calibration run with a fit that left it out, by cross-validation."""
    # In the order of their secrets, runs of one secret fall into different folds.
    fold_of_run = jnp.argsort(jnp.argsort(secrets)) % FOLDS

    def fill(fold: jax.Array, guesses: jax.Array) -> jax.Array:
        left_out = fold_of_run == fold
        fitted = fit(scores, jnp.where(left_out, -1, secrets), len(listed))
        return jnp.where(left_out[:, None], guess(fitted, scores, listed), guesses)

    return jax.lax.fori_loop(0, FOLDS, fill, jnp.zeros((len(scores), listed.shape[1])))
