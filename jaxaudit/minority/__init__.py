"""Whether language models forget rare records as well as common ones (docs/minority.md)."""

from jaxaudit.minority.analysis import load_report
from jaxaudit.minority.designs import Design
from jaxaudit.minority.pipeline import evaluate
from jaxaudit.minority.records import Record, read_records
from jaxaudit.minority.study import Scratch, Study
from jaxaudit.minority.worst_case import audit

__all__ = [
    "Design",
    "Record",
    "Scratch",
    "Study",
    "audit",
    "evaluate",
    "load_report",
    "read_records",
]
