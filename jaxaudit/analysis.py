"""Stored scores to a report. Cheap, and needs nothing but the folder."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxaudit import bounds
from jaxaudit.certificate import audited_delta
from jaxaudit.errors import InputError
from jaxaudit.leaks import bound_against_reference, bound_leak
from jaxaudit.report import Report, Result, StepResult
from jaxaudit.store import Evidence, Folder
from jaxaudit.store.chunks import UTILITY
from jaxaudit.store.manifest import Manifest


def load_report(folder: str | os.PathLike[str]) -> Report:
    """Works out the report of a stored audit again, without its data or its code."""
    report = analyse(Folder.open(Path(folder)))
    if not report.results:
        raise InputError(
            f"the audit in {folder} is unfinished, and a bound needs every run; "
            "run the command that started it again"
        )
    return report


def analyse(folder: Folder) -> Report:
    """The results of every method that has all its runs."""
    manifest = folder.manifest
    runs, results, unfinished = manifest.runs.all(), [], []
    for method in manifest.methods:
        if evidence := folder.read(method, runs):
            results.append(_result(method, evidence, manifest))
        else:
            unfinished.append(method)
    return Report(
        results=tuple(results),
        unfinished=tuple(unfinished),
        protocol=manifest.protocol,
        seed=manifest.identity.seed,
        batches=manifest.identity.pool.batches,
        batch_size=manifest.identity.pool.batch_size,
        runs=manifest.runs,
        other_looks=tuple(look for look in manifest.looks if look != manifest.runs),
        other_predictors=tuple(name for name in manifest.predictors if name != manifest.predictor),
        delta=manifest.delta,
        confidence=manifest.confidence,
    )


def _result(method: str, evidence: Evidence, manifest: Manifest) -> Result:
    entry = manifest.methods[method]
    delta = audited_delta(entry.certificate, manifest.delta)
    attack = _attack_parameters if manifest.protocol == "convex" else _attack_scores
    *earlier, (choice, found, ceiling) = (
        attack(scores, evidence.signs, manifest, delta) for scores in evidence.scores.swapaxes(0, 1)
    )
    accuracy = [
        dict(zip(UTILITY, means, strict=False))  # A convex audit has none.
        for means in evidence.utility.mean(0, dtype=np.float64).tolist()
    ]
    names = evidence.diagnostics.dtype.names or ()
    return Result(
        method=method,
        epsilon=found.direct,
        delta=delta,
        ceiling=ceiling,
        certificate=entry.certificate,
        caveat=entry.caveat,
        bounds=found,
        choice=choice,
        accuracy=accuracy[-1],
        diverged=int(evidence.diverged.sum()),
        diagnostics=entry.diagnostics | {n: _finite_mean(evidence.diagnostics[n]) for n in names},
        steps=tuple(
            StepResult(step, then.direct, then, chosen, accuracy_then)
            for step, (chosen, then, _), accuracy_then in zip(
                entry.steps, earlier, accuracy[:-1], strict=True
            )
        ),
    )


def _attack_scores(
    scores: np.ndarray, signs: np.ndarray, manifest: Manifest, delta: float
) -> tuple[Any, bounds.Bounds, float]:
    runs, confidence = manifest.runs, manifest.confidence
    choice, found = bound_leak(
        scores,
        signs,
        calibration=runs.calibration,
        delta=delta,
        confidence=confidence,
        predictor=manifest.predictor,
    )
    m = signs.shape[1]
    return (
        choice,
        found,
        bounds.ceiling(m=m, runs=runs.evaluation, delta=delta, confidence=confidence),
    )


def _attack_parameters(
    draws: np.ndarray, signs: np.ndarray, manifest: Manifest, delta: float
) -> tuple[Any, bounds.Bounds, float]:
    threshold, epsilon, ceiling = bound_against_reference(
        draws,
        signs[:, 0] > 0,
        calibration=manifest.runs.calibration,
        delta=delta,
        confidence=manifest.confidence,
    )
    return threshold, bounds.Bounds(epsilon, None, None, epsilon), ceiling


def _finite_mean(values: np.ndarray) -> float | None:
    finite = values[np.isfinite(values)]
    return float(finite.mean(dtype=np.float64)) if finite.size else None
