"""The audit game: the retain set, the forget batches, and each run's secret and keys."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxaudit.bounds.checks import MAX_BATCHES
from jaxaudit.data import Data
from jaxaudit.errors import InputError, check_count
from jaxaudit.runs import Run

MAX_SEED = 2**32 - 1
_DEFAULT_BATCHES = 400
_DEFAULT_TEST_SHARE = 0.15


@dataclass(frozen=True)
class Pool:
    """How the examples are divided.

    Attributes:
        batches: m, the number of forget batches. By default 400, or as many as fill a quarter of
            the training examples if that is fewer.
        batch_size: examples in each forget batch.
        test: examples set aside to measure utility. By default the data's own test set, or 15%.
    """

    batches: int | None = None
    batch_size: int = 1
    test: int | None = None

    def __post_init__(self) -> None:
        check_count("pool.batch_size", self.batch_size, 1)
        if self.batches is not None:
            check_count("pool.batches", self.batches, 2, MAX_BATCHES)
        if self.test is not None:
            check_count("pool.test", self.test, 1)


@dataclass(frozen=True)
class Game:
    """Row numbers in the data, fixed before any secret is drawn."""

    seed: int
    retain: np.ndarray  # [retained examples]
    pool: np.ndarray  # [m, batch size]
    test: np.ndarray  # [test examples]

    def fingerprint(self) -> str:
        rows = np.concatenate([self.retain, self.pool.ravel(), self.test])
        return hashlib.sha256(rows.astype("<i4").data).hexdigest()[:32]


class Replica(NamedTuple):
    """All that sets one run apart. The engine adds a leading axis of runs."""

    train_key: jax.Array
    unlearn_key: jax.Array
    forget: jax.Array  # Rows of the secret's +1 batches, in pool order: [⌊m/2⌋ · batch size].


def divide(data: Data, pool: Pool, seed: int) -> Game:
    """Draws the test set, the forget batches and the retain set, uniformly and disjoint."""
    check_count("seed", seed, 0, MAX_SEED)
    if data.test_count and pool.test is not None:
        raise InputError("pool.test is set and the data has its own test set; leave pool.test out")
    # RandomState's stream is frozen across NumPy versions, so an audit resumes after an upgrade.
    rows = np.random.RandomState(seed).permutation(len(data) - data.test_count).astype(np.int32)
    if data.test_count:
        test = np.arange(len(rows), len(data), dtype=np.int32)
    else:
        test, rows = np.split(rows, [pool.test or max(1, int(_DEFAULT_TEST_SHARE * len(rows)))])

    m = pool.batches or max(2, min(_DEFAULT_BATCHES, len(rows) // (4 * pool.batch_size)))
    pooled = m * pool.batch_size
    if pooled >= len(rows):
        raise InputError(
            f"too few examples: {m:,} forget batches of {pool.batch_size:,} leave none to retain "
            f"of the {len(rows):,} outside the test set; "
            "lower pool.batches, pool.batch_size or pool.test, or give more data"
        )
    return Game(seed, rows[pooled:], rows[:pooled].reshape(m, -1), test)


def deal(game: Game, runs: Sequence[Run]) -> tuple[jax.Array, Replica]:
    """The secrets, as signs [runs, m], and the replicas that they define."""
    return _deal(np.uint32(game.seed), game.pool, np.array(runs, np.uint32))


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, None, 0))
def _deal(seed: jax.Array, pool: jax.Array, run: jax.Array) -> tuple[jax.Array, Replica]:
    root = jax.random.key(seed, impl="threefry2x32")
    key = jax.random.fold_in(jax.random.fold_in(root, run[0]), run[1])
    secret_key, train_key, unlearn_key = (jax.random.fold_in(key, stream) for stream in range(3))
    m = len(pool)
    chosen = jnp.sort(jax.random.permutation(secret_key, m)[: m // 2])
    signs = jnp.full(m, -1, jnp.int8).at[chosen].set(1)
    return signs, Replica(train_key, unlearn_key, pool[chosen].ravel())
