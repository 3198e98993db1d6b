"""The two ends of the scale: forgetting nothing, and never having seen the data."""

import jax
from flax import nnx

from jaxaudit.learning.job import Job
from jaxaudit.unlearning.method import Diagnostics, Method, learn


def _train_on_retain(key: jax.Array, job: Job) -> nnx.Module:
    return learn(key, job.retain, job)


def _release(key: jax.Array, model: nnx.Module, job: Job) -> tuple[nnx.Module, Diagnostics]:
    return model, {}


CONTROLS = {
    "none": Method(_release, settings={"kind": "none"}),
    "retrain": Method(_release, _train_on_retain, settings={"kind": "retrain"}),
}
