"""Compares a replica's scores from the engine with those from plain JAX on the CPU."""

import functools
from typing import Any

import jax
import numpy as np

from jaxaudit import engine, models
from jaxaudit.engine import Compute, Program, devices
from jaxaudit.replicas.stages import Shared, Stages
from jaxaudit.selftest.workloads import Workload, decoder

# As a share of the scores' spread. Their few steps of training move them by far more.
TOLERANCE = 0.01
_REPLICAS = 2  # On each device.

# Four examples are left over in each, so that the last minibatch is a short one.
FAMILIES = {
    "mlp": Workload(functools.partial(models.MLP, 16, (32,), 4), (16,), 4, 8, 28, 2),
    "tinynet": Workload(functools.partial(models.TinyNet, 3, (16,), 4), (8, 8, 3), 4, 8, 28),
    "resnet": Workload(functools.partial(models.ResNet, 3, 4, 4), (16, 16, 3), 4, 16, 28),
    "lstm": Workload(functools.partial(models.CharLSTM, 6, 4, (8,)), (5,), 6, 8, 28, 4, True),
    "decoder": Workload(decoder(32, 16, 2, 8), (8,), 32, 8, 28, 2, True),
}


def difference(workload: Workload) -> float:
    """The largest, over the layouts that an audit may choose, as a share of the scores' spread."""
    found = devices.find()
    # An accelerator's default rounding would hide a small fault.
    with jax.default_matmul_precision(None if found[0].platform == "cpu" else "highest"):
        training = workload.traced()
        scores = functools.partial(_scores, training.stages)
        # The last replica is on the last device.
        replicas = training.replicas(_REPLICAS * len(found))
        last = jax.tree.map(lambda array: array[-1], replicas)
        whole = engine.trace(scores, last, training.shared)
        inputs = jax.device_put((last, training.shared), jax.local_devices(backend="cpu")[0])
        expected = np.asarray(jax.jit(scores)(*inputs))
    count = len(replicas.forget)
    results = [
        np.asarray(Program(whole, layout).run(replicas, training.shared))[-1]
        for layout in engine.list_layouts([whole], count, Compute(chunk=count))
    ]
    return float(np.abs(np.array(results) - expected).max() / expected.std())


def _scores(stages: Stages, replica: Any, shared: Shared) -> jax.Array:
    trained = stages.train.function(replica, shared)
    released, _ = stages.unlearn.function((replica, trained), shared)
    return stages.score.function((replica, released), shared).scores
