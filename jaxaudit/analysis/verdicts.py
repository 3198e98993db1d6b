"""Tests a claim on a stored audit, at one error rate for all its methods and all its readings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jaxaudit import bounds
from jaxaudit.bounds import candidates
from jaxaudit.bounds.chance import log_secret_count
from jaxaudit.certificate import audited_delta
from jaxaudit.claims import Claim, Finding, Verdict, decide, on_trial
from jaxaudit.errors import InputError
from jaxaudit.leaks.references import ReferenceLeak, reference_ceiling
from jaxaudit.leaks.scores import ANYTIME_SHARE, Reading, find_leak, fixed_confidence
from jaxaudit.runs import Run, Runs
from jaxaudit.store import Evidence, Folder
from jaxaudit.store.manifest import Manifest

# The claim is tested again when the evaluation runs have grown by this factor.
_GROWTH = 1.25
_CHOICE_CONFIDENCE = 0.95


@dataclass
class EarlyStop:
    """Says when the anytime test has refuted the claim for every one of `methods`.

    It never does in an audit that is not to stop early.
    """

    folder: Folder
    methods: Sequence[str]
    made: int | None = None  # The evaluation runs that it took.
    _due: int = 1
    _refuted: set[str] = field(default_factory=set)

    def is_reached_already(self) -> bool:
        if not self.folder.manifest.stops_early:
            return False
        stored = set.intersection(*map(self.folder.stored_runs, self.methods))
        runs = self.folder.manifest.runs.all()
        first_gap = next((place for place, run in enumerate(runs) if run not in stored), 0)
        return first_gap > 0 and self.is_reached(runs[first_gap - 1])

    def is_due(self, last: Run) -> bool:
        manifest = self.folder.manifest
        is_within = last.phase == 1 and self._due <= last.number + 1 < manifest.runs.evaluation
        return manifest.stops_early and is_within

    def is_reached(self, last: Run) -> bool:
        """Call it when `last` has been stored."""
        if not self.is_due(last):
            return False
        count = last.number + 1
        self._due = math.ceil(count * _GROWTH)
        folder = self.folder
        stored = set.intersection(*map(folder.stored_runs, self.methods))
        if not stored >= set(replace(folder.manifest.runs, evaluation=count).all()):
            return False
        claim, confidence = _terms(folder.manifest)
        for method in on_trial(self.methods):
            if method not in self._refuted:
                if (
                    _first_reading(folder, method, count).anytime(claim.guarantee, confidence)
                    <= claim.epsilon
                ):
                    return False
                self._refuted.add(method)
        self.made = count
        return True


def shares_trainings(manifest: Manifest, method: str) -> bool:
    """Whether its certificate let all runs with one secret start from one trained model."""
    entry = manifest.methods[method]
    is_few = manifest.protocol == "replicas" and (
        manifest.identity.pool.batches <= candidates.MAX_LISTED
    )
    return bool(is_few and entry.certificate and entry.certificate.any_start and not entry.steps)


def check_testable(manifest: Manifest) -> None:
    """Refuses a claim that may rest on training's randomness, where runs do not draw it afresh."""
    claim = manifest.claim
    for method, entry in manifest.methods.items():
        own = entry.certificate
        if not (claim and own and shares_trainings(manifest, method)):
            continue
        if claim.epsilon < own.epsilon or claim.guarantee.delta < own.delta:
            raise InputError(
                f"runs of {method!r} with one secret share a trained model, which could refute a "
                f"true claim that goes beyond its certificate; claim at least ε = {own.epsilon:g} "
                f"and δ = {own.delta:g}, or set pool.batches above {candidates.MAX_LISTED}"
            )


def judge_method(folder: Folder, method: str, current: Reading | ReferenceLeak) -> Finding:
    """`current` is the report's own, which saves attacking again where it is the first reading."""
    manifest = folder.manifest
    claim, confidence = _terms(manifest)
    if isinstance(current, ReferenceLeak):
        return _judge_draws(manifest, method, current)
    first = manifest.settings_of(method)[0]
    if (first.runs.calibration, first.attack) == (manifest.runs.calibration, manifest.attack):
        reading = Reading(current.leak, first.runs.evaluation, manifest.may_grow)
    else:
        reading = _first_reading(folder, method, len(current.leak.log_p))
    least, leak = -log_secret_count(manifest.identity.pool.batches), reading.leak
    perfect = replace(leak, held_out=np.full(1, least), log_p=np.full(len(leak.log_p), least))

    def bound(of: Reading) -> float:
        # A later reading may have another δ or more methods. Were the test to follow those, trying
        # several would be a multiple test.
        lasting = bounds.Epsilon(audited_delta(manifest.methods[method].certificate, 0.0))
        test = of.choose(lasting, _CHOICE_CONFIDENCE) if manifest.may_grow else None
        return of.bound(claim.guarantee, confidence, test)

    return Finding.of(method, claim, bound(reading), bound(replace(reading, leak=perfect)))


def judge(manifest: Manifest, findings: Sequence[Finding]) -> Verdict:
    claim, confidence = _terms(manifest)
    fixed = fixed_confidence(confidence, manifest.may_grow)

    def ceiling(m: int, runs: int) -> float:
        if manifest.protocol == "convex":
            return reference_ceiling((runs // 2, runs // 2), claim.guarantee, fixed)
        return bounds.ceiling(m=m, runs=runs, confidence=fixed, **vars(claim.guarantee))

    return decide(
        claim, findings, ceiling, (manifest.identity.pool.batches, manifest.runs.evaluation)
    )


def _terms(manifest: Manifest) -> tuple[Claim, float]:
    """The claim, and the confidence at which each method is tried."""
    assert manifest.claim is not None
    return manifest.claim, manifest.shared_confidence


def _first_reading(folder: Folder, method: str, runs: int) -> Reading:
    """With the first report's calibration runs and attack. Any later choice has seen a result."""
    first = folder.manifest.settings_of(method)[0]
    evidence = _evidence(folder, method, replace(first.runs, evaluation=runs))
    leak = find_leak(evidence.scores[:, -1], evidence.signs, first.runs.calibration, first.attack)
    return Reading(leak, first.runs.evaluation, folder.manifest.may_grow)


def _judge_draws(manifest: Manifest, method: str, leak: ReferenceLeak) -> Finding:
    """Its draws have no p-value of their own, so the error rate is spent over the readings."""
    claim, confidence = _terms(manifest)
    earlier = manifest.settings_of(method).index(manifest.setting)
    share = ANYTIME_SHARE / (earlier * (earlier + 1)) if earlier else 1 - ANYTIME_SHARE
    terms = claim.guarantee, 1 - share * (1 - confidence)
    return Finding.of(method, claim, leak.bound(*terms), leak.ceiling(*terms))


def _evidence(folder: Folder, method: str, runs: Runs) -> Evidence:
    if evidence := folder.read(method, runs.all()):
        return evidence
    raise InputError(
        f"a verdict on {method!r} needs the {runs.calibration:,} calibration runs of its first "
        "report, and some are gone; run the audit with that many again"
    )
