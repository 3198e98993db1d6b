"""Stored scores to a report. Cheap, and needs nothing but the folder."""

import os
from pathlib import Path

import numpy as np

from jaxaudit import bounds
from jaxaudit.attacks import batchwise, count_overlaps
from jaxaudit.errors import InputError
from jaxaudit.report import Report, Result
from jaxaudit.store import Evidence, Folder
from jaxaudit.store.chunks import UTILITY
from jaxaudit.store.manifest import Manifest


def bound_leak(
    scores: np.ndarray, signs: np.ndarray, *, calibration: int, delta: float, confidence: float
) -> tuple[bounds.Choice, bounds.Bounds]:
    """Attacks scores [runs, m · batch size] for signs [runs, m]. The first runs calibrate."""
    runs, m = signs.shape
    rs = np.array(bounds.candidate_rs(m))
    known_scores, new_scores = np.split(scores.reshape(runs, m, -1), [calibration])
    known_signs, secrets = np.split(signs, [calibration])

    def overlaps(weights: object, signs: np.ndarray) -> dict[int, np.ndarray]:
        return dict(zip(rs.tolist(), np.asarray(count_overlaps(weights, signs, rs)), strict=True))

    held_out = overlaps(batchwise.weigh_held_out(known_scores, known_signs), known_signs)
    choice = bounds.choose(held_out, m=m, runs=len(secrets), delta=delta, confidence=confidence)
    weights = batchwise.weigh(batchwise.fit(known_scores, known_signs), new_scores)
    found = bounds.evaluate(
        choice, overlaps(weights, secrets), m=m, delta=delta, confidence=confidence
    )
    return choice, found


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
    ceiling = bounds.ceiling(
        m=manifest.identity.pool.batches,
        runs=manifest.runs.evaluation,
        delta=manifest.delta,
        confidence=manifest.confidence,
    )
    results, unfinished = [], []
    for method in manifest.methods:
        if evidence := folder.read(method, manifest.runs.all()):
            results.append(_result(method, evidence, manifest, ceiling))
        else:
            unfinished.append(method)
    return Report(
        results=tuple(results),
        unfinished=tuple(unfinished),
        seed=manifest.identity.seed,
        batches=manifest.identity.pool.batches,
        batch_size=manifest.identity.pool.batch_size,
        runs=manifest.runs,
        other_looks=tuple(look for look in manifest.looks if look != manifest.runs),
        delta=manifest.delta,
        confidence=manifest.confidence,
    )


def _result(method: str, evidence: Evidence, manifest: Manifest, ceiling: float) -> Result:
    choice, found = bound_leak(
        evidence.scores[:, -1],
        evidence.signs,
        calibration=manifest.runs.calibration,
        delta=manifest.delta,
        confidence=manifest.confidence,
    )
    accuracy = evidence.utility[:, -1].mean(0, dtype=np.float64)
    return Result(
        method=method,
        epsilon=found.direct,
        ceiling=ceiling,
        bounds=found,
        choice=choice,
        accuracy=dict(zip(UTILITY, accuracy.tolist(), strict=True)),
        diverged=int(evidence.diverged.sum()),
        diagnostics={
            name: _finite_mean(evidence.diagnostics[name])
            for name in evidence.diagnostics.dtype.names or ()
        },
    )


def _finite_mean(values: np.ndarray) -> float | None:
    finite = values[np.isfinite(values)]
    return float(finite.mean(dtype=np.float64)) if finite.size else None
