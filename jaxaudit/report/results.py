"""What an audit found."""

from dataclasses import asdict, dataclass
from typing import Any

from jaxaudit.bounds import Bounds, Choice
from jaxaudit.certificate import Certificate
from jaxaudit.leaks import Threshold
from jaxaudit.runs import Runs


@dataclass(frozen=True)
class StepResult:
    """The audit of the model after `step` steps of unlearning."""

    step: int
    epsilon: float
    bounds: Bounds
    choice: Choice
    accuracy: dict[str, float]


@dataclass(frozen=True)
class Result:
    """One method's row. Its bounds are valid each alone, not jointly with other rows'."""

    method: str
    epsilon: float  # The headline lower bound.
    delta: float  # The certificate's, or else the audit's.
    ceiling: float  # What a perfect attack would show.
    certificate: Certificate | None
    caveat: str | None
    bounds: Bounds
    choice: Choice | Threshold
    accuracy: dict[str, float]  # "retain", "forget" and "test", averaged over all runs.
    diverged: int  # Runs with a non-finite score. They stay in every count.
    diagnostics: dict[str, float | None]  # The mean of each one's finite values.
    steps: tuple[StepResult, ...]


@dataclass(frozen=True)
class Report:
    """An audit's results, indexed by method: `report["finetune"].epsilon`."""

    results: tuple[Result, ...]
    unfinished: tuple[str, ...]  # Methods in the folder that still lack runs.
    protocol: str  # "replicas" or "convex".
    seed: int
    batches: int
    batch_size: int
    runs: Runs
    other_looks: tuple[Runs, ...]  # Other sizes at which this audit was reported.
    other_predictors: tuple[str, ...]
    delta: float
    confidence: float

    def __getitem__(self, method: str) -> Result:
        return {result.method: result for result in self.results}[method]

    def __contains__(self, method: str) -> bool:
        return any(result.method == method for result in self.results)

    def __str__(self) -> str:
        from jaxaudit.report.terminal import render

        return render(self)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
