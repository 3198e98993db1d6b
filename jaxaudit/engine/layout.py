"""How replicas are laid over devices. No choice here changes a run's data, keys or secret."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxaudit.engine import jaxprs
from jaxaudit.engine.convolutions import LOWERINGS, PRIMITIVE
from jaxaudit.errors import InputError, check_amount, check_choice, check_count

AXIS = "replicas"

# On a CPU, replicas side by side share the cost of each small operation until their weights
# outgrow a core's cache. An accelerator wants as many as its memory takes.
_CPU_WIDTH_BYTES = 320_000
_MAX_WIDTH = {"cpu": 8, "accelerator": 512}
# Work for one device in one chunk: a second or so, which makes the cost of saving it small.
_CHUNK_FLOPS = {"cpu": 3e10, "accelerator": 1e13}
_MAX_ROUNDS = 32


@dataclass(frozen=True)
class Compute:
    """How an audit is computed. Results agree within rounding; None leaves it to the engine.

    Attributes:
        chunk: runs that are computed and saved together.
        width: replicas that one device computes side by side.
        devices: how many of this process's devices to use.
        micro_batch: examples in one forward and backward pass.
        convolutions: "native", "channels_last", or "winograd", which is that with 3×3 ones tiled.
        memory_gb: the budget for each device.
        checkpoint_seconds: about the most work that a kill may cost.
        keep_trained: store the trained replicas, so that a later method does not train again.
    """

    chunk: int | None = None
    width: int | None = None
    devices: int | None = None
    micro_batch: int | None = None
    convolutions: str | None = None
    memory_gb: float | None = None
    checkpoint_seconds: float = 120.0
    keep_trained: bool = False

    def __post_init__(self) -> None:
        for name in ("chunk", "width", "devices", "micro_batch"):
            if getattr(self, name) is not None:
                check_count(f"compute.{name}", getattr(self, name), 1)
        if self.convolutions is not None:
            check_choice("compute.convolutions", self.convolutions, LOWERINGS)
        if self.memory_gb is not None:
            check_amount("compute.memory_gb", self.memory_gb)
        check_amount("compute.checkpoint_seconds", self.checkpoint_seconds)


@dataclass(frozen=True)
class Layout:
    """A chunk is spread over `devices`. Each takes `rounds` groups of `width` replicas in turn."""

    devices: tuple[Any, ...]
    chunk: int
    width: int
    convolutions: str

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @property
    def rounds(self) -> int:
        return math.ceil(self.chunk / (len(self.devices) * self.width))

    @property
    def size(self) -> int:
        """The chunk with its padding."""
        return len(self.devices) * self.width * self.rounds

    @property
    def split(self) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), (AXIS,)), PartitionSpec(AXIS))

    @property
    def copied(self) -> NamedSharding:
        return NamedSharding(self.split.mesh, PartitionSpec())

    def with_chunk(self, chunk: int) -> "Layout":
        """The layout that pads `chunk` least, with no more devices or width than this one."""
        devices = self.devices[:chunk]
        each = math.ceil(chunk / len(devices))
        width = math.ceil(each / math.ceil(each / self.width))
        return replace(self, devices=devices, chunk=chunk, width=width)

    def halved(self) -> "Layout":
        """Half the replicas in the chunk, and half as many at once."""
        return replace(self, width=math.ceil(self.width / 2)).with_chunk(math.ceil(self.chunk / 2))

    def pad(self, rows: int) -> np.ndarray:
        """Indices [size] that fill the layout from `rows` replicas by repeating the last."""
        return np.minimum(np.arange(self.size), rows - 1)


def choose_layout(functions: Sequence[jaxprs.Traced], replicas: int, compute: Compute) -> Layout:
    """One layout for `functions`, which will each run on `replicas` replicas."""
    devices = tuple(jax.local_devices())
    if compute.devices and compute.devices > len(devices):
        raise InputError(
            f"compute.devices is {compute.devices} and JAX finds {len(devices)}; ask for fewer"
        )
    devices = devices[: compute.devices]
    kind = "cpu" if devices[0].platform == "cpu" else "accelerator"
    convolutions = compute.convolutions or ("winograd" if kind == "cpu" else "native")
    width = compute.width or _choose_width(functions, kind)

    flops = max(1, sum(function.flops for function in functions))
    rounds = min(_MAX_ROUNDS, math.ceil(_CHUNK_FLOPS[kind] / (flops * width)))
    # Chunks of equal size waste the least on padding.
    each = math.ceil(replicas / len(devices))
    even = len(devices) * math.ceil(each / math.ceil(each / (width * rounds)))
    chunk = min(replicas, compute.chunk or even)
    return Layout(devices, chunk, width, convolutions).with_chunk(chunk)


def _choose_width(functions: Sequence[jaxprs.Traced], kind: str) -> int:
    if any(jaxprs.uses(function.jaxpr, PRIMITIVE) for function in functions):
        return 1  # Under vmap, a kernel for each replica makes a slow grouped convolution.
    if kind == "accelerator":
        return _MAX_WIDTH[kind]
    weights = max(1, *(jaxprs.count_bytes(function.output) for function in functions))
    return max(1, min(_MAX_WIDTH[kind], _CPU_WIDTH_BYTES // weights))
