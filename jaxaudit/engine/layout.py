"""How replicas are laid over devices. No choice here changes a run's data, keys or secret."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxaudit.engine import devices as hardware, estimates, jaxprs
from jaxaudit.engine.convolutions import LOWERINGS
from jaxaudit.errors import check_amount, check_choice, check_count

AXIS = "replicas"

# On a CPU, replicas side by side share the cost of each small operation until their weights
# outgrow a core's cache. An accelerator wants enough for a product to outlast its launch by far.
_CPU_WIDTH_BYTES, _ACCELERATOR_WIDTH_FLOPS = 320_000, 4e10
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
        convolutions: "native", "channels_last", "patches" for one product over the image's
            patches, or "winograd", which has the fastest form of each for a CPU.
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

    def __str__(self) -> str:
        return f"{hardware.describe(self.devices)}, {self.width} at a time on each"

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
    return list_layouts(functions, replicas, compute)[0]


def list_layouts(
    functions: Sequence[jaxprs.Traced],
    replicas: int,
    compute: Compute,
    devices: Sequence[Any] | None = None,
) -> list[Layout]:
    """Returns the usual best layout, and then any that may beat it on some cards."""
    devices = tuple(devices or hardware.find(compute.devices))
    is_cpu = devices[0].platform == "cpu"
    room = _room(functions, hardware.budget(devices[0], compute.memory_gb), is_cpu)
    wide = min(room, _cpu_width(functions) if is_cpu else _accelerator_width(functions))
    if not any(function.convolves for function in functions):
        options = [(wide, "native")]
    elif is_cpu:
        options = [(1, "winograd")]  # Under vmap, a convolution becomes a slow grouped one.
    else:
        options = [(1, "native"), (wide, "native"), (wide, "patches")]
    flops = max(1, sum(function.flops for function in functions))

    def layout(width: int, convolutions: str) -> Layout:
        rounds = math.ceil(_CHUNK_FLOPS["cpu" if is_cpu else "accelerator"] / (flops * width))
        most = width * max(1, min(_MAX_ROUNDS, rounds, room // width))
        # Chunks of equal size waste the least on padding.
        each = math.ceil(replicas / len(devices))
        even = len(devices) * math.ceil(each / math.ceil(each / most))
        chunk = min(replicas, compute.chunk or even)
        return Layout(devices, chunk, width, convolutions).with_chunk(chunk)

    asked = [(compute.width or width, compute.convolutions or own) for width, own in options]
    return list(dict.fromkeys(layout(*option) for option in asked))


def estimate_bytes(functions: Sequence[jaxprs.Traced], width: int, rounds: int = 1) -> int:
    """Estimates the most that a device holds while `functions` run in turn."""
    # While one runs, an earlier one's outputs and last snapshot wait for the next.
    waiting = 2 * max(jaxprs.count_bytes(function.output) for function in functions)
    running = max(estimates.footprint(function).total(width, rounds) for function in functions)
    return waiting * width * rounds + running


def _room(functions: Sequence[jaxprs.Traced], budget: float | None, is_cpu: bool) -> int:
    """Guesses how many replicas fit side by side, so that a large model is compiled only once."""
    counts = range(2, _MAX_ROUNDS * _MAX_WIDTH["accelerator"])
    if budget is None or is_cpu:  # A CPU's chunk is small, and compiles quickly.
        return counts.stop
    return 1 + bisect.bisect(counts, budget, key=lambda width: estimate_bytes(functions, width))


def _cpu_width(functions: Sequence[jaxprs.Traced]) -> int:
    weights = max(1, *(jaxprs.count_bytes(function.output) for function in functions))
    return max(1, min(_MAX_WIDTH["cpu"], _CPU_WIDTH_BYTES // weights))


def _accelerator_width(functions: Sequence[jaxprs.Traced]) -> int:
    each = estimates.work(max(functions, key=lambda function: function.flops)).flops_each
    return min(_MAX_WIDTH["accelerator"], math.ceil(_ACCELERATOR_WIDTH_FLOPS / max(1, each)))
