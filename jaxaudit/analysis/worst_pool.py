"""Audits of the same methods on several pools, read as one: the worst pool counts."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from jaxaudit.analysis.results import Result, Results
from jaxaudit.game.claims import NOT_REFUTED, POWERLESS, REFUTED, Verdict, voided
from jaxaudit.store.manifest import PoolsManifest


def combine(manifest: PoolsManifest, reports: Sequence[Results]) -> Results:
    """Returns each method's worst result among the `reports` on the manifest's pools."""
    first = min(reports, key=lambda report: report.runs.evaluation)
    methods = [r.method for r in first.results if all(r.method in report for report in reports)]
    named = [n for r in reports for n in (*r.unfinished, *(row.method for row in r.results))]
    return replace(
        first,
        results=tuple(
            _worst(manifest.pools, [report[method] for report in reports]) for method in methods
        ),
        verdict=_worst_verdict([r.verdict for r in reports if r.verdict], methods),
        unfinished=tuple(name for name in dict.fromkeys(named) if name not in methods),
        comparisons=(),  # Different pools have different secrets. Each pool's report has its own.
        broken=any(report.broken for report in reports),
        pool="worst",
        confidence=manifest.confidence,
    )


def _worst(pools: Sequence[str], results: Sequence[Result]) -> Result:
    units = [result.per_unit for result in results if result.per_unit]
    worst_unit = max(units, key=lambda unit: unit.epsilon, default=None)
    return replace(
        max(results, key=lambda result: result.epsilon),
        per_unit=worst_unit and replace(worst_unit, mu=max(unit.mu for unit in units)),
        above_curve=any(result.above_curve for result in results),
        above_certificate=any(result.above_certificate for result in results),
        degraded=any(result.degraded for result in results),
        collapsed=any(result.collapsed for result in results),
        by_pool={pool: result.epsilon for pool, result in zip(pools, results, strict=True)},
        seconds=sum(result.seconds for result in results),
    )


def _worst_verdict(verdicts: Sequence[Verdict], methods: Collection[str]) -> Verdict | None:
    """On those `methods` that every pool has finished."""
    found = [f for verdict in verdicts for f in verdict.findings if f.method in methods]
    if not found:
        return None
    findings = tuple(
        max((f for f in found if f.method == method), key=lambda f: f.epsilon)
        for method in dict.fromkeys(f.method for f in found)
    )
    if any(verdict.void for verdict in verdicts):
        return voided(verdicts[0].claim, findings)
    outcome = min((f.outcome for f in findings), key=(REFUTED, NOT_REFUTED, POWERLESS).index)
    return replace(verdicts[0], outcome=outcome, findings=findings)
