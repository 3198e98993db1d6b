"""Divides the data into the retain set, the forget batches and the test set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxaudit.bounds.checks import MAX_BATCHES, MAX_RUNS
from jaxaudit.data import Data, Examples
from jaxaudit.digests import digest
from jaxaudit.errors import InputError, check_choice, check_count, check_seed
from jaxaudit.game.canaries import with_added
from jaxaudit.game.pools import POOLS, PoolKind, at_random
from jaxaudit.game.requests import Requester, chosen_batches, count_rows

DEFAULT_BATCHES = 400
_DEFAULT_TEST_SHARE = 0.15


@dataclass(frozen=True)
class Pool:
    """How the examples are divided.

    Attributes:
        batches: m, the number of forget batches. By default 400, or as many as fill a quarter of
            the training examples if that is fewer.
        batch_size: examples in each forget batch.
        test: examples set aside to measure utility. By default the data's own test set, or 15%.
        validation: examples set aside from training, which `keep_best` uses.
        kind: "uniform" examples, "adversarial" whole classes, the "roles" of a play, uniform ones
            that are "mislabelled", those that pilot runs find most "vulnerable", or made-up
            "canaries" that are added to the data. "gradient" adds canaries for a white-box audit
            of private training. It may also be a `PoolKind` of your own.
        rows: your own pool, as row numbers in the data: [examples], cut into batches in that
            order, or [m, batch size]. After a reduction they are still the original's rows.
        pilot_runs: trainings that find the vulnerable examples.
        request: turns a secret into the rows to forget. `Request` describes it.
    """

    batches: int | None = None
    batch_size: int = 1
    test: int | None = None
    validation: int = 0
    kind: Any = "uniform"
    rows: Sequence[int] | Sequence[Sequence[int]] | None = None
    pilot_runs: int = 32
    request: Any = None

    def __post_init__(self) -> None:
        check_count("pool.batch_size", self.batch_size, 1)
        check_count("pool.validation", self.validation, 0)
        if callable(self.kind):
            raise InputError("pool.kind is a bare function; wrap it in a PoolKind with a name")
        if not isinstance(self.kind, PoolKind) and ":" not in str(self.kind):  # As in a recipe.
            check_choice("pool.kind", self.kind, POOLS)
        check_count("pool.pilot_runs", self.pilot_runs, 8, MAX_RUNS)
        if self.batches is not None:
            check_count("pool.batches", self.batches, 2, MAX_BATCHES)
        if self.test is not None:
            check_count("pool.test", self.test, 0)
        kind = self.kind if isinstance(self.kind, PoolKind) else POOLS.get(self.kind)
        picks = kind and (kind.choose is not at_random or kind.has_pilot or kind.make)
        if self.rows is not None and kind and picks:
            raise InputError(f"pool.rows is given and pool.kind is {kind.name!r}; keep one of them")

    @property
    def rule(self) -> PoolKind:
        """The pool's kind as a value."""
        if isinstance(self.kind, PoolKind):
            return self.kind
        check_choice("pool.kind", self.kind, POOLS)
        return POOLS[self.kind]

    @property
    def name(self) -> str:
        return "own" if self.rows is not None and self.kind == "uniform" else self.rule.name

    def given_batches(self) -> np.ndarray:
        """`rows`, checked, as [m, batch size]."""
        try:
            rows = np.asarray(self.rows)
            rows = rows.reshape(-1, self.batch_size) if rows.ndim == 1 else rows
        except ValueError as error:
            raise InputError("pool.rows has batches of unequal size; give all the same") from error
        if rows.ndim != 2 or rows.dtype.kind not in "iu" or not rows.size:
            raise InputError(f"pool.rows is {rows.dtype}{list(rows.shape)}; give row numbers")
        check_count("the number of batches in pool.rows", len(rows), 2, MAX_BATCHES)
        if self.batches not in (None, len(rows)) or self.batch_size not in (1, rows.shape[1]):
            raise InputError("pool.rows does not have the given batches and size; leave those out")
        check_count("a row in pool.rows", int(rows.min()), 0)
        values, counts = np.unique(rows, return_counts=True)
        if counts.max() > 1:
            twice = values[counts.argmax()]
            raise InputError(f"pool.rows has row {twice} twice; give each row once")
        return rows


@dataclass(frozen=True)
class Game:
    """Row numbers in the data, fixed before any secret is drawn."""

    seed: int
    retain: np.ndarray  # [retained examples]
    pool: np.ndarray  # [m, batch size]
    scored: np.ndarray  # [m, scored examples of a batch]
    validation: np.ndarray  # [validation examples]
    test: np.ndarray  # [test examples]
    request: Requester = chosen_batches

    def parts(self) -> dict[str, np.ndarray]:
        return {name: rows for name, rows in vars(self).items() if isinstance(rows, np.ndarray)}

    @property
    def forgotten(self) -> int:
        """How many rows each run forgets."""
        return count_rows(self.request, self.pool)

    def fingerprint(self) -> str:
        rows = np.concatenate([part.ravel() for part in self.parts().values()])
        return digest([rows.astype("<i4").data])


def divide(data: Data, pool: Pool, seed: int) -> Game:
    """Draws the test and validation sets, the forget batches and the retain set, all disjoint."""
    check_seed("seed", seed)
    if data.test_count and pool.test is not None:
        raise InputError("pool.test is set and the data has its own test set; leave pool.test out")
    # RandomState's stream is frozen across NumPy versions, so an audit resumes after an upgrade.
    rng, first_test = np.random.RandomState(seed), len(data) - data.test_count
    rows = rng.permutation(first_test).astype(np.int32)
    own = _own_batches(data, pool)
    if own is not None:
        rows = rows[~np.isin(rows, own)]
    if data.test_count:
        test = np.arange(first_test, len(data), dtype=np.int32)
    else:
        usual = max(1, int(_DEFAULT_TEST_SHARE * len(rows)))
        test, rows = np.split(rows, [usual if pool.test is None else pool.test])
    validation, rows = np.split(rows, [pool.validation])

    batches = _draw_batches(data, rows, pool, rng) if own is None else own
    retain = rows[~np.isin(rows, batches)]
    if not len(retain):
        raise InputError("too few examples: none is left to retain; lower pool.validation")
    scored = batches[:, :: data.scored_every]
    return Game(seed, retain, batches, scored, validation, test, pool.request or chosen_batches)


def with_canaries(data: Data, pool: Pool, seed: int) -> tuple[Data, Pool]:
    """Returns the data with any examples that the pool's kind makes up, and a pool of those."""
    if (make := pool.rule.make) is None:
        return data, pool
    check_seed("seed", seed)
    if data.pool is not None:
        raise InputError("the data fixes its forget batches; change pool.kind")
    count = (pool.batches or DEFAULT_BATCHES) * pool.batch_size
    training = Examples(*(array[: len(data) - data.test_count] for array in data.examples))
    made = Examples(*map(np.asarray, make(training, count, np.random.RandomState([seed, 2]))))
    if any(a.shape != (count, *b.shape[1:]) for a, b in zip(made, training, strict=True)):
        raise InputError(f"the pool {pool.name!r} must make {count:,} examples of the data's shape")
    data, ids = with_added(
        data, Examples(made.x.astype(training.x.dtype), made.y.astype(training.y.dtype))
    )
    return data, replace(pool, kind="uniform", rows=ids.tolist())


def relabelled(data: Data, game: Game, kind: PoolKind) -> Data:
    """Returns the data with the labels that `kind` gives the pool's examples."""
    if kind.relabel is None:
        return data
    (x, y), rows, rng = data.examples, game.pool.ravel(), np.random.RandomState([game.seed, 1])
    labels = y.copy()
    labels[rows] = kind.relabel(y[rows], data.count_classes(), rng)
    return replace(data, examples=Examples(x, labels))


def _own_batches(data: Data, pool: Pool) -> np.ndarray | None:
    """Batches [m, batch size] that the data or the user has fixed, if any."""
    if data.pool is None:
        return None if pool.rows is None else _places(data, pool.given_batches())
    batches = np.asarray(data.pool)
    is_sized = pool.batch_size > 1 or pool.batches not in (None, len(batches))
    if (
        is_sized
        or pool.rule.choose not in (at_random, POOLS["roles"].choose)
        or pool.rows is not None
    ):
        raise InputError(
            f"the data fixes {len(batches):,} batches and their size; leave both out of pool"
        )
    return batches


def _places(data: Data, named: np.ndarray) -> np.ndarray:
    """Where the training examples now are that the user's file, and the report, call `named`."""
    count = len(data) - data.test_count
    if data.ids is None:
        check_count("a row in pool.rows", int(named.max()), 0, count - 1)
        return named.astype(np.int32)
    ids = data.ids[:count]
    if len(absent := np.setdiff1d(named, ids)):
        raise InputError(
            f"pool.rows has row {absent[0]}, which is no training example of the reduced data; "
            "give a row of the training data, and have the reduction keep it"
        )
    order = np.argsort(ids)
    return order[np.searchsorted(ids, named, sorter=order)].astype(np.int32)


def _draw_batches(
    data: Data, rows: np.ndarray, pool: Pool, rng: np.random.RandomState
) -> np.ndarray:
    """Batches [m, batch size] from the shuffled `rows`."""
    m = pool.batches or max(2, min(DEFAULT_BATCHES, len(rows) // (4 * pool.batch_size)))
    pooled = m * pool.batch_size
    if pooled >= len(rows):
        raise InputError(
            f"too few examples: {m:,} forget batches of {pool.batch_size:,} leave none to retain "
            f"of the {len(rows):,} that are not set aside; "
            "lower pool.batches, pool.batch_size or pool.test, or give more data"
        )
    chosen = np.asarray(pool.rule.choose(data.examples, rows.copy(), pooled, rng))
    if chosen.shape != (pooled,) or len(np.intersect1d(chosen, rows)) < pooled:
        raise InputError(
            f"the pool {pool.rule.name!r} must choose {pooled:,} of the rows that it is given, "
            "each once"
        )
    return chosen.astype(np.int32).reshape(m, -1)
