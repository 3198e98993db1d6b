"""Bounds ε for a method whose reference can be sampled, as a convex method's can."""

from dataclasses import dataclass

import numpy as np

from jaxaudit import bounds
from jaxaudit.attacks.two_gaussians import two_gaussians
from jaxaudit.bounds.guarantees import is_one_sided
from jaxaudit.bounds.two_samples import default_ranks, two_sample_bound

# The luckiest of many thresholds flatters itself, so each is judged at this strict confidence.
_CHOICE_CONFIDENCE = 0.999

Sides = tuple[np.ndarray, np.ndarray]  # Log-likelihood ratios of unlearned and reference draws.


@dataclass(frozen=True)
class ReferenceLeak:
    """The log-likelihood ratios of held-out calibration draws, and of evaluation draws."""

    held_out: Sides
    new: Sides

    def bound(
        self,
        guarantee: bounds.Guarantee,
        confidence: float,
        chosen_for: bounds.Guarantee | None = None,
    ) -> float:
        """Returns the bound at the threshold that held-out draws favour for `chosen_for`.

        By default, the threshold is chosen for `guarantee` itself.
        """
        chosen_for = chosen_for or guarantee
        if not all(map(len, (*self.held_out, *self.new))):
            return 0.0
        known, count = len(self.held_out[1]), len(self.new[1])
        rank = max(
            default_ranks(known, is_one_sided(chosen_for)),
            key=lambda rank: _at_rank(self.held_out, rank, chosen_for, _CHOICE_CONFIDENCE),
        )
        # Where the very best draw was the threshold, more draws allow a stricter one still.
        scaled = 1 if rank == 1 else min(count, max(1, round(rank * count / known)))
        return _at_rank(self.new, scaled, guarantee, confidence)

    def ceiling(self, guarantee: bounds.Epsilon, confidence: float) -> float:
        return reference_ceiling((len(self.new[0]), len(self.new[1])), guarantee, confidence)


def find_reference_leak(
    draws: np.ndarray, is_unlearned: np.ndarray, calibration: int
) -> ReferenceLeak:
    """Tells parameters [draws, dimension] from the reference's.

    Half of the calibration draws fit two Gaussians, and the other half will choose the threshold.
    """
    half = calibration // 2
    ratios = two_gaussians(draws[:half], is_unlearned[:half], draws)

    def sides(part: slice) -> Sides:
        return ratios[part][is_unlearned[part]], ratios[part][~is_unlearned[part]]

    return ReferenceLeak(sides(slice(half, calibration)), sides(slice(calibration, None)))


def reference_ceiling(
    counts: tuple[int, int], guarantee: bounds.Epsilon, confidence: float
) -> float:
    """The bound where all of the unlearned draws score above all of the reference's."""
    if not all(counts):
        return 0.0
    return _at_rank((np.ones(counts[0]), np.zeros(counts[1])), 1, guarantee, confidence)


def _at_rank(sides: Sides, rank: int, guarantee: bounds.Guarantee, confidence: float) -> float:
    return two_sample_bound(*sides, guarantee, confidence, [rank])
