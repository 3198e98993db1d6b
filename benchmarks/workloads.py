"""What each contender in throughput.py is given, beside the work that `selftest` defines."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Sizes(NamedTuple):
    """Our replicas for each device, and the numbers of models that PyTorch tries under vmap."""

    replicas: int
    vmapped: tuple[int, ...]
    compiled: tuple[int, ...]


# For a CPU, and for an accelerator. Under vmap the LSTM has no fused kernel, and compiling its
# 160 unrolled cells takes too long, so only its cell is compiled.
SIZES = {
    "mlp-small": (Sizes(32, (32, 128, 512), (16, 32, 128)), Sizes(2048, (2048,), (2048,))),
    "mlp-large": (Sizes(2, (2, 8, 32), (2, 8)), Sizes(512, (512,), (512,))),
    "tinynet": (Sizes(1, (2,), (2,)), Sizes(16, (4, 16), (4,))),
    "resnet": (Sizes(1, (2,), ()), Sizes(8, (4,), (4,))),
    "lstm": (Sizes(1, (2,), ()), Sizes(32, (8, 32), ())),
}


@dataclass(frozen=True)
class Contender:
    """A way to train, compiled and ready. `run` returns once `examples` have been trained on."""

    run: Callable[[], object]
    examples: int
