"""Timing that is fair on a shared machine."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import jax
import joblib
from workloads import Contender

Result = TypeVar("Result")


def configure_jax() -> dict[str, object]:
    """Sets JAX up as the command does, but with no compilation cache. Describes the machine."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the card.
    jax.config.update("jax_num_cpu_devices", joblib.cpu_count())
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "cores": joblib.cpu_count(),
        "python": platform.python_version(),
        "jax": jax.__version__,
    }


def timed(function: Callable[[], Result]) -> tuple[Result, float]:
    began = time.perf_counter()
    result = function()
    return result, time.perf_counter() - began


def rate(contender: Contender) -> float:
    """Examples a second, once."""
    time.sleep(0.2)  # The last contender's threads spin for a moment before they sleep.
    return contender.examples / timed(contender.run)[1]


def median_rates(contenders: Mapping[str, Contender], repeats: int) -> dict[str, float]:
    """The contenders take turns, so that a slow minute slows them all."""
    turns = [{name: rate(c) for name, c in contenders.items()} for _ in range(repeats)]
    return {name: statistics.median(turn[name] for turn in turns) for name in contenders}
