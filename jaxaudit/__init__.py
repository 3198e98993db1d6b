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
    "Job": "job",
    "Method": "unlearning",
    "Metric": "measures",
    "Optimizer": "optimizers",
    "Pool": "game",
    "Report": "report",
    "Runs": "runs",
    "Task": "task",
    "analyze": "external.scores",
    "ascent": "unlearning",
    "at_steps": "unlearning",
    "audit": "pipeline",
    "audit_program": "external.program",
    "cfk": "unlearning",
    "classifier": "task",
    "euk": "unlearning",
    "evaluate_recipe": "recipes",
    "finetune": "unlearning",
    "fit": "training",
    "gradient_ascent": "unlearning",
    "gradient_clipping": "unlearning",
    "hessian": "unlearning",
    "interleaved": "unlearning",
    "langevin": "unlearning",
    "load_recipe": "recipes",
    "load_report": "analysis",
    "map_weights": "weights",
    "model_clipping": "unlearning",
    "neggrad_plus": "unlearning",
    "npo": "unlearning",
    "plan_recipe": "recipes",
    "random_labels": "unlearning",
    "regressor": "task",
    "rewind": "unlearning",
    "run_recipe": "recipes",
    "scrub": "unlearning",
    "sweep": "sweeps",
    "write_challenge": "external.challenge",
}
_ROOMS = (
    "attacks",
    "bounds",
    "convex",
    "data",
    "language",
    "measures",
    "minority",
    "models",
    "research",
)
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _ROOMS:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_ROOMS]
