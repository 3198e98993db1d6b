"""Audit machine unlearning: many replicas, one valid lower bound on ε."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that the bounds and `jaxaudit --help` do not wait for JAX.
_HOMES = {
    "Assignment": "external.challenge",
    "AuditError": "errors",
    "Budget": "unlearning",
    "Certificate": "certificate",
    "Claim": "claims",
    "Compute": "engine",
    "InputError": "errors",
    "Job": "learning.job",
    "Method": "unlearning",
    "Metric": "learning.measures",
    "Optimizer": "learning.optimizers",
    "Pool": "game",
    "Report": "report",
    "Runs": "runs",
    "Task": "learning.task",
    "analyze": "external.scores",
    "ascent": "unlearning",
    "at_steps": "unlearning",
    "audit": "auditing.pipeline",
    "audit_program": "external.program",
    "cfk": "unlearning",
    "classifier": "learning.task",
    "euk": "unlearning",
    "evaluate_recipe": "recipes",
    "finetune": "unlearning",
    "fit": "learning.training",
    "gradient_ascent": "unlearning",
    "gradient_clipping": "unlearning",
    "hessian": "unlearning",
    "interleaved": "unlearning",
    "langevin": "unlearning",
    "load_recipe": "recipes",
    "load_report": "analysis.reports",
    "map_weights": "learning.weights",
    "model_clipping": "unlearning",
    "neggrad_plus": "unlearning",
    "npo": "unlearning",
    "plan_recipe": "recipes",
    "random_labels": "unlearning",
    "regressor": "learning.task",
    "rewind": "unlearning",
    "run_recipe": "recipes",
    "scrub": "unlearning",
    "sweep": "sweeps",
    "write_challenge": "external.challenge",
}
_ROOMS = {
    "attacks": "attacks",
    "bounds": "bounds",
    "convex": "convex",
    "data": "data",
    "language": "language",
    "measures": "learning.measures",
    "minority": "minority",
    "models": "models",
    "research": "research",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _ROOMS:
        return importlib.import_module(f"{__name__}.{_ROOMS[name]}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_ROOMS]
