"""Audit machine unlearning: many replicas, one valid lower bound on ε."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that the bounds and `jaxaudit --help` do not wait for JAX.
_HOMES = {
    "AuditError": "errors",
    "Compute": "engine",
    "InputError": "errors",
    "Job": "job",
    "Method": "unlearning",
    "Optimizer": "optimizers",
    "Pool": "game",
    "Report": "report",
    "Runs": "runs",
    "Task": "task",
    "ascent": "unlearning",
    "audit": "pipeline",
    "classifier": "task",
    "finetune": "unlearning",
    "fit": "training",
    "interleaved": "unlearning",
    "load_recipe": "recipes",
    "load_report": "analysis",
    "run_recipe": "recipes",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("bounds", "models"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "bounds", "models"]
