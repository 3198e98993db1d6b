"""Fits a layout to the memory that there is."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

import psutil

from jaxaudit.engine import jaxprs
from jaxaudit.engine.layout import Layout
from jaxaudit.engine.program import Program
from jaxaudit.errors import InputError

_SHARE_OF_FREE_MEMORY = 0.8


def compile_within_budget(
    functions: Sequence[jaxprs.Traced], layout: Layout, memory_gb: float | None
) -> dict[jaxprs.Traced, Program]:
    """Compiles `functions` for `layout`, halved until the largest fits the budget of a device."""
    while True:
        with ThreadPoolExecutor() as pool:
            programs = list(pool.map(Program, functions, [layout] * len(functions)))
        needed = device_bytes(programs)
        budget = _default_budget(layout) if memory_gb is None else memory_gb * 1e9
        if needed <= budget:
            return dict(zip(functions, programs, strict=True))
        if layout.chunk == 1:
            raise InputError(
                f"one replica needs {needed / 1e9:.3g} GB and the budget is {budget / 1e9:.3g} GB; "
                "set compute.micro_batch, use a smaller model or raise compute.memory_gb"
            )
        # Memory is not linear in the replicas, so it is measured again.
        layout = layout.halved()


def device_bytes(programs: Collection[Program]) -> int:
    """The most that a device holds while `programs` run in turn."""
    # While one program runs, an earlier one's outputs and last snapshot wait for the next.
    waiting = max(
        jaxprs.count_bytes(p.function.output) * p.layout.width * p.layout.rounds for p in programs
    )
    return 2 * waiting + max(program.device_bytes for program in programs)


def is_out_of_memory(error: BaseException) -> bool:
    # XLA's error class for it differs between back ends and versions; the words do not.
    # The last is a GPU's autotuner, when it has no room to try any.
    words = ("resource_exhausted", "out of memory", "alloc_failed", "no valid config found")
    return isinstance(error, MemoryError) or any(word in str(error).lower() for word in words)


def _default_budget(layout: Layout) -> float:
    if limit := (layout.devices[0].memory_stats() or {}).get("bytes_limit"):
        return _SHARE_OF_FREE_MEMORY * limit
    return _SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available / len(layout.devices)
