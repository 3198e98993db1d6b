"""What an unlearning method is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
from flax import nnx

from jaxaudit.job import Job
from jaxaudit.training import fit

Diagnostics = Mapping[str, jax.Array]  # Scalars to report. The attack never sees them.
Train = Callable[[jax.Array, Job], Any]
Unlearn = Callable[[jax.Array, Any, Job], tuple[nnx.Module, Diagnostics]]
Shorthand = Callable[[jax.Array, nnx.Module, Job], nnx.Module]


def train_on_all(key: jax.Array, job: Job) -> nnx.Module:
    """The task's training, on the retain set and the secret's batches."""
    init_key, fit_key = jax.random.split(key)
    return fit(fit_key, job.task.init(init_key), job.retain + job.forget, job.task)


@dataclass(frozen=True)
class Method:
    """Two pure functions for one replica.

    Attributes:
        unlearn: `(key, state, job) → (model, diagnostics)`.
        train: `(key, job) → state`, any pytree. Methods whose trainings compute the same share
            the trained replicas.
        settings: JSON values that stand for both functions when an audit resumes, such as
            `{"version": 2}`. By default their traced computation does.
    """

    unlearn: Unlearn
    train: Train = train_on_all
    settings: Mapping[str, Any] | None = None


def as_method(method: Method | Shorthand, settings: Mapping[str, Any] | None = None) -> Method:
    """Expands the shorthand `(key, model, job) → model`."""
    if isinstance(method, Method):
        return method
    return Method(lambda key, model, job: (method(key, model, job), {}), settings=settings)
