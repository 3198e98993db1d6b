"""Samples each run's secret and random keys."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxaudit.bounds import candidates
from jaxaudit.engine.defaults import default_settings
from jaxaudit.game.requests import Requester, check_rows
from jaxaudit.game.runs import SECRETS, Run
from jaxaudit.game.split import Game


class Replica(NamedTuple):
    """All that sets one run apart. The engine adds a leading axis of runs."""

    train_key: jax.Array
    unlearn_key: jax.Array
    forget: jax.Array  # The rows of its request.


@default_settings()
def deal(game: Game, runs: Sequence[Run]) -> tuple[jax.Array, Replica]:
    """Returns the secrets, as signs [runs, m], and the replicas that they define.

    An evaluation run's secret is always uniform. Where the secrets can be listed, calibration
    runs take them in turn, so that each is seen equally often.
    """
    m, table = len(game.pool), np.array(runs, np.uint32)
    fixed = np.zeros((len(runs), m), np.int8)
    if m <= candidates.MAX_LISTED:
        (phases, numbers), listed = table.T, candidates.listed(m)
        turns = np.random.RandomState(game.seed).permutation(listed)
        fixed[phases == 0] = turns[numbers[phases == 0] % len(listed)]
        fixed[phases == SECRETS] = listed[numbers[phases == SECRETS]]
    signs, replicas = _deal(game.request, np.uint32(game.seed), game.pool, table, fixed)
    check_rows(replicas.forget, game.pool)
    return signs, replicas


@default_settings()
def toss(game: Game, runs: Sequence[Run]) -> jax.Array:
    """Returns other secrets for the same runs, [runs, m], with a fair coin for each batch."""

    def coins(run: jax.Array) -> jax.Array:
        key = jax.random.fold_in(run_key(jnp.uint32(game.seed), run), 0)
        return jax.random.rademacher(key, (len(game.pool),), jnp.int8)

    return jax.vmap(coins)(jnp.array(runs, jnp.uint32))


def run_key(seed: jax.Array, run: jax.Array) -> jax.Array:
    """The source of all of a run's randomness. `run` is its phase and number, [2]."""
    root = jax.random.key(seed, impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(root, run[0]), run[1])


@functools.partial(jax.jit, static_argnums=0)
@functools.partial(jax.vmap, in_axes=(None, None, None, 0, 0))
def _deal(
    request: Requester, seed: jax.Array, pool: jax.Array, run: jax.Array, fixed: jax.Array
) -> tuple[jax.Array, Replica]:
    key = run_key(seed, run)
    secret_key, train_key, unlearn_key = (jax.random.fold_in(key, stream) for stream in range(3))
    m = len(pool)
    drawn = jnp.full(m, -1, jnp.int8).at[jax.random.permutation(secret_key, m)[: m // 2]].set(1)
    signs = jnp.where(fixed == 0, drawn, fixed)
    return signs, Replica(train_key, unlearn_key, request(pool, signs).rows)
