"""The shares of the error rate at which one method is tested."""

from dataclasses import replace
from typing import NamedTuple

from jaxaudit import bounds
from jaxaudit.certificate import audited_delta
from jaxaudit.game.designs import LIRA
from jaxaudit.store import looks
from jaxaudit.store.looks import Look
from jaxaudit.store.manifest import Manifest


class Allowance(NamedTuple):
    """What one look lets a method be tested with."""

    runs: int  # The evaluation runs that were planned.
    share: float  # Of the audit's error rate.
    chosen_for: bounds.Epsilon
    has_control: bool = False  # Whether `retrain` was there by then, to serve as a reference.

    def confidence(self, overall: float) -> float:
        return 1 - self.share * (1 - overall)


def in_folder(manifest: Manifest, method: str) -> list[Allowance]:
    """Returns the allowances of `method` in an audit whose folder remembers every look."""
    certificate = manifest.methods[method].certificate

    def allowance(number: int, look: Look) -> Allowance:
        # Any method so far might have been picked for a second look, so all of them count.
        known = {name for earlier in manifest.looks[:number] for name in earlier.methods}
        chosen_for = bounds.Epsilon(audited_delta(certificate, look.delta), look.one_sided)
        share = looks.nth_share(number) / len(known)
        return Allowance(look.setting.runs.evaluation, share, chosen_for, "retrain" in known)

    return [allowance(*numbered) for numbered in _looks_at(manifest, method)]


def in_file(manifest: Manifest, method: str) -> list[Allowance]:
    """Returns those of a file, which pays for every size and set of methods that it might have had.

    It may be analysed again without its folder, so its tests do not follow δ either.
    """
    runs, for_size = manifest.runs, 1.0
    # A challenge has a seed. It has only one size, and so has LiRA's matrix.
    if manifest.identity.seed is None and manifest.design != LIRA:
        for_size = (looks.size_share if runs.calibration else looks.uncalibrated_size_share)(
            runs.total
        )
        if (planned := manifest.identity.task.get("planned_runs")) is not None:
            for_size = (for_size + (planned == runs.evaluation)) / 2
    shares = [looks.methods_share(len(manifest.methods), n) for n, _ in _looks_at(manifest, method)]
    return [Allowance(runs.evaluation, share * for_size, bounds.Epsilon()) for share in shares]


def largest(allowed: list[Allowance]) -> Allowance:
    return max(allowed, key=lambda allowance: allowance.share)


def guarantee_of(manifest: Manifest, method: str) -> bounds.Epsilon:
    """What the method's one bound is for. A bound at a larger δ holds at the claim's too."""
    certificate = manifest.methods[method].certificate
    if not manifest.claim:
        return bounds.Epsilon(audited_delta(certificate, manifest.delta))
    claimed = manifest.guarantee
    return replace(claimed, delta=max(claimed.delta, audited_delta(certificate, 0.0)))


def _looks_at(manifest: Manifest, method: str) -> list[tuple[int, Look]]:
    """Those with the present attack and calibration runs, each after its number."""
    return [
        (number, look)
        for number, look in enumerate(manifest.looks, 1)
        if method in look.methods
        and look.setting.attack == manifest.attack
        and look.setting.runs.calibration == manifest.runs.calibration
    ]
