"""Process-wide settings, which the command may change and the library may not."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from jaxaudit.errors import InputError

# A host that fails alone waits this long for the others to leave, and then takes them down.
SHUTDOWN_SECONDS = 15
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
            cluster_detection_method=None if missing else "deactivate",
            shutdown_timeout_seconds=SHUTDOWN_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            f"cannot join the other hosts ({error}); outside Slurm and Cloud TPU, give {_FLAGS}"
        ) from error
    return jax.process_index() == 0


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
