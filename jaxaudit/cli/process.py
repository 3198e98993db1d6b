"""Process-wide settings, which the command may change and the library may not."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from jaxaudit.errors import InputError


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
        jax.config.update("jax_compilation_cache_dir", str(cache))


def join_hosts(detect: bool, coordinator: str | None, count: int | None, index: int | None) -> bool:
    """Starts `jax.distributed` where asked. Returns whether this is the process that prints."""
    import jax

    if detect or (coordinator, count, index) != (None, None, None):
        try:
            jax.distributed.initialize(coordinator, count, index)
        except ValueError as error:
            raise InputError(
                f"cannot join the other hosts ({error}); outside Slurm and Cloud TPU, "
                "give --coordinator, --num-processes and --process-id"
            ) from error
    return jax.process_index() == 0


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keeps standard output for the result. Native libraries, such as Gloo, print there."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
