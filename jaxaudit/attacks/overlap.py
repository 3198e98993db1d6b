"""The one place where guesses meet secrets."""

import chex
import jax
import jax.numpy as jnp


@jax.jit
def count_overlaps(weights: jax.Array, signs: jax.Array, rs: jax.Array) -> jax.Array:
    """The right guesses of each run at each even r in `rs`, as an array [len(rs), runs].

    The guess is +1 on the r/2 highest `weights` [runs, m] and -1 on the r/2 lowest. Ties go by
    pool order, which was fixed before `signs` [runs, m] were drawn. A NaN weight ranks as 0 and
    is never right, so abstaining can only lower the overlap.
    """
    chex.assert_rank(weights, 2)
    chex.assert_equal_shape([weights, signs])
    abstains = jnp.isnan(weights)
    order = jnp.argsort(jnp.where(abstains, 0, weights), axis=1, stable=True)
    ranked = jnp.take_along_axis(jnp.where(abstains, 0, signs), order, axis=1)
    right_in_pair = (ranked < 0).astype(jnp.int32) + (ranked[:, ::-1] > 0)
    return right_in_pair.cumsum(1)[:, rs // 2 - 1].T
