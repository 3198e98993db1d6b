"""Process-wide settings, which the command may change and the library may not."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxaudit.errors import InputError

# A host that fails alone waits this long for the others to leave, and then takes them down.
SHUTDOWN_SECONDS = 15
_CACHE_BYTES, _CACHE_SECONDS = 2e9, 30 * 24 * 3600
_FLAGS = "--coordinator, --num-processes and --process-id"


def quiet_native_logs() -> None:
    """Leaves XLA's log its fatal messages alone, unless the user has set a level.

    On some Intel processors, it logs a long false alarm for each program loaded from the cache.
    Real failures still arrive as exceptions. This must come before JAX is imported.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def configure_jax() -> None:
    """One CPU device a core, and a compilation cache, unless the user has set either."""
    import jax
    import joblib

    # Where TFDS finds a TensorFlow with CUDA, that would otherwise reserve the whole GPU.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    by_flag = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not by_flag:
        # joblib counts the cores that affinity and a container's quota leave us.
        jax.config.update("jax_num_cpu_devices", joblib.cpu_count())
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "jaxaudit"
        with contextlib.suppress(OSError):
            cache.mkdir(parents=True, exist_ok=True)
        # A cluster's home may be read-only, and JAX would warn at every compilation.
        if os.access(cache, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(cache))
            _trim(cache)


def _trim(cache: Path) -> None:
    """Keeps the newest programs. JAX replaces no entry, not even a broken one.

    Its own size limit would make all jobs share one lock, and stops working after a kill.
    """
    entries, total = [], 0
    for path in cache.glob("*-cache"):
        with contextlib.suppress(OSError):  # Other jobs are trimming too.
            status = path.stat()
            entries.append((time.time() - status.st_mtime, status.st_size, path))
    for age, size, path in sorted(entries):
        total += size
        if total > _CACHE_BYTES or age > _CACHE_SECONDS:
            with contextlib.suppress(OSError):
                path.unlink()


def join_hosts(detect: bool, coordinator: str | None, count: int | None, index: int | None) -> bool:
    """Starts `jax.distributed` where asked. Returns whether this is the process that prints."""
    import jax

    missing = (coordinator, count, index).count(None)
    if missing == 3 and not detect:
        return True
    if missing and not detect:
        raise InputError(f"give all of {_FLAGS}, or add --distributed to detect the rest")
    if coordinator is not None and not re.fullmatch(r".+:\d+", coordinator):
        raise InputError(f"the coordinator is {coordinator!r}; give HOST:PORT")
    # Hosts exchange no arrays, so they need open no sockets for it.
    jax.config.update("jax_cpu_collectives_implementation", None)
    # That service swallows SIGTERM, and a cancelled job would run on.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        # Detection may ask a cloud's metadata server, so it runs only if there is something to ask.
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            # An empty list leaves all of them visible.
            local_device_ids=[] if _has_its_gpus_to_itself(os.environ) else None,
            cluster_detection_method=None if missing else "deactivate",
            shutdown_timeout_seconds=SHUTDOWN_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            f"cannot join the other hosts ({error}); outside Slurm and Cloud TPU, give {_FLAGS}"
        ) from error
    return jax.process_index() == 0


def _has_its_gpus_to_itself(environment: Mapping[str, str]) -> bool:
    """Whether this is a Slurm task that should use every GPU that it sees.

    JAX gives a node's task i the GPU i alone. That idles the others of a task that has the node,
    and names one that does not exist where Slurm has already bound GPUs to tasks.
    """
    tasks = environment.get("SLURM_NTASKS")
    if tasks is None or environment.get("JAX_LOCAL_DEVICE_IDS"):
        return False
    return (
        tasks == environment.get("SLURM_STEP_NUM_NODES")
        or "SLURM_GPUS_PER_TASK" in environment
        or bool(re.fullmatch(r"[^,]+", environment.get("CUDA_VISIBLE_DEVICES", "")))
    )


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keeps standard output for the result. Native libraries may print there."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
