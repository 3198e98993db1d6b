"""Each epoch's order. Secrets are drawn with `jax.random.permutation`, and not with this."""

import math

import jax
import jax.numpy as jnp


def shuffle(key: jax.Array, rows: jax.Array) -> jax.Array:
    """`rows` [n] in random order, about four times as fast as JAX's own on a CPU.

    XLA sorts one array much faster than a key beside a payload, so each position rides in its
    random key's low bits. Sorts repeat until, on average, less than one pair has tied in all.
    """
    bits = max(1, math.ceil(math.log2(len(rows))))
    positions, low = jnp.arange(len(rows), dtype=jnp.uint32), jnp.uint32(2**bits - 1)
    rounds = max(1, math.ceil(2 * math.log2(len(rows)) / (32 - bits)))
    for noise in jax.random.bits(key, (rounds, len(rows)), jnp.uint32):
        rows = jnp.asarray(rows)[jax.lax.sort(noise & ~low | positions, is_stable=False) & low]
    return rows
