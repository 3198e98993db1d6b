"""Checks that this machine computes audits correctly, and measures how fast."""

from jaxaudit.selftest.running import Selftest, run

__all__ = ["Selftest", "run"]
