"""One method's evidence after the attack, from which any of its bounds can be read."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any, Protocol

import numpy as np

from jaxaudit import bounds
from jaxaudit.analysis import two_secrets
from jaxaudit.analysis.allowances import Allowance
from jaxaudit.analysis.calibrated import Calibrated, bet_bound, score_ceiling
from jaxaudit.analysis.config import OwnAttack, find_leak_afresh, is_own
from jaxaudit.analysis.few_runs import FewRuns
from jaxaudit.analysis.p_values import Leak
from jaxaudit.analysis.paper import Baselines, bound_as_the_paper
from jaxaudit.analysis.results import Bounds, Choice, PerUnit, StepResult
from jaxaudit.analysis.roc import measure_exposure, measure_sides
from jaxaudit.analysis.two_sample import find_reference_leak, reference_ceiling
from jaxaudit.analysis.uncalibrated import Uncalibrated, few_runs_ceiling
from jaxaudit.analysis.units import measure_units
from jaxaudit.bounds.per_unit import Bets
from jaxaudit.game.claims import Claim
from jaxaudit.game.designs import Secrets
from jaxaudit.game.runs import REFERENCE, Runs
from jaxaudit.store import Evidence, Folder
from jaxaudit.store.chunks import PARTS

_DELTAS = (0.0, 1e-8, 1e-6, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.5)


class Reading(Protocol):
    def bound(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        """Returns the method's lower bound, at its shares of the audit's error rate."""

    def per_unit(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        """Returns the same for one unit."""

    def details(self, guarantee: bounds.Epsilon) -> dict[str, Any]:
        """Returns the fields of the method's `Result` that depend on the kind of evidence."""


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
        self._folder, self._evidence = folder, evidence
        self._steps = folder.manifest.methods[method].steps
        self._has_units = folder.manifest.has_units(method)
        self._secrets = Secrets.of(evidence.signs, folder.manifest.design)
        models = range(len(self._steps) + 1)
        found = [
            _attacked(folder, method, evidence, n, self._secrets, allowed, attack) for n in models
        ]
        *self._unfinished, self._released = found

    def bound(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        return self._released.bound(guarantee, confidence)

    def per_unit(self, guarantee: bounds.Guarantee, confidence: float) -> float:
        return self._released.per_unit(guarantee, confidence)

    def details(self, guarantee: bounds.Epsilon) -> dict[str, Any]:
        confidence, released = self._folder.manifest.confidence, self._released
        utility = [
            finite_means(dict(zip(PARTS, model.T, strict=True)))
            for model in self._evidence.utility.swapaxes(0, 1)
        ]
        each_step = 1 - (1 - confidence) / max(1, len(self._steps))
        steps = zip(self._steps, self._unfinished, utility, strict=False)
        with ThreadPoolExecutor(1) as other:  # Both mostly sort, which XLA does on one core.
            baselines = other.submit(self._baselines, guarantee.delta)
            exposure = measure_exposure(released.weights, released.secrets.signs, self._folder.pool)
        about = self._folder.about_pool
        guessed = released.weights, released.secrets, about["ids"], about.get("labels")
        units = measure_units(*guessed, released.tries)
        return {
            "ceiling": released.ceiling(guarantee, confidence),
            "per_unit": self._per_unit(guarantee, confidence) if self._has_units else None,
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
            "choice": released.choice,
            "exposure": exposure,
            "exposed": int(units.is_exposed.sum()),
            "units": units,
            "log_p": released.log_p,
            "utility": utility[-1],
            "steps": tuple(StepResult(s, t.bound(guarantee, each_step), u) for s, t, u in steps),
        }

    def _per_unit(self, guarantee: bounds.Epsilon, confidence: float) -> PerUnit:
        return PerUnit(
            self.per_unit(guarantee, confidence),
            self.per_unit(bounds.Mu(), confidence),
            self._released.unit_ceiling(guarantee, confidence),
        )

    def _baselines(self, delta: float) -> Baselines:
        manifest = self._folder.manifest
        if not (manifest.runs.calibration and self._secrets.are_balanced):
            return Baselines()  # That is not the paper's game.
        if len(self._released.log_p) != manifest.runs.evaluation:
            return Baselines()  # They hold only at a size that was fixed beforehand.
        return bound_as_the_paper(
            self._evidence.scores[:, -1],
            self._evidence.signs,
            calibration=manifest.runs.calibration,
            delta=delta,
            confidence=manifest.confidence,
            attack="joint" if self._released.choice.attack == "joint" else "batchwise",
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


def new_ceiling(m: int, runs: Runs, claim: Claim, confidence: float) -> float:
    """Returns what a perfect attack would show for such a claim, at a method's `confidence`."""
    guarantee = claim.guarantee
    if not runs.calibration:
        return few_runs_ceiling(m, runs.evaluation, guarantee, confidence, claim.per_unit)
    if claim.per_unit:
        return bet_bound(Bets.perfect(m, runs.evaluation), guarantee, confidence)
    return score_ceiling(m, runs.evaluation, guarantee, confidence)


def draw_ceiling(m: int, runs: Runs, claim: Claim, confidence: float) -> float:
    """Returns the same for draws, half of which are the reference's."""
    return reference_ceiling(
        (runs.evaluation // 2, runs.evaluation // 2), claim.guarantee, confidence
    )


def finite_means(columns: dict[str, np.ndarray]) -> dict[str, float]:
    """Returns each column's mean over its finite values, where it has any."""
    finite = {name: values[np.isfinite(values)] for name, values in columns.items()}
    return {name: float(v.mean(dtype=np.float64)) for name, v in finite.items() if v.size}


def has_reference_run(folder: Folder, allowed: list[Allowance]) -> bool:
    """Returns whether the run that these looks compare with is stored, or they need none."""
    is_needed = folder.manifest.makes_reference and any(a.has_control for a in allowed)
    return not is_needed or REFERENCE in folder.stored_runs("retrain")


def _attacked(
    folder: Folder,
    method: str,
    evidence: Evidence,
    model: int,
    secrets: Secrets,
    allowed: list[Allowance],
    attack: OwnAttack | None,
) -> Calibrated | Uncalibrated:
    """Attacks the scores of one of each run's models: those of the named steps, then the last."""
    manifest, shape = folder.manifest, (secrets.signs.shape[1], -1)
    scores, calibration = evidence.scores[:, model], manifest.runs.calibration
    if not calibration:
        given, control = folder.about_pool.get("reference"), None
        if any(a.has_control for a in allowed) and (run := folder.read("retrain", [REFERENCE])):
            control = run.scores[0, -1].reshape(shape)
        reference = None if given is None else given.reshape(shape)
        runs = FewRuns(scores.reshape(len(scores), *shape), secrets, reference)
        return Uncalibrated(runs, control, allowed)

    def attacked() -> Leak:
        own = attack or manifest.attack
        return find_leak_afresh(scores, secrets.signs, calibration, own, secrets.log_odds)

    if is_own(manifest.attack):
        # The folder keeps what a user's attack found, so that a report needs none of their code.
        name = method, model, manifest.attack, calibration, len(evidence.runs)
        kept = folder.guesses(name, attack and (lambda: vars(attacked())))
        leak = Leak(str(kept.pop("attack")), str(kept.pop("scale")), **kept)
    else:
        leak = attacked()
    if two_secrets.applies(manifest) and secrets.are_balanced:
        return two_secrets.TwoSecrets(leak, scores, secrets, allowed, manifest.runs.evaluation)
    evaluated = secrets.part(slice(calibration, None))
    return Calibrated(leak, evaluated, allowed, manifest.runs.evaluation)
