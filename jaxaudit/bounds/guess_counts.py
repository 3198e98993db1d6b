"""Turns the weights of an attack that saw no secret into a bound for one unit.

The attack guesses only the units that it is surest of. A few numbers of guesses are tried, in both
directions, and they share the error rate.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jaxaudit.bounds.guarantees import Epsilon, Floats, Guarantee, Twice, is_one_sided
from jaxaudit.bounds.null_distribution import log_binomial
from jaxaudit.bounds.one_run import Table, from_guesses, from_tables

_FACTOR = 3  # Between one number of guesses and the next.
_FEWEST = 24  # In all runs together. Fewer could hardly refute anything.
_LEAST_LOG_CHANCE = -7.0  # Sizes that are rarer under fair coins leave their test no power.
# Any fixed seed would do, except one that a user may have drawn the secrets with.
_SEED = 0x9E3779B9

Guessed = tuple[int, int, int]  # Right guesses, guesses and coins.


@dataclass(frozen=True)
class GuessCounts:
    """How well each number of guesses did, in the direction in which it did better.

    Attributes:
        tries: how many numbers and directions share the error rate.
        coins: the counts for the test that takes the secrets for fair coins.
        log_chance: 0 if they are, and else the log of the chance that coins give their sizes.
        tables: each run's table, unless the secrets are fair coins.
        pairs: likewise, the counts for random pairs of a seen and an unseen unit.
    """

    tries: int
    coins: tuple[Guessed, ...]
    log_chance: float = 0.0
    tables: tuple[tuple[Table, ...], ...] = ()
    pairs: tuple[Guessed, ...] = ()

    @classmethod
    def of(cls, weights: Floats, signs: NDArray[np.int8], are_coins: bool) -> "GuessCounts":
        """Returns the counts for weights and signs [runs, m]."""
        (runs, m), rng = signs.shape, np.random.RandomState(_SEED)
        # Files often list the seen units first, so their order must break no tie and form no pair.
        order = np.array([rng.permutation(m) for _ in range(runs)])
        weights = np.take_along_axis(np.where(np.isfinite(weights), weights, 0), order, 1)
        is_seen = np.take_along_axis(signs > 0, order, 1)
        ranked = np.take_along_axis(is_seen, weights.argsort(1, stable=True), 1)
        halves = _halves(m, runs)
        tables = [_better_way(ranked[:, -half:], ranked[:, :half]) for half in halves]
        coins = tuple(_guessed(each, runs * m) for each in tables)
        if are_coins:
            return cls(2 * len(halves), coins)
        gaps = np.concatenate([*map(_gaps, weights, is_seen)])
        gaps = rng.permutation(gaps)
        gaps = gaps[np.argsort(-np.abs(gaps), stable=True)]
        surest = [gaps[: len(gaps) * half // halves[0]] for half in halves]
        pairs = [(int(max((g > 0).sum(), (g < 0).sum())), len(g), len(gaps)) for g in surest]
        log_chance = _log_chance(m, is_seen.sum(1))
        return cls(2 * len(halves), coins, log_chance, tuple(tables), tuple(pairs))

    @classmethod
    def perfect(cls, m: int, runs: int) -> "GuessCounts":
        """Returns the best counts of an attack that names every balanced secret."""
        half, pairs = m // 2, m // 2 * runs
        tables = ((Table(half, half, half, 0),) * runs,)
        coins, log_chance = (_guessed(tables[0], runs * m),), _log_chance(m, np.full(runs, half))
        return cls(2 * len(_halves(m, runs)), coins, log_chance, tables, ((pairs, pairs, pairs),))

    def bound(self, guarantee: Guarantee, confidence: float) -> float:
        """Returns the highest of the bounds, each at its share of the error rate."""
        if is_one_sided(guarantee):
            return 0.0
        coins = self.coins if self.log_chance > _LEAST_LOG_CHANCE else ()
        # The tables need δ = 0, and keep their share at any δ, so that another δ is no second try.
        tables = self.tables if isinstance(guarantee, Epsilon) else ()
        level = (1 - confidence) / (self.tries * sum(map(bool, (coins, tables, self.pairs))))
        as_coins = 1 - level * math.exp(self.log_chance)
        found = [from_guesses(*counts, guarantee, as_coins) for counts in coins]
        found += [from_guesses(*counts, Twice(guarantee), 1 - level) for counts in self.pairs]
        if guarantee == Epsilon():
            found += [from_tables(each, 1 - level) for each in tables]
        return max(found)


def _log_chance(m: int, sizes: np.ndarray) -> float:
    return float(log_binomial(m, sizes).sum()) - len(sizes) * m * math.log(2)


def _halves(m: int, runs: int) -> list[int]:
    """Returns how many of a run's units are guessed to be seen, and as many to be unseen."""
    halves = [m // 2]
    while 2 * runs * (half := halves[-1] // _FACTOR) >= _FEWEST:
        halves.append(half)
    return halves


def _better_way(high: NDArray[np.bool_], low: NDArray[np.bool_]) -> tuple[Table, ...]:
    """Returns each run's table, from whether the units at both ends [runs, half] were seen."""
    high, low = (high, low) if high.sum() >= low.sum() else (low, high)
    half = high.shape[1]
    return tuple(
        Table(half, half, int(a), int(b)) for a, b in zip(high.sum(1), low.sum(1), strict=True)
    )


def _guessed(tables: tuple[Table, ...], units: int) -> Guessed:
    right = sum(table.high_seen + table.low - table.low_seen for table in tables)
    return right, sum(table.high + table.low for table in tables), units


def _gaps(weights: Floats, is_seen: NDArray[np.bool_]) -> Floats:
    """Pairs seen and unseen units in their order, and returns how far the seen one is above."""
    seen, unseen = weights[is_seen], weights[~is_seen]
    return seen[: len(unseen)] - unseen[: len(seen)]
