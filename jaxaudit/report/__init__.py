"""Results and plans, for programs and for the terminal."""

from jaxaudit.report.plans import Plan, Prospect
from jaxaudit.report.results import Report, Result, StepResult
from jaxaudit.report.terminal import render

__all__ = ["Plan", "Prospect", "Report", "Result", "StepResult", "render"]
