"""Results, for programs and for the terminal."""

from jaxaudit.report.results import Report, Result
from jaxaudit.report.terminal import render

__all__ = ["Report", "Result", "render"]
