"""One method's evidence after the attack, from which any of its bounds can be read."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any, Protocol

import numpy as np

from jaxaudit import bounds
from jaxaudit.analysis import p_values
from jaxaudit.analysis.allowances import Allowance, largest
from jaxaudit.analysis.config import OwnAttack, find_leak_afresh, is_own
from jaxaudit.analysis.p_values import ANYTIME_SHARE, LEAST_ERROR, Leak, fixed_confidence
from jaxaudit.analysis.paper import Baselines, bound_as_the_paper
from jaxaudit.analysis.results import Bounds, Choice, PerUnit, StepResult
from jaxaudit.analysis.roc import measure_exposure, measure_sides
from jaxaudit.analysis.two_sample import find_reference_leak, reference_ceiling
from jaxaudit.bounds.per_unit import Bets
from jaxaudit.store import Evidence, Folder
from jaxaudit.store.chunks import PARTS

_DELTAS = (0.0, 1e-8, 1e-6, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.5)
# Tests are chosen as if for this confidence. Were they to follow the user's, or the number of
# methods in a file, then changing either would be another try.
_CHOICE_CONFIDENCE = 0.99


class Reading(Protocol):
    def bound(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        """Returns the method's lower bound, at its shares of the audit's error rate."""

    def per_unit(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        """Returns the same for one unit."""

    def details(self, guarantee: bounds.Epsilon) -> dict[str, Any]:
        """Returns the fields of the method's `Result` that depend on the kind of evidence."""


class Trial:
    """Bounds from one p-value for each run. More runs never lower them."""

    def __init__(self, leak: Leak, allowed: list[Allowance]):
        self._looks = [(a, p_values.Reading(leak, a.runs, may_stop=True)) for a in allowed]
        self.tests = [look.choose(a.chosen_for, _CHOICE_CONFIDENCE) for a, look in self._looks]

    def bound(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        """One test serves every δ and both kinds of claim, so that all their bounds hold together.

        Another family of guarantees has a test of its own.
        """
        tests = self.tests
        if not isinstance(guarantee, bounds.Epsilon):
            tests = [look.choose(guarantee, _CHOICE_CONFIDENCE) for _, look in self._looks]
        return max(
            look.bound(guarantee, allowance.confidence(confidence), test)
            for (allowance, look), test in zip(self._looks, tests, strict=True)
        )


class ScoreReading:
    """The reading of runs in which each example has scores, and each run a secret."""

    def __init__(
        self,
        folder: Folder,
        method: str,
        evidence: Evidence,
        allowed: list[Allowance],
        attack: OwnAttack | None,
    ):
        self._folder, self._evidence, self._allowed = folder, evidence, allowed
        self._steps = folder.manifest.methods[method].steps
        leaks = [_leak(folder, method, evidence, s, attack) for s in range(len(self._steps) + 1)]
        self._leak = leaks[-1]
        *self._unfinished, self._released = (Trial(leak, allowed) for leak in leaks)
        self._has_units = folder.manifest.has_units(method)
        self._bets = Bets.on(self._leak.weights, evidence.signs[-len(self._leak.weights) :])

    def bound(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        return self._released.bound(guarantee, confidence)

    def per_unit(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        return unit_bound(self._bets, self._allowed, guarantee, confidence)

    def details(self, guarantee: bounds.Epsilon) -> dict[str, Any]:
        manifest, evidence, leak = self._folder.manifest, self._evidence, self._leak
        runs, confidence = manifest.runs, manifest.confidence
        utility = [
            finite_means(dict(zip(PARTS, model.T, strict=True)))
            for model in evidence.utility.swapaxes(0, 1)
        ]
        each_step = 1 - (1 - confidence) / max(1, len(self._steps))
        steps = zip(self._steps, self._unfinished, utility, strict=False)
        present = [allowance.runs for allowance in self._allowed].index(runs.evaluation)
        secrets = evidence.signs[runs.calibration :]
        with ThreadPoolExecutor(1) as other:  # Both mostly sort, which XLA does on one core.
            baselines = other.submit(self._baselines, guarantee.delta)
            exposure = measure_exposure(leak.weights, secrets, self._folder.pool)
        return {
            "ceiling": self._ceiling(guarantee),
            "per_unit": self._per_unit(guarantee) if self._has_units else None,
            "bounds": Bounds(
                **asdict(baselines.result()),
                one_sided=self.bound(replace(guarantee, one_sided=True), confidence),
                mu=self.bound(bounds.Mu(), confidence),
                rho=self.bound(bounds.Rho(), confidence),
            ),
            "curve": tuple(
                (delta, self.bound(replace(guarantee, delta=delta), confidence))
                for delta in _DELTAS
            ),
            "choice": Choice(leak.attack, leak.scale, self._released.tests[present].name),
            "exposure": exposure,
            "utility": utility[-1],
            "steps": tuple(StepResult(s, t.bound(guarantee, each_step), u) for s, t, u in steps),
        }

    def _per_unit(self, guarantee: bounds.Epsilon) -> PerUnit:
        manifest = self._folder.manifest
        perfect = Bets.perfect(manifest.identity.pool.batches, manifest.runs.evaluation)
        return PerUnit(
            self.per_unit(guarantee, manifest.confidence),
            self.per_unit(bounds.Mu(), manifest.confidence),
            unit_bound(perfect, self._allowed, guarantee, manifest.confidence),
        )

    def _ceiling(self, guarantee: bounds.Epsilon) -> float:
        """What a perfect attack would show by any of the tests."""
        manifest = self._folder.manifest
        m, runs = manifest.identity.pool.batches, manifest.runs.evaluation
        anytime = largest(self._allowed).share * ANYTIME_SHARE / (1 - ANYTIME_SHARE)
        return max(
            score_ceiling(m, min(runs, test.runs), guarantee, test.confidence(manifest.confidence))
            for test in [*self._allowed, Allowance(runs, anytime, guarantee)]
        )

    def _baselines(self, delta: float) -> Baselines:
        manifest = self._folder.manifest
        if len(self._leak.log_p) != manifest.runs.evaluation:
            return Baselines()  # They hold only at a size that was fixed beforehand.
        return bound_as_the_paper(
            self._evidence.scores[:, -1],
            self._evidence.signs,
            calibration=manifest.runs.calibration,
            delta=delta,
            confidence=manifest.confidence,
            attack="joint" if self._leak.attack == "joint" else "batchwise",
        )


class DrawReading:
    """The reading of draws from a method and from its reference, at exactly one look's size."""

    def __init__(
        self, folder: Folder, method: str, evidence: Evidence, allowed: list[Allowance], _: object
    ):
        self._manifest, runs = folder.manifest, folder.manifest.runs
        self._losses = folder.manifest.methods[method].diagnostics
        certificate = folder.manifest.methods[method].certificate
        self._has_mu = bool(certificate and certificate.mu is not None)
        is_unlearned = evidence.signs[:, 0] > 0
        self._leak = find_reference_leak(evidence.scores[:, -1], is_unlearned, runs.calibration)
        (self._allowance,) = (a for a in allowed if a.runs == runs.evaluation)

    def bound(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        own = self._allowance.confidence(confidence)
        is_epsilon = isinstance(guarantee, bounds.Epsilon)
        return self._leak.bound(guarantee, own, self._allowance.chosen_for if is_epsilon else None)

    def per_unit(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        return 0.0  # Draws forget one fixed set, so they say nothing of a unit.

    def details(self, guarantee: bounds.Epsilon) -> dict[str, Any]:
        confidence = self._allowance.confidence(self._manifest.confidence)
        return {
            "ceiling": self._leak.ceiling(guarantee, confidence),
            "per_unit": None,
            "bounds": Bounds(
                mu=self.bound(bounds.Mu(), self._manifest.confidence) if self._has_mu else None
            ),
            "curve": (),
            "choice": Choice("two_gaussians", "raw", "two samples"),
            "exposure": measure_sides(*self._leak.new),
            "utility": {part: self._losses[f"{part}_loss"] for part in ("retain", "forget")},
            "steps": (),
        }


def unit_bound(
    bets: Bets, allowed: list[Allowance], guarantee: bounds.Guarantee, confidence: float
) -> float:
    """Returns the bound for one unit. Its test is the same at every size, so one share serves."""
    own = largest(allowed).confidence(confidence)
    return bets.bound(guarantee, own) if 1 - own >= LEAST_ERROR else 0.0


def unit_ceiling(m: int, runs: int, guarantee: bounds.Epsilon, confidence: float) -> float:
    """Returns what a perfect attack would show for one unit, at a method's own `confidence`."""
    return Bets.perfect(m, runs).bound(guarantee, min(confidence, 1 - LEAST_ERROR))


def score_ceiling(m: int, runs: int, guarantee: bounds.Epsilon, confidence: float) -> float:
    """Returns what a perfect attack would show in `runs` runs, at a method's own `confidence`."""
    fixed = min(fixed_confidence(confidence, may_stop=True), 1 - LEAST_ERROR)
    return bounds.ceiling(m=m, runs=runs, confidence=fixed, **vars(guarantee))


def draw_ceiling(m: int, runs: int, guarantee: bounds.Epsilon, confidence: float) -> float:
    """Returns the same for `runs` draws, half of them the reference's."""
    return reference_ceiling((runs // 2, runs // 2), guarantee, confidence)


def finite_means(columns: dict[str, np.ndarray]) -> dict[str, float]:
    """Returns each column's mean over its finite values, where it has any."""
    finite = {name: values[np.isfinite(values)] for name, values in columns.items()}
    return {name: float(v.mean(dtype=np.float64)) for name, v in finite.items() if v.size}


def _leak(
    folder: Folder, method: str, evidence: Evidence, model: int, attack: OwnAttack | None
) -> Leak:
    """Attacks the scores of one of each run's models: those of the named steps, then the last."""
    manifest = folder.manifest

    def attacked() -> Leak:
        scores, calibration = evidence.scores[:, model], manifest.runs.calibration
        return find_leak_afresh(scores, evidence.signs, calibration, attack or manifest.attack)

    if not is_own(manifest.attack):
        return attacked()
    # The folder keeps what a user's attack found, so that a report needs none of the user's code.
    name = method, model, manifest.attack, manifest.runs.calibration, len(evidence.runs)
    kept = folder.guesses(name, attack and (lambda: vars(attacked())))
    return Leak(str(kept.pop("attack")), str(kept.pop("scale")), **kept)
