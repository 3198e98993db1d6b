"""State other than parameters, which clipping and noise leave alone and which remembers data."""

import jax
import jax.numpy as jnp
from flax import nnx

from jaxaudit.errors import InputError
from jaxaudit.learning.job import Job

_SAMPLE = 512


def with_retained_statistics(key: jax.Array, model: nnx.Module, job: Job) -> nnx.Module:
    """A copy whose BatchNorm statistics come from retained examples and the weights alone."""
    probe = nnx.clone(model)
    norms = [layer for _, layer in nnx.iter_graph(probe) if isinstance(layer, nnx.BatchNorm)]
    other = nnx.to_flat_state(nnx.state(probe, nnx.Not((nnx.Param, nnx.RngState))))
    if len(other) != 2 * len(norms):
        raise InputError(
            "the model has state other than parameters and BatchNorm's statistics, "
            "which the certificate would not cover; use a model without it"
        )
    if not norms:
        return probe
    probe.eval()
    for norm in norms:
        norm.momentum, norm.use_running_average = 0.0, False
        # Zero times a NaN would keep the NaN.
        norm.mean[...], norm.var[...] = jnp.zeros(norm.mean.shape), jnp.ones(norm.var.shape)
    probe(job.retain[jax.random.permutation(key, len(job.retain))[:_SAMPLE]].x)
    model = nnx.clone(model)
    nnx.update(model, nnx.state(probe, nnx.BatchStat))
    return model
