"""The devices that this process has, and the memory that an audit may take on them."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import jax

from jaxaudit.errors import InputError

# The command has JAX reserve the first share of a GPU, which leaves CUDA's libraries their own.
# An audit plans for the second share of that, which leaves room for autotuning and fragments.
SHARE_OF_CARD, SHARE_OF_LIMIT = 0.92, 0.9
_GRANTS = ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")


def find(count: int | None = None) -> tuple[Any, ...]:
    """Returns the first `count` local devices. JAX would fall back to the CPU with a warning."""
    devices = tuple(jax.local_devices())
    if count and count > len(devices):
        raise InputError(f"compute.devices is {count} and JAX finds {len(devices)}; ask for fewer")
    # The first is a number of GPUs, and the others list their ids, of which one may be 0.
    is_granted = os.environ.get(_GRANTS[0], "0") != "0" or any(map(os.environ.get, _GRANTS[1:]))
    if is_granted and devices[0].platform == "cpu" and jax.config.values["jax_platforms"] != "cpu":
        raise InputError(
            "Slurm granted GPUs and JAX finds only the CPU; run pip install '.[cuda]' in the "
            "checkout (cuda12 for a V100 or a driver before 580), or set JAX_PLATFORMS=cpu"
        )
    return devices[:count]


def describe(devices: Sequence[Any]) -> str:
    return f"{len(devices)} × {devices[0].device_kind}"


def budget(device: Any, memory_gb: float | None) -> float | None:
    """The bytes that an audit may take on `device`. A CPU has no limit of its own."""
    if memory_gb is not None:
        return memory_gb * 1e9
    with contextlib.suppress(jax.errors.JaxRuntimeError):  # It is only a target to compile for.
        if limit := (device.memory_stats() or {}).get("bytes_limit"):
            return SHARE_OF_LIMIT * limit
    return None
