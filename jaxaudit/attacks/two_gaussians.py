"""The convex pairwise auditor: a full Gaussian for each side, over a model's parameters."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

_RIDGE = 1e-8


class Side(NamedTuple):
    mean: jax.Array  # [dimension]
    cholesky: jax.Array  # [dimension, dimension]


@jax.jit
def fit(draws: jax.Array, is_unlearned: jax.Array) -> tuple[Side, Side]:
    """The unlearned side and the reference, from parameters [draws, dimension]."""
    chex.assert_shape(is_unlearned, draws.shape[:1])
    return _side(draws, is_unlearned), _side(draws, ~is_unlearned)


@jax.jit
def weigh(sides: tuple[Side, Side], draws: jax.Array) -> jax.Array:
    """Log-likelihood ratios [draws] of unlearned against the reference."""
    return _log_density(sides[0], draws) - _log_density(sides[1], draws)


def _side(draws: jax.Array, included: jax.Array) -> Side:
    # Measured from one of the draws, a small spread survives a long sum in float32.
    origin = draws[included.argmax()]
    mean = origin + jnp.mean(draws - origin, 0, where=included[:, None])
    centred = jnp.where(included[:, None], draws - mean, 0)
    covariance = jnp.matmul(centred.T, centred, precision="highest") / (included.sum() - 1)
    ridge = _RIDGE * jnp.maximum(1, jnp.diag(covariance).mean())
    return Side(mean, jnp.linalg.cholesky(covariance + ridge * jnp.eye(len(mean))))


def _log_density(side: Side, draws: jax.Array) -> jax.Array:
    white = jax.scipy.linalg.solve_triangular(side.cholesky, (draws - side.mean).T, lower=True)
    return -(white**2).sum(0) / 2 - jnp.log(jnp.diag(side.cholesky)).sum()
