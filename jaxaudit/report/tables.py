"""The main table of an audit: as text for people, and as numbers for programs."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from jaxaudit.analysis.results import Result, Results, StepResult
from jaxaudit.report.document import Row
from jaxaudit.report.wording import amount, describe, rounded_down

_SHORT = {"accuracy": "acc.", "squared error": "error"}


def rows(report: Results) -> list[Row]:
    """Returns a row of text for each method, and under it one for each of its named steps."""
    return [row for result in report.results for row in _rows(result, report)]


def unit_rows(report: Results) -> list[Row]:
    """Returns a row of text for each method that has bounds for one unit."""
    return [
        {
            "method": result.method,
            "ε_LB": rounded_down(result.per_unit.epsilon),
            "ceiling": rounded_down(result.per_unit.ceiling),
            "μ_LB": rounded_down(result.per_unit.mu),
            "certified\nε, δ": describe(result.certificate, per_unit=True),
        }
        for result in report.results
        if result.per_unit
    ]


def frame(report: Results) -> Any:
    """Returns the same rows as a DataFrame, with every column of report.csv."""
    import pandas as pd

    records = [record for result in report.results for record in _records(result, report)]
    return pd.DataFrame(records).astype({"step": "Int64", "diverged": "Int64", "exposed": "Int64"})


def examples(report: Results) -> Any:
    """Returns a DataFrame with a row for each method and unit, and the columns of examples.csv."""
    import pandas as pd

    def cells(values: np.ndarray) -> list[Any]:
        """A unit of several examples gets their distinct values, with spaces between."""
        if values.shape[1] == 1:
            return values[:, 0].tolist()
        return [" ".join(map(str, dict.fromkeys(row))) for row in values.tolist()]

    parts = [
        {
            "method": result.method,
            "id": cells(units.ids),
            "label": None if units.labels is None else cells(units.labels),
            "runs": units.runs,
            "hit_rate": units.hit_rates,
            "low": units.low,
            "high": units.high,
            "exposed": units.is_exposed,
        }
        for result in report.results
        if (units := result.units)
    ]
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True) if parts else pd.DataFrame()


def _rows(result: Result, report: Results) -> Iterator[Row]:
    def usefulness(view: Result | StepResult) -> Row:
        if report.utility is None:
            return {}
        name = _SHORT.get(report.utility.name, report.utility.name)
        parts = dict.fromkeys(part for other in report.results for part in other.utility)
        return {
            f"{part}\n{name}": amount(report.utility, view.utility[part])
            if part in view.utility
            else "n/a"
            for part in parts
        }

    yield {
        "method": result.method,
        "ε_LB": "" if result.shared_training else rounded_down(result.epsilon),
        "worst-start\nε_LB": rounded_down(result.epsilon) if result.shared_training else "",
        **{f"{pool}\npool": rounded_down(bound) for pool, bound in result.by_pool.items()},
        "ceiling": rounded_down(result.ceiling),
        "certified\nε, δ": describe(result.certificate, per_unit=False),
        **{
            head: f"{result.diagnostics[name]:.3g}" for head, name in report.description.diagnostics
        },
        **usefulness(result),
        "diverged\nruns": f"{result.diverged:,}",
    }
    for view in result.steps:
        step = {"method": f"  at step {view.step:,}", "ε_LB": rounded_down(view.epsilon)}
        yield {**step, **usefulness(view)}


def _records(result: Result, report: Results) -> Iterator[dict[str, Any]]:
    def of_view(view: Result | StepResult, step: int | None) -> dict[str, Any]:
        utility = {f"{part}_utility": value for part, value in view.utility.items()}
        return {
            "method": result.method,
            "step": step,
            "epsilon": view.epsilon,
            "delta": result.delta,
            "records": result.records,
            **utility,
        }

    findings = report.verdict.findings if report.verdict else ()
    exposure, claim = result.exposure, result.certificate
    rates = exposure.true_positive_rates if exposure else {}
    yield {
        **of_view(result, None),
        **{f"epsilon_{pool}": bound for pool, bound in result.by_pool.items()},
        "shared_training": result.shared_training,
        "collapsed": result.collapsed,
        "degraded": result.degraded,
        "ceiling": result.ceiling,
        **{
            f"per_unit_{name}": getattr(result.per_unit, name, None)
            for name in ("epsilon", "mu", "ceiling")
        },
        "certified_epsilon": claim.epsilon if claim else None,
        "certified_per_unit": claim.per_unit if claim else None,
        "verdict": next((f.outcome for f in findings if f.method == result.method), None),
        **asdict(result.bounds),
        "auc": exposure.auc if exposure else None,
        **{f"tpr_at_{rate}": value for rate, value in rates.items()},
        "exposed": result.exposed,
        "diverged": result.diverged,
        **asdict(result.choice),
    }
    yield from (of_view(view, view.step) for view in result.steps)
