"""With two forget batches there are two secrets, and their runs can be compared as two samples.

A p-value is then 1/2 or 1, and cannot say that a run was far in a tail. The two-sample test can.
Neither sample is the reference's, so the guarantee applies twice.
"""

import numpy as np

from jaxaudit import bounds
from jaxaudit.analysis.allowances import Allowance
from jaxaudit.analysis.calibrated import Calibrated
from jaxaudit.analysis.p_values import LEAST_ERROR, Leak
from jaxaudit.attacks import shrunk
from jaxaudit.attacks.transforms import rescale
from jaxaudit.bounds.guarantees import Twice, is_one_sided
from jaxaudit.bounds.two_samples import two_sample_bound
from jaxaudit.game.designs import Secrets
from jaxaudit.store.manifest import Manifest

_LEAST_CALIBRATION = 32  # A smaller audit sees too little of the tails to pay for a second test.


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
        scaled = rescale(leak.scale, scores.reshape(*signs.shape, -1), calibration)
        weights = shrunk(scaled[:calibration], signs[:calibration], scaled[calibration:])
        self._gaps, self._is_first = np.nan_to_num(weights) @ [1, -1], signs[calibration:, 0] > 0

    def bound(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        usual = super().bound(guarantee, confidence)
        return max(usual, self._of_samples(self._gaps, guarantee, confidence))

    def per_unit(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        """Both secrets are one unit away from the empty one, which serves as the reference."""
        usual = super().per_unit(guarantee, confidence)
        return max(usual, self._of_samples(self._gaps, guarantee, confidence))

    def unit_ceiling(self, guarantee: bounds.Epsilon, confidence: float) -> float:
        usual = super().unit_ceiling(guarantee, confidence)
        return max(usual, self._of_samples(self._is_first, guarantee, confidence))

    def _of_samples(
        self, gaps: np.ndarray, guarantee: bounds.Guarantee, confidence: float
    ) -> float:
        if is_one_sided(guarantee) or isinstance(guarantee, bounds.Rho):  # ρ would take minutes.
            return 0.0
        found = [0.0]
        for allowance in self._allowed:
            own, is_first = allowance.confidence(confidence), self._is_first[: allowance.runs]
            sides = [gaps[: allowance.runs][side] for side in (is_first, ~is_first)]
            if len(gaps) >= allowance.runs and all(map(len, sides)) and 1 - own >= LEAST_ERROR:
                found.append(two_sample_bound(sides[0], sides[1], Twice(guarantee), own, None))
        return max(found)
