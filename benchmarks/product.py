"""The training stage of a real audit, from fresh weights, with the engine's own choices."""

import jax
from workloads import Contender

from jaxaudit.engine import Compute
from jaxaudit.selftest.workloads import Training, Workload


def prepare(
    workload: Workload, replicas: int, compute: Compute = Compute()
) -> tuple[Contender, float]:
    """The contender, and its arithmetic for each example, by the plain formulas."""
    each = workload.examples * workload.epochs
    return of_training(workload.traced(compute), each, replicas, compute)


def of_training(
    training: Training, each: int, replicas: int, compute: Compute = Compute()
) -> tuple[Contender, float]:
    """`each` counts the examples or tokens that one replica sees."""
    program = training.compile(replicas, compute)
    layout = program.layout
    shared = jax.device_put(training.shared, layout.copied)

    def run() -> None:
        for first in range(0, replicas, layout.chunk):
            program.run(training.replicas(layout.size, first), shared)

    return Contender(run, replicas * each), program.function.flops / each
