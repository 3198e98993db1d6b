"""With two forget batches there are two secrets, and their runs can be compared as two samples.

A p-value is then 1/2 or 1, and cannot say that a run was far in a tail. The two-sample test can.
Neither sample is the reference's, so the guarantee applies twice.
"""

import numpy as np

from jaxaudit import bounds
from jaxaudit.analysis.allowances import Allowance
from jaxaudit.analysis.calibrated import Calibrated
from jaxaudit.analysis.p_values import LEAST_ERROR, Leak
from jaxaudit.analysis.two_sample import ReferenceLeak, Sides
from jaxaudit.attacks import shrunk
from jaxaudit.attacks.transforms import rescale
from jaxaudit.bounds.guarantees import Twice, is_one_sided
from jaxaudit.game.designs import Secrets
from jaxaudit.store.manifest import Manifest

_LEAST_CALIBRATION = 32  # Half of these fit the attack, and half choose its threshold.


def applies(manifest: Manifest) -> bool:
    """Returns whether this test takes half of each share of the error rate."""
    is_calibrated = manifest.runs.calibration >= _LEAST_CALIBRATION and manifest.attack == "auto"
    return manifest.identity.pool.batches == 2 and is_calibrated


class TwoSecrets(Calibrated):
    """The higher of the usual bound and the two-sample one, from all `scores` and `secrets`."""

    def __init__(
        self,
        leak: Leak,
        scores: np.ndarray,
        secrets: Secrets,
        allowed: list[Allowance],
        planned: int,
    ):
        calibration, signs = len(scores) - len(leak.log_p), secrets.signs
        halved = [allowance._replace(share=allowance.share / 2) for allowance in allowed]
        super().__init__(leak, secrets.part(slice(calibration, None)), halved, planned)
        # The attack is not refitted, as each sample must be one of independent draws from one law.
        scaled, half = (
            rescale(leak.scale, scores.reshape(*signs.shape, -1), calibration),
            calibration // 2,
        )
        gaps = np.nan_to_num(shrunk(scaled[:half], signs[:half], scaled)) @ [1, -1]

        def sides(first: int, last: int) -> Sides:
            return gaps[first:last][signs[first:last, 0] > 0], gaps[first:last][
                signs[first:last, 1] > 0
            ]

        self._samples = [
            (a, ReferenceLeak(sides(half, calibration), sides(calibration, calibration + a.runs)))
            for a in halved
            if a.runs <= len(leak.log_p)
        ]

    def bound(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        return max(super().bound(guarantee, confidence), self._of_samples(guarantee, confidence))

    def per_unit(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        """Both secrets are one unit away from the empty one, which serves as the reference."""
        return max(super().per_unit(guarantee, confidence), self._of_samples(guarantee, confidence))

    def unit_ceiling(self, guarantee: bounds.Epsilon, confidence: float) -> float:
        own = super().unit_ceiling(guarantee, confidence)
        return max(own, self._of_samples(guarantee, confidence, perfect=True))

    def _of_samples(
        self, guarantee: bounds.Guarantee, confidence: float, perfect: bool = False
    ) -> float:
        if is_one_sided(guarantee) or isinstance(guarantee, bounds.Rho):  # ρ would take minutes.
            return 0.0
        found = [0.0]
        for allowance, leak in self._samples:
            if 1 - (own := allowance.confidence(confidence)) < LEAST_ERROR:
                continue
            is_epsilon = isinstance(guarantee, bounds.Epsilon)
            chosen_for = Twice(
                bounds.Epsilon(allowance.chosen_for.delta) if is_epsilon else guarantee
            )
            twice = Twice(guarantee)
            found.append(
                leak.ceiling(twice, own) if perfect else leak.bound(twice, own, chosen_for)
            )
        return max(found)
