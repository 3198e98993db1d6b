"""Scores to weights, and weights to overlaps."""

from jaxaudit.attacks import batchwise
from jaxaudit.attacks.overlap import count_overlaps

__all__ = ["batchwise", "count_overlaps"]
