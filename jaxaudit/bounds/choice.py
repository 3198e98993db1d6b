"""Fixes r and the test on held-out calibration runs, then applies them to evaluation runs.

`choose` never sees an evaluation run and `evaluate` never compares alternatives. That split is
what keeps the one reported number valid.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from jaxaudit.bounds import chance, paper
from jaxaudit.bounds.rank_test import from_log_p_values
from jaxaudit.bounds.sum_test import direct

Test = Literal["sum", "rank"]
Overlaps = Mapping[int, NDArray[np.integer]]  # For each candidate r, the overlaps [runs].

_TESTS: tuple[Test, ...] = ("sum", "rank")
_SHARES_GUESSED = (0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.75, 1.0)


@dataclass(frozen=True)
class Choice:
    """The test and r of the headline bound, and the r of each of the paper's (None if δ > 0)."""

    test: Test
    r: int
    chernoff_r: int | None
    median_r: int | None
    predictor: str | None = None  # Whose overlaps these were.


@dataclass(frozen=True)
class Bounds:
    """Lower bounds on ε, each valid alone. The paper's two are None where δ > 0."""

    direct: float
    chernoff: float | None
    median: float | None
    pairwise: float | None = None  # The Clopper-Pearson baseline, where m = 2.


def candidate_rs(m: int) -> tuple[int, ...]:
    """The even numbers of guesses worth trying on m batches."""
    return tuple(sorted({max(2, int(share * m) // 2 * 2) for share in _SHARES_GUESSED}))


def choose(held_out: Overlaps, *, m: int, runs: int, delta: float, confidence: float) -> Choice:
    """What would give the highest bounds on `runs` evaluation runs that resemble `held_out`."""
    levels = (np.arange(runs) + 0.5) / runs
    # Where bounds tie, usually at 0, the r that stands farthest above chance comes first and wins.
    by_promise = sorted(held_out, key=lambda r: (r / 2 - held_out[r].mean()) / np.sqrt(r))
    expected = {
        r: np.quantile(held_out[r], levels, method="inverted_cdf").astype(np.int64)
        for r in by_promise
    }

    def best_r(bound: Callable[..., float]) -> int | None:
        if delta > 0:
            return None
        return max(by_promise, key=lambda r: bound(expected[r], m=m, r=r, confidence=confidence))

    promised = {
        (test, r): _direct_bound(test, r, expected[r], m, delta, confidence)
        for test in _TESTS
        for r in by_promise
    }
    test, r = max(promised, key=promised.__getitem__)
    return Choice(test, r, best_r(paper.chernoff), best_r(paper.median))


def evaluate(
    choice: Choice, overlaps: Overlaps, *, m: int, delta: float, confidence: float
) -> Bounds:
    """The bounds that `choice` fixed, on the evaluation runs' `overlaps`."""

    def at(r: int | None, bound: Callable[..., float]) -> float | None:
        return None if r is None else bound(overlaps[r], m=m, r=r, confidence=confidence)

    return Bounds(
        direct=_direct_bound(choice.test, choice.r, overlaps[choice.r], m, delta, confidence),
        chernoff=at(choice.chernoff_r, paper.chernoff),
        median=at(choice.median_r, paper.median),
    )


def ceiling(*, m: int, runs: int, delta: float = 0.0, confidence: float = 0.95) -> float:
    """The bound for an attack that names the whole secret in every run. No audit exceeds it."""
    r = m // 2 * 2
    return max(_direct_bound(test, r, np.full(runs, r), m, delta, confidence) for test in _TESTS)


def _direct_bound(
    test: Test, r: int, overlaps: NDArray[np.integer], m: int, delta: float, confidence: float
) -> float:
    if test == "sum":
        return direct(overlaps, m=m, r=r, delta=delta, confidence=confidence)
    log_p = chance.log_p_values(overlaps, m=m, r=r)
    return from_log_p_values(log_p, delta=delta, confidence=confidence)
