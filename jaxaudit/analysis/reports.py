"""Stored scores to a report. Cheap, and needs nothing but the folder."""

import functools
import os
from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxaudit import bounds
from jaxaudit.analysis.several import Several
from jaxaudit.analysis.verdicts import check_testable, judge, judge_method, shares_trainings
from jaxaudit.bounds.checks import check_levels
from jaxaudit.certificate import audited_delta
from jaxaudit.claims import Claim, as_claim, on_trial
from jaxaudit.errors import InputError
from jaxaudit.leaks.baselines import Baselines, bound_as_the_paper
from jaxaudit.leaks.exposure import measure_exposure, measure_sides
from jaxaudit.leaks.references import ReferenceLeak, find_reference_leak
from jaxaudit.leaks.scores import Reading, find_leak
from jaxaudit.names import CONTROL_NAMES
from jaxaudit.report import Bounds, Choice, Report, Result, StepResult
from jaxaudit.store import Evidence, Folder
from jaxaudit.store.chunks import PARTS
from jaxaudit.store.manifest import Entry, Manifest, protocol_of, read
from jaxaudit.utility import Utility

_DELTAS = (0.0, 1e-8, 1e-6, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.5)

# Attacks one method's evidence. It gives the fields of the result that depend on the protocol, and
# what a verdict reads again.
_Examiner = Callable[
    [Evidence, Entry, bounds.Epsilon], tuple[dict[str, Any], Reading | ReferenceLeak]
]


def load_report(
    folder: str | os.PathLike[str],
    *,
    claim: Claim | float | None = None,
    delta: float | None = None,
) -> Report:
    """Works out the report of a stored audit again, without its data or its code.

    `claim` and `delta` stand in for the stored ones. Nothing is written.
    """

    def of(path: Path, **changes: Any) -> Report:
        stored = Folder.open(path).changed(**changes)
        own = stored.manifest.delta if delta is None else delta
        check_levels(own, stored.manifest.confidence)
        return analyse(
            stored.changed(delta=own, claim=as_claim(claim, own) or stored.manifest.claim)
        )

    if protocol_of(Path(folder)) == "pools":
        several = read(Path(folder), Several)
        report = several.combine(
            [of(Path(folder) / pool, confidence=several.each) for pool in several.pools]
        )
    else:
        report = of(Path(folder))
    # Runs that are missing, or that another claim did not need, might have refuted this one.
    is_open = claim is not None and not (report.verdict and report.verdict.refuted)
    if not report.results or (is_open and (report.runs_saved or report.unfinished)):
        raise InputError(
            f"the audit in {folder} is unfinished, and a bound needs every run; "
            "run the command that started it again" + " with this claim" * is_open
        )
    return report


def conclude(folder: Folder, requested: Collection[str]) -> Report:
    """The report, which is saved in the folder once all `requested` methods are in it."""
    report = analyse(folder)
    if report.results:  # They are shown even while another method is unfinished.
        folder.record_look([result.method for result in report.results])
    if all(method in report for method in requested):
        folder.write_report(report.files())
    return report


def analyse(folder: Folder) -> Report:
    """The results of every method that has all its runs."""
    manifest = folder.manifest
    check_testable(manifest)
    examine = _examiner(folder)
    tried = on_trial([*manifest.methods]) if manifest.claim else []
    results, findings, unfinished = [], [], []
    for method in manifest.methods:
        if not (evidence := folder.read_made(method)):
            unfinished.append(method)
            continue
        result, reading = _result(method, evidence, manifest, examine)
        results.append(result)
        if method in tried:
            findings.append(judge_method(folder, method, reading))
    sizes, utility = manifest.identity.pool, manifest.utility
    if manifest.protocol == "program" and not any(result.utility for result in results):
        utility = None  # A user's program need not measure it.
    return Report(
        results=tuple(_flag_collapse(result, results, utility) for result in results),
        verdict=judge(manifest, findings) if findings else None,
        unfinished=tuple(unfinished),
        protocol=manifest.protocol,
        seed=manifest.identity.seed,
        fixed_start=manifest.identity.task.get("init_seed") is not None,
        pool=manifest.pool,
        batches=sizes.batches,
        batch_size=sizes.batch_size,
        runs=manifest.made,
        runs_saved=manifest.runs.evaluation - manifest.made.evaluation,
        other_looks=tuple(
            dict.fromkeys(
                look.setting for look in manifest.looks if look.setting != manifest.setting
            )
        ),
        delta=manifest.delta,
        confidence=manifest.confidence,
        utility=utility,
        provenance=manifest.provenance(),
    )


def _examiner(folder: Folder) -> _Examiner:
    if folder.manifest.protocol == "convex":
        return functools.partial(_of_parameters, folder.manifest)
    return functools.partial(_of_scores, folder.manifest, functools.cache(folder.pool))


def _result(
    method: str, evidence: Evidence, manifest: Manifest, examine: _Examiner
) -> tuple[Result, Reading | ReferenceLeak]:
    entry = manifest.methods[method]
    guarantee = bounds.Epsilon(audited_delta(entry.certificate, manifest.delta))
    found, reading = examine(evidence, entry, guarantee)
    named = {name: evidence.diagnostics[name] for name in evidence.diagnostics.dtype.names or ()}
    result = Result(
        method=method,
        delta=guarantee.delta,
        certificate=entry.certificate,
        caveat=entry.caveat,
        shared_training=shares_trainings(manifest, method),
        collapsed=False,
        diverged=int(evidence.diverged.sum()),
        diagnostics={**entry.diagnostics, **dict.fromkeys(named), **_means(named)},
        seconds=float(evidence.seconds.sum()),
        **found,
    )
    return result, reading


def _read(evidence: Evidence, view: int, manifest: Manifest) -> Reading:
    runs = manifest.runs
    leak = find_leak(evidence.scores[:, view], evidence.signs, runs.calibration, manifest.attack)
    return Reading(leak, runs.evaluation, may_stop=manifest.stops_early)


def _of_scores(
    manifest: Manifest,
    pool: Callable[[], np.ndarray],
    evidence: Evidence,
    entry: Entry,
    guarantee: bounds.Epsilon,
) -> tuple[dict[str, Any], Reading]:
    reading = _read(evidence, -1, manifest)
    leak = reading.leak
    runs, confidence, delta = manifest.runs, manifest.confidence, guarantee.delta
    test = reading.choose(guarantee, confidence)
    baselines = Baselines()
    if len(leak.log_p) == runs.evaluation:  # They hold only at a size that was fixed beforehand.
        baselines = bound_as_the_paper(
            evidence.scores[:, -1],
            evidence.signs,
            calibration=runs.calibration,
            delta=delta,
            confidence=confidence,
            attack="joint" if leak.attack == "joint" else "batchwise",
        )
    m = evidence.signs.shape[1]
    utility = [
        _means(dict(zip(PARTS, view.T, strict=True))) for view in evidence.utility.swapaxes(0, 1)
    ]
    steps = [
        StepResult(
            step, _read(evidence, view, manifest).bound(guarantee, confidence), utility[view]
        )
        for view, step in enumerate(entry.steps)
    ]
    return {
        "epsilon": reading.bound(guarantee, confidence, test),
        "together": reading.bound(guarantee, manifest.shared_confidence),
        "ceiling": bounds.ceiling(m=m, runs=runs.evaluation, delta=delta, confidence=confidence),
        "bounds": Bounds(
            **asdict(baselines),
            one_sided=reading.bound(replace(guarantee, one_sided=True), confidence),
            mu=reading.bound(bounds.Mu(), confidence),
            rho=reading.bound(bounds.Rho(), confidence),
        ),
        "curve": tuple((d, reading.bound(bounds.Epsilon(d), confidence, test)) for d in _DELTAS),
        "choice": Choice(leak.attack, leak.scale, test.name),
        "exposure": measure_exposure(leak.weights, evidence.signs[runs.calibration :], pool()),
        "utility": utility[-1],
        "steps": tuple(steps),
    }, reading


def _of_parameters(
    manifest: Manifest, evidence: Evidence, entry: Entry, guarantee: bounds.Epsilon
) -> tuple[dict[str, Any], ReferenceLeak]:
    is_unlearned, confidence = evidence.signs[:, 0] > 0, manifest.confidence
    leak = find_reference_leak(evidence.scores[:, -1], is_unlearned, manifest.runs.calibration)
    return {
        "epsilon": leak.bound(guarantee, confidence),
        "together": leak.bound(guarantee, manifest.shared_confidence),
        "ceiling": leak.ceiling(guarantee, confidence),
        "bounds": Bounds(),
        "curve": (),
        "choice": Choice("two_gaussians", "raw", "two samples"),
        "exposure": measure_sides(*leak.new),
        "utility": {part: entry.diagnostics[f"{part}_loss"] for part in ("retain", "forget")},
        "steps": (),
    }, leak


def _flag_collapse(result: Result, results: list[Result], utility: Utility | None) -> Result:
    if utility is None:
        return result
    # Retraining is the fair target. A control is held to a constant guess alone.
    controls = {r.method: r.utility.get(utility.part) for r in results if r.method in CONTROL_NAMES}
    target = None if result.method in controls else controls.get("retrain", controls.get("none"))
    value = result.utility.get(utility.part)
    is_ruined = result.diverged > 0 if value is None else utility.has_collapsed(value, target)
    return replace(result, collapsed=is_ruined)


def _means(columns: dict[str, np.ndarray]) -> dict[str, float]:
    """Each one's mean over its finite values, where it has any."""
    finite = {name: values[np.isfinite(values)] for name, values in columns.items()}
    return {name: float(v.mean(dtype=np.float64)) for name, v in finite.items() if v.size}
