"""Compares a replica's scores from the engine with those from plain JAX on the CPU."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxaudit import engine, models
from jaxaudit.engine import Compute, Program, devices
from jaxaudit.models import resnet
from jaxaudit.replicas.stages import Shared, Stages
from jaxaudit.selftest.workloads import Workload, decoder

# As a share of the scores' spread. Their few steps of training move them by far more.
TOLERANCE = 0.01
_REPLICAS = 2  # On each device.


def _one_block(*, rngs: nnx.Rngs) -> nnx.Module:
    """Has every kind of layer in ResNet-18, and compiles in a fraction of the time."""
    layers = resnet.Unit(3, 16, 3, 1, rngs), resnet.Block(16, 32, rngs)
    return nnx.Sequential(*layers, lambda x: x.mean((1, 2)), nnx.Linear(32, 4, rngs=rngs))


# Four examples are left over in each, so that the last minibatch is a short one.
FAMILIES = {
    "mlp": Workload(functools.partial(models.MLP, 16, (32,), 4), (16,), 4, 8, 28, 2),
    "tinynet": Workload(functools.partial(models.TinyNet, 3, (16,), 4), (8, 8, 3), 4, 8, 28),
    "resnet": Workload(_one_block, (8, 8, 3), 4, 8, 28),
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
    layouts = engine.list_layouts([whole], count, Compute(chunk=count))
    with ThreadPoolExecutor() as pool:
        programs = list(pool.map(functools.partial(Program, whole), layouts))
    results = [np.asarray(program.run(replicas, training.shared))[-1] for program in programs]
    return float(np.abs(np.array(results) - expected).max() / expected.std())


def _scores(stages: Stages, replica: Any, shared: Shared) -> jax.Array:
    trained = stages.train.function(replica, shared)
    released, _ = stages.unlearn.function((replica, trained), shared)
    return stages.score.function((replica, released), shared).scores
