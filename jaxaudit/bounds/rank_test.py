"""The direct bound from the order statistics of the runs' p-values."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxaudit.bounds.checks import check_levels, one_number_a_run
from jaxaudit.errors import InputError

# A p-value of 1 that was summed in floating point may come out a little above it.
_ROUNDING = 1e-9


def from_log_p_values(log_p: ArrayLike, *, delta: float = 0.0, confidence: float = 0.95) -> float:
    """The lower bound on ε from the natural logs of one permutation p-value a run, `log_p` [runs].

    The error rate is split evenly over the ranks. A NaN counts as no evidence, p = 1.
    """
    logs = one_number_a_run("log_p", log_p)
    check_levels(delta, confidence)
    impossible = np.isneginf(logs) | (logs > _ROUNDING)
    if impossible.any():
        run = int(np.argmax(impossible))
        raise InputError(
            f"log_p of run {run} is {logs[run]:g}; give the natural log of a p-value in (0, 1]"
        )
    logs = np.sort(np.fmin(logs, 0.0))
    ranks = np.arange(1, logs.size + 1)
    quantiles = special.betaincinv(ranks, ranks[::-1], (1 - confidence) / logs.size)
    with np.errstate(divide="ignore"):  # A numerator of 0 or less refutes nothing: -inf.
        from_event = np.log(np.maximum(quantiles - delta, 0)) - logs
        from_complement = np.log(np.maximum(-np.expm1(logs) - delta, 0)) - np.log1p(-quantiles)
    return float(max(0.0, from_event.max(), from_complement.max()))
