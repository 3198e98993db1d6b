"""The ways in which secrets may have been drawn, and each unit's odds under them."""

from typing import NamedTuple

import numpy as np

# "uniform": each run's secret is fresh, and uniform given its size. Coins of any one bias are too.
# "coins": a fresh fair coin for each unit in each run.
# "lira": each unit is in the same number of the runs, independently of the other units.
UNIFORM, COINS, LIRA = DESIGNS = "uniform", "coins", "lira"


class Secrets(NamedTuple):
    """Some runs' secrets, and how they were drawn.

    Attributes:
        signs: [runs, m].
        design: one of `DESIGNS`.
        log_odds: of each unit being seen, given the earlier runs, [runs, m]. None if all are equal.
    """

    signs: np.ndarray
    design: str = UNIFORM
    log_odds: np.ndarray | None = None

    @classmethod
    def of(cls, signs: np.ndarray, design: str) -> "Secrets":
        """Returns the secrets of all the runs of an audit."""
        if design != LIRA:
            return cls(signs, design)
        seen, unseen = ((side * signs > 0)[::-1].cumsum(0)[::-1] for side in (1, -1))
        with np.errstate(divide="ignore"):  # A unit whose runs on one side are used up is certain.
            return cls(signs, design, np.log(seen) - np.log(unseen))

    def part(self, runs: slice) -> "Secrets":
        log_odds = None if self.log_odds is None else self.log_odds[runs]
        return Secrets(self.signs[runs], self.design, log_odds)

    @property
    def are_balanced(self) -> bool:
        """Whether each is uniform over the ways to choose ⌊m/2⌋ units, as the paper's are."""
        return self.log_odds is None and is_balanced(self.signs)

    @property
    def chances(self) -> np.ndarray:
        """The chance that each unit is seen, [runs, m]. For "uniform", that is given the size."""
        if self.design == COINS:  # A run's size would include the unit's own coin.
            return np.full(self.signs.shape, 0.5)
        if self.log_odds is None:
            return np.broadcast_to((self.signs > 0).mean(1, keepdims=True), self.signs.shape)
        return (1 + np.tanh(self.log_odds / 2)) / 2


def is_balanced(signs: np.ndarray) -> bool:
    return bool(((signs > 0).sum(1) == signs.shape[1] // 2).all())
