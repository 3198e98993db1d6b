"""A report as plain text."""

import io
import math
import textwrap

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jaxaudit.report.results import Report, Result

_WIDTH = 80
_COLUMNS = (
    "ε_LB",
    "paper's\nbound",
    "ceiling",
    "retain\nacc.",
    "forget\nacc.",
    "test\nacc.",
    "diverged\nruns",
)


def render(report: Report) -> str:
    heading = (
        f"{report.batches:,} forget batches of {report.batch_size:,}, "
        f"{report.runs.calibration:,} calibration and {report.runs.evaluation:,} evaluation runs, "
        f"δ = {report.delta:g}, seed {report.seed}"
    )
    notes = [textwrap.fill(note, _WIDTH) for note in _notes(report)]
    return "\n\n".join([heading, *([_table(report)] if report.results else []), *notes])


def _table(report: Report) -> str:
    table = Table("method", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in _COLUMNS:
        table.add_column(column, justify="right")
    for result in report.results:
        table.add_row(Text(result.method), *_cells(result))
    text = io.StringIO()
    # Wide enough that no name or figure is ever cut.
    Console(file=text, width=400, color_system=None).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _cells(result: Result) -> list[str]:
    return [
        *map(_rounded_down, (result.epsilon, result.bounds.chernoff, result.ceiling)),
        *(f"{share:.1%}" for share in result.accuracy.values()),
        f"{result.diverged:,}",
    ]


def _rounded_down(bound: float | None) -> str:
    return "n/a" if bound is None else f"{math.floor(bound * 100) / 100:.2f}"


def _notes(report: Report) -> list[str]:
    notes = []
    if report.results:
        notes.append(
            f"With {report.confidence * 100:.7g}% confidence, a method's true ε is at least its "
            "ε_LB: a high value proves a leak, while a low one only means that this attack found "
            "none, not that the method forgets."
        )
    if report.other_looks:
        sizes = ", ".join(f"{look.calibration} + {look.evaluation}" for look in report.other_looks)
        notes.append(
            f"This audit was also read at {sizes} runs. The confidence holds only if the "
            "present size was not picked for its result."
        )
    if report.unfinished:
        notes.append(f"Runs are still missing for: {', '.join(report.unfinished)}.")
    return notes
