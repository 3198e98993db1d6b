"""The sentences and figures of a report, which the terminal and the page share."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence

from jaxaudit.certificate import Certificate
from jaxaudit.claims import NOT_REFUTED, REFUTED, Verdict
from jaxaudit.names import CONTROL_NAMES
from jaxaudit.report.results import Report
from jaxaudit.utility import Utility

_MOST_NAMES = 12
_POOLS = {
    "uniform": "drawn at random",
    "adversarial": "from whole classes",
    "roles": "from whole roles",
    "mislabelled": "of mislabelled canaries",
    "vulnerable": "of the most vulnerable examples",
    "own": "of chosen examples",
    "worst": "in each pool",
}


def rounded_down(bound: float | None) -> str:
    return "n/a" if bound is None else f"{math.floor(bound * 100) / 100:.2f}"


def percent(share: float) -> str:
    return f"{share * 100:.7g}%"


def describe(certificate: Certificate | None) -> str:
    if certificate is None:
        return ""
    return f"{'nominal ' * certificate.nominal}{certificate.epsilon:g}, {certificate.delta:g}"


def amount(utility: Utility, value: float) -> str:
    return f"{value:.1%}" if utility.name == "accuracy" else f"{value:.3g}"


def names(methods: Iterable[str]) -> str:
    listed = list(methods)
    more = len(listed) - _MOST_NAMES
    return ", ".join(listed[:_MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def heading(report: Report) -> str:
    sizes = f"{report.batches:,} forget batches of {report.batch_size:,}"
    if report.pool:
        sizes += f" {_POOLS.get(report.pool, f'of the {report.pool} design')}"
    if report.protocol == "convex":
        sizes = f"{report.batch_size:,} examples to forget"
    return (
        f"{sizes}, {report.runs.calibration:,} calibration and {report.runs.evaluation:,} "
        f"evaluation runs, δ = {report.delta:g}"
    ) + ("" if report.seed is None else f", seed {report.seed}")


def verdict(report: Report) -> tuple[str, str]:
    """A title, and the sentences under it."""
    if report.verdict:
        return _on_claim(report.verdict, report)
    tried = [r for r in report.results if r.method not in CONTROL_NAMES] or [*report.results]
    leaking = sorted((r for r in tried if r.together > 0), key=lambda r: -r.together)
    if not leaking:
        return (
            "No leak found",
            "This attack found nothing, which does not show that anything forgets.",
        )
    title = f"A leak is found in {len(leaking):,} of {len(tried):,} methods"
    return (
        title if len(tried) > 1 else "A leak is found",
        _at_least(report, len(tried), [(r.method, r.together) for r in leaking]),
    )


def warnings(report: Report) -> Iterator[str]:
    """What must be read before the figures are trusted."""
    if ruined := names(r.method for r in report.results if r.collapsed):
        yield (
            f"Utility has collapsed for: {ruined}. "
            "A useless model leaks little, so a low bound is no credit."
        )
    if "none" in report and report["none"].epsilon == 0:
        yield (
            "The attack found nothing even without unlearning, so a low bound here says nothing. "
            "Use more runs, or a pool that exposes more."
        )
    claims = [(result, result.certificate) for result in report.results if result.certificate]
    if refuted := names(r.method for r, claim in claims if r.together > claim.epsilon):
        yield f"ε_LB is above the certificate of: {refuted}."
    if report.unfinished:
        yield f"Runs are still missing for: {names(report.unfinished)}."


def notes(report: Report) -> Iterator[str]:
    if report.results:
        yield (
            f"With {percent(report.confidence)} confidence, a method's true ε is at least its "
            "ε_LB: a high value proves a leak, while a low one only means that this attack found "
            "none, not that the method forgets."
        ) + _scope(report, [result.method for result in report.results])
    if report.verdict and any(
        f.epsilon != report[f.method].epsilon for f in report.verdict.findings if f.method in report
    ):
        yield "The verdict's bounds differ from the table's, as they share one error rate."
    claims = [(result, result.certificate) for result in report.results if result.certificate]
    if claims:
        yield "A certified method is audited at its own δ. Each row's confidence is its own."
    if safe := names(r.method for r, claim in claims if r.ceiling <= claim.epsilon):
        yield f"No attack at this size could refute the certificate of: {safe}."
    for caveat in dict.fromkeys(result.caveat for result in report.results if result.caveat):
        yield f"{names(r.method for r in report.results if r.caveat == caveat)}: {caveat}"
    yield from _unchecked(report)
    if report.pool == "worst":
        yield "Each row is its worst pool's. The pools share the error rate, so that is valid too."
    if report.protocol in ("program", "file"):
        yield (
            "The scores come from another program. The bounds hold if whoever ran it was honest, "
            "and fixed the numbers of calibration and evaluation runs beforehand."
        )
    if report.other_looks:
        others = names(
            f"{look.runs.calibration} + {look.runs.evaluation} runs"
            + ("" if look.attack == "auto" else f" with the {look.attack} attack")
            for look in report.other_looks
        )
        yield (
            f"This audit was also read at {others}. The table's confidence holds only if the "
            "present reading was not picked for its result. A verdict on a claim allows for that."
        )


def _unchecked(report: Report) -> Iterator[str]:
    """The two ways to pass cheaply, where the audit lacks what would show them."""
    if report.results and "none" not in report:
        yield "There is no control named none, to show what the attack finds without unlearning."
    if report.results and report.utility is None:
        yield "No utility was given, so a low bound may be that of a useless model."


def _scope(report: Report, methods: Collection[str]) -> str:
    """Whose ε the bounds are on, where runs did not draw all of their randomness afresh."""
    text = ""
    if report.fixed_start:
        text += " That ε is of training from the one start that init_seed fixes, not a random one."
    if shared := names(
        r.method for r in report.results if r.shared_training and r.method in methods
    ):
        text += f" Runs share their trainings, so it is that of the worst start, for: {shared}."
    return text


def _level(report: Report, methods: int) -> str:
    together = f" for all {methods:,} methods together" if methods > 1 else ""
    return f"With {percent(report.confidence)} confidence{together}"


def _at_least(report: Report, methods: int, found: Sequence[tuple[str, float]]) -> str:
    listed = names(f"{method} has ε ≥ {rounded_down(bound)}" for method, bound in found)
    return f"{_level(report, methods)}: {listed}.{_scope(report, dict(found))}"


def _on_claim(found: Verdict, report: Report) -> tuple[str, str]:
    claim, count = found.claim, len(found.findings)
    stated = f"{'one-sided ' * claim.one_sided}claim ε = {claim.epsilon:g} at δ = {claim.delta:g}"
    if found.outcome == REFUTED:
        refuted = [(f.method, f.epsilon) for f in found.findings if f.outcome == REFUTED]
        text = _at_least(report, count, refuted)
        if others := names(f.method for f in found.findings if f.outcome != REFUTED):
            text += f" It is not refuted for: {others}."
        if report.runs_saved:
            planned = report.runs.evaluation + report.runs_saved
            text += f" Stopping early saved {report.runs_saved:,} of {planned:,} evaluation runs."
        return f"The {stated} is refuted", text
    if found.outcome == NOT_REFUTED:
        best = max(found.findings, key=lambda finding: finding.epsilon)
        return f"The {stated} is not refuted", (
            f"{_level(report, count)}, the highest bound is {rounded_down(best.epsilon)}, "
            f"for {best.method}. "
            "That does not confirm the claim: a stronger attack or more runs may yet refute it."
        )
    ceiling = rounded_down(max(finding.ceiling for finding in found.findings))
    sizes = [
        f"{needed:,} {what}"
        for needed, what in [
            (found.batches_needed, "forget batches"),
            (found.runs_needed, "evaluation runs"),
        ]
        if needed
    ]
    return f"This audit could not have refuted the {stated}", (
        f"Even a perfect attack would show only {ceiling}. "
        + (
            f"It could in a new audit with {' or '.join(sizes)}."
            if sizes
            else "No size within jaxaudit's limits could, by more batches or more runs alone."
        )
    )
