"""The work that every contender in throughput.py does: plain SGD in float32, on random data."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flax import nnx

from jaxaudit import models

LEARNING_RATE = 0.05


@dataclass(frozen=True)
class Workload:
    """One replica trains for `epochs` on `examples`, shuffled anew for each."""

    name: str
    model: Callable[..., nnx.Module]
    shape: tuple[int, ...]
    classes: int
    batch_size: int
    examples: int
    epochs: int
    # For a CPU and for an accelerator: replicas for each device, and widths to try for torch.vmap.
    replicas: tuple[int, int] = (1, 1)
    vmap_widths: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())

    def data(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(0)
        if self.name == "lstm":
            text = rng.integers(self.classes, size=(count, self.shape[0] + 1))
            return text[:, :-1], text[:, 1:]
        return rng.random((count, *self.shape), np.float32), rng.integers(self.classes, size=count)


@dataclass(frozen=True)
class Contender:
    """A way to train, compiled and ready. `run` returns once `examples` have been trained on."""

    run: Callable[[], object]
    examples: int


WORKLOADS = [
    Workload(
        name="mlp-small",
        model=functools.partial(models.MLP, 64, (128,), 10),
        shape=(64,),
        classes=10,
        batch_size=32,
        examples=1280,
        epochs=30,
        replicas=(32, 2048),
        vmap_widths=((32, 128, 512), (2048,)),
    ),
    Workload(
        name="mlp-large",
        model=functools.partial(models.MLP, 784, (256,), 10),
        shape=(784,),
        classes=10,
        batch_size=128,
        examples=5120,
        epochs=10,
        replicas=(2, 512),
        vmap_widths=((2, 8, 32), (512,)),
    ),
    Workload(
        name="tinynet",
        model=models.TinyNet,
        shape=(32, 32, 3),
        classes=100,
        batch_size=128,
        examples=256,
        epochs=1,
        replicas=(1, 16),
        vmap_widths=((2,), (4, 16)),
    ),
    Workload(
        name="resnet",
        model=models.ResNet,
        shape=(32, 32, 3),
        classes=10,
        batch_size=128,
        examples=256,
        epochs=1,
        replicas=(1, 8),
        vmap_widths=((2,), (4,)),
    ),
    Workload(
        name="lstm",
        model=models.CharLSTM,
        shape=(80,),
        classes=100,
        batch_size=256,
        examples=1024,
        epochs=1,
        replicas=(1, 32),
        vmap_widths=((2,), (8, 32)),
    ),
]
