"""Results and plans, for programs, the terminal and the browser."""

from jaxaudit.report.plans import Plan, Prospect
from jaxaudit.report.results import Bounds, Choice, Report, Result, StepResult

__all__ = ["Bounds", "Choice", "Plan", "Prospect", "Report", "Result", "StepResult"]
