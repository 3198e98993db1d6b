"""A model's parameters as one vector: projection and noise."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.flatten_util import ravel_pytree

from jaxaudit.learning.objective import Weights


def project(weights: Weights, radius: float) -> Weights:
    """The nearest point of norm at most `radius`."""
    return optax.projections.projection_l2_ball(weights, float(radius))


def clip(weights: Weights, radius: float) -> Weights:
    """`project` for certificates: no noise would hide a NaN, so that becomes 0."""
    return project(jax.tree.map(jnp.nan_to_num, weights), radius)


def add_noise(key: jax.Array, weights: Weights, sigma: float) -> Weights:
    flat, unravel = ravel_pytree(weights)
    if not sigma:
        return weights
    # Under jax_enable_x64, the default would be other noise, and would widen the weights.
    return unravel(flat + float(sigma) * jax.random.normal(key, flat.shape, jnp.float32))


def map_weights(function: Callable[[Weights], Weights], model: nnx.Module) -> nnx.Module:
    """A copy of `model` whose parameters have passed through `function`."""
    model = nnx.clone(model)
    nnx.update(model, function(nnx.state(model, nnx.Param)))
    return model
