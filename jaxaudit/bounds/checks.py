"""Checks of the bounds' arguments. Each raises an `InputError` that names the argument."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxaudit.errors import InputError, check_count, check_delta

MAX_BATCHES = 200_000
MAX_RUNS = 1_000_000
# The sum test's tail is exact to about 1e-10, which must stay far below 1 - confidence.
MAX_CONFIDENCE = 1 - 1e-7
# A p-value of 1 that was summed in floating point may come out a little above it.
_ROUNDING = 1e-9


def check_levels(delta: float, confidence: float) -> None:
    check_delta(delta)
    if not 0 < confidence <= MAX_CONFIDENCE:
        raise InputError(
            f"confidence is {confidence}; give a value above 0 and at most {MAX_CONFIDENCE}, "
            "such as 0.95"
        )


def check_guesses(m: int, r: int) -> None:
    check_count("m", m, 2, MAX_BATCHES)
    check_count("r", r, 2)
    if r % 2:
        raise InputError(f"r is {r}, which is odd; guess r/2 batches of each sign with an even r")
    if r > m:
        raise InputError(f"r is {r}, more than the m = {m} batches there are; give r ≤ m")


def one_number_a_run(name: str, values: ArrayLike) -> NDArray[np.float64]:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers, one for each run ({error})") from error
    if array.ndim != 1 or not 1 <= array.size <= MAX_RUNS:
        raise InputError(
            f"{name} has shape {array.shape}; give one number for each of 1 to {MAX_RUNS:,} runs"
        )
    return array


def checked_overlaps(overlaps: ArrayLike, m: int, r: int) -> NDArray[np.int64]:
    """Returns `overlaps` as integers [runs], or refuses them."""
    check_guesses(m, r)
    array = one_number_a_run("overlaps", overlaps)
    possible = (array >= 0) & (array <= r) & (array == np.round(array))
    if not possible.all():
        run = int(np.argmin(possible))
        raise InputError(
            f"the overlap of run {run} is {array[run]:g}; "
            f"give the count of right guesses, a whole number in 0..{r}"
        )
    return array.astype(np.int64)


def checked_log_p(log_p: ArrayLike) -> NDArray[np.float64]:
    """Returns the logs of p-values [runs], with 0 for a NaN, or refuses them."""
    logs = one_number_a_run("log_p", log_p)
    impossible = np.isneginf(logs) | (logs > _ROUNDING)
    if impossible.any():
        run = int(np.argmax(impossible))
        raise InputError(
            f"log_p of run {run} is {logs[run]:g}; give the natural log of a p-value in (0, 1]"
        )
    return np.fmin(logs, 0.0)


def checked_guesses(
    weights: ArrayLike, signs: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.int8]]:
    """Returns finite weights and signs, both [runs, m], or refuses them."""
    values, secrets = np.asarray(weights, np.float64), np.asarray(signs)
    if values.ndim != 2 or values.shape != secrets.shape or not len(values):
        raise InputError(
            f"weights have shape {values.shape} and signs {secrets.shape}; give both as [runs, m]"
        )
    m = values.shape[1]
    check_count("m", m, 2, MAX_BATCHES)
    if (np.abs(secrets) != 1).any():
        raise InputError("the signs must be +1 for a batch that was seen, and else -1")
    return np.where(np.isfinite(values), values, 0), secrets.astype(np.int8)
