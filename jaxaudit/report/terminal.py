"""Reports and plans as plain text."""

import io
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jaxaudit.certificate import Certificate
from jaxaudit.report.results import Report, Result, StepResult

_WIDTH = 80
_CONVEX_COLUMNS = {"sigma": "σ", "retain_loss": "retain\nloss", "forget_loss": "forget\nloss"}


def render(report: Report) -> str:
    sizes = f"{report.batches:,} forget batches of {report.batch_size:,}"
    if report.protocol == "convex":
        sizes = f"{report.batch_size:,} examples to forget"
    heading = (
        f"{sizes}, {report.runs.calibration:,} calibration and {report.runs.evaluation:,} "
        f"evaluation runs, δ = {report.delta:g}, seed {report.seed}"
    )
    rows = [row for result in report.results for row in _rows(result, report)]
    return page(heading, rows, [*_notes(report)])


def page(heading: str, rows: Sequence[Mapping[str, str]], notes: Sequence[str]) -> str:
    """A table between a heading and notes. The first row names the columns; empty ones go."""
    columns = [name for name in rows[0] if any(row.get(name) for row in rows)] if rows else []
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(column, justify="right" if table.columns else "left")
    for row in rows:
        table.add_row(*(Text(row.get(column, "")) for column in columns))
    text = io.StringIO()
    # Wide enough that no name or figure is ever cut.
    Console(file=text, width=400, color_system=None).print(table)
    lines = "\n".join(line.rstrip() for line in text.getvalue().splitlines())
    return "\n\n".join(filter(None, [heading, lines, *(textwrap.fill(n, _WIDTH) for n in notes)]))


def rounded_down(bound: float | None) -> str:
    return "n/a" if bound is None else f"{math.floor(bound * 100) / 100:.2f}"


def describe(certificate: Certificate | None) -> str:
    if certificate is None:
        return ""
    return f"{'nominal ' * certificate.nominal}{certificate.epsilon:g}, {certificate.delta:g}"


def _rows(result: Result, report: Report) -> Iterator[dict[str, str]]:
    def cells(view: Result | StepResult, ceiling: str = "", claim: str = "") -> dict[str, str]:
        return {
            "ε_LB": rounded_down(view.epsilon),
            "paper's\nbound": "" if is_convex else rounded_down(view.bounds.chernoff),
            "pairwise\nbound": rounded_down(view.bounds.pairwise) if report.batches == 2 else "",
            "ceiling": ceiling,
            "certified\nε, δ": claim,
            **{f"{part}\nacc.": f"{share:.1%}" for part, share in view.accuracy.items()},
        }

    is_convex = report.protocol == "convex"
    row = cells(result, rounded_down(result.ceiling), describe(result.certificate))
    if is_convex:
        row |= {title: f"{result.diagnostics[key]:.3g}" for key, title in _CONVEX_COLUMNS.items()}
    else:
        row["diverged\nruns"] = f"{result.diverged:,}"
    yield {"method": result.method, **row}
    for view in result.steps:
        yield {"method": f"  at step {view.step:,}", **cells(view)}


def _notes(report: Report) -> Iterator[str]:
    if report.results:
        yield (
            f"With {report.confidence * 100:.7g}% confidence, a method's true ε is at least its "
            "ε_LB: a high value proves a leak, while a low one only means that this attack found "
            "none, not that the method forgets."
        )
    claims = [(result, result.certificate) for result in report.results if result.certificate]
    if claims:
        yield "A certified method is audited at its own δ. Each row's confidence is its own."
    if refuted := [r.method for r, claim in claims if r.epsilon > claim.epsilon]:
        yield f"ε_LB is above the certificate of: {', '.join(refuted)}."
    if safe := [r.method for r, claim in claims if r.ceiling <= claim.epsilon]:
        yield f"No attack at this size could refute the certificate of: {', '.join(safe)}."
    yield from (f"{result.method}: {result.caveat}" for result in report.results if result.caveat)
    if report.other_looks:
        sizes = ", ".join(f"{look.calibration} + {look.evaluation}" for look in report.other_looks)
        yield (
            f"This audit was also read at {sizes} runs. The confidence holds only if the "
            "present size was not picked for its result."
        )
    if report.other_predictors:
        yield (
            f"This audit was also read with the predictor {', '.join(report.other_predictors)}. "
            "The confidence holds only if the present one was not picked for its result."
        )
    if report.unfinished:
        yield f"Runs are still missing for: {', '.join(report.unfinished)}."
