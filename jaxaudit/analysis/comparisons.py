"""Which method leaks less. Bounds cannot be ranked, but runs with the same secret can be paired."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

_MOST_FOR_ALL_PAIRS = 16


@dataclass(frozen=True)
class Comparison:
    """How much more evidence of its secret a run of `method` gave than that run of `against`.

    A run's evidence is -ln p, so a negative difference means that `method` leaks less to this
    attack. It is a diagnostic, and says nothing of either method's true ε.

    Attributes:
        method: a method's name.
        against: that of an earlier one in the table.
        difference: the mean over the runs.
        low: the lower end of Student's interval for this pair alone, or None with just one run.
        high: the upper end.
    """

    method: str
    against: str
    difference: float
    low: float | None
    high: float | None


def compare(log_p: Mapping[str, np.ndarray], confidence: float) -> tuple[Comparison, ...]:
    """Compares all pairs of methods or, among many, each with `none` and with the least leaky."""
    names = sorted((name for name in log_p if name != "retrain"), key=lambda name: name != "none")
    pairs = [*itertools.combinations(names, 2)]
    if len(names) > _MOST_FOR_ALL_PAIRS:
        anchors = {"none", max(names, key=lambda name: log_p[name].mean())}
        pairs = [pair for pair in pairs if anchors.intersection(pair)]

    def paired(against: str, method: str) -> Comparison:
        runs = min(len(log_p[against]), len(log_p[method]))
        gaps = log_p[against][:runs] - log_p[method][:runs]
        mean = float(gaps.mean())
        if runs < 2:
            return Comparison(method, against, mean, None, None)
        reach = float(
            special.stdtrit(runs - 1, (1 + confidence) / 2) * gaps.std(ddof=1) / runs**0.5
        )
        return Comparison(method, against, mean, mean - reach, mean + reach)

    return tuple(itertools.starmap(paired, pairs))
