"""Process-wide settings, which the command may change and the library may not."""

import contextlib
import gc
import ipaddress
import logging
import os
import re
import socket
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxaudit.errors import InputError

# A host that fails alone waits this long for the others to leave, and then takes them down.
SHUTDOWN_SECONDS = 15
_DETECTION_SECONDS = 300  # JAX's own default.
_CACHE_BYTES, _CACHE_SECONDS = 2e9, 30 * 24 * 3600
_FLAGS = "--coordinator, --num-processes and --process-id"
_PROGRAM = re.compile(r".+-[0-9a-f]{64}-cache")  # As JAX names them.
_ADDRESS = re.compile(r"(\[[^\[\]]+\]|[^:\[\]/\s]+):([0-9]{1,5})")

_log = logging.getLogger(__name__)


def quiet_native_logs() -> None:
    """Leaves XLA's log its fatal messages alone, unless the user has set a level.

    On some Intel processors, it logs a long false alarm for each program loaded from the cache.
    Real failures still arrive as exceptions. This must come before JAX is imported.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def collect_garbage_seldom() -> None:
    """Imports and traces make millions of lasting objects, which Python would keep rescanning."""
    gc.set_threshold(100_000)


def configure_jax() -> None:
    """One CPU device a core, and a compilation cache, unless the user has set either."""
    import jax
    import joblib

    from jaxaudit.engine.devices import SHARE_OF_CARD

    # Where TFDS finds a TensorFlow with CUDA, that would otherwise reserve the whole GPU.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # By default JAX reserves only three quarters of a GPU.
    if not os.environ.keys() & {"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"}:
        os.environ["XLA_CLIENT_MEM_FRACTION"] = str(SHARE_OF_CARD)
    # Every shard of a job array would write XLA's autotuning cache at once, and nothing prunes it.
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    by_flag = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not by_flag:
        # joblib counts the cores that affinity and a container's quota leave us.
        jax.config.update("jax_num_cpu_devices", joblib.cpu_count())
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME", "")).expanduser()
        # The XDG specification has a relative path ignored, and a URL would be one.
        cache = (home if home.is_absolute() else Path.home() / ".cache") / "jaxaudit"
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
            if _PROGRAM.fullmatch(path.name) and not path.is_symlink():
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
    coordinator = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS") or None
    # Detection may ask a cloud's metadata server, so it runs only if there is something to ask.
    if coordinator is None or count is None or index is None:
        coordinator, count, index = _detect(coordinator, count, index)
    host = _host_of(coordinator)
    # By JAX's default, the coordinator would listen on every interface, without authentication.
    chosen = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS")
    if index == 0 and not chosen:
        _check_listening_on(host)
    # Hosts exchange no arrays, so they need open no sockets for it.
    jax.config.update("jax_cpu_collectives_implementation", None)
    # That service swallows SIGTERM, and a cancelled job would run on.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            # An empty list leaves all of them visible.
            local_device_ids=[] if _has_its_gpus_to_itself(os.environ) else None,
            cluster_detection_method=None if missing else "deactivate",
            coordinator_bind_address=chosen or coordinator,
            shutdown_timeout_seconds=SHUTDOWN_SECONDS,
        )
    except ValueError as error:
        raise _cannot_join(error) from error
    return jax.process_index() == 0


def _detect(coordinator: str | None, count: int | None, index: int | None) -> tuple[str, int, int]:
    """Fills in what JAX detects. Its public call tells the address only once it is listening."""
    try:
        from jax._src.clusters import ClusterEnv

        coordinator, count, index, _ = ClusterEnv.auto_detect_unset_distributed_params(
            coordinator, count, index, None, None, _DETECTION_SECONDS
        )
    except (ImportError, AttributeError, TypeError, ValueError) as error:  # Or JAX has changed it.
        raise _cannot_join(error) from error
    if coordinator is None or count is None or index is None:
        raise _cannot_join("JAX detects no cluster")
    return coordinator, count, index


def _cannot_join(cause: object) -> InputError:
    return InputError(
        f"cannot join the other hosts ({cause}); outside Slurm and Cloud TPU, give {_FLAGS}"
    )


def _host_of(coordinator: str) -> str:
    match = _ADDRESS.fullmatch(coordinator)
    if not match or not 0 < int(match[2]) < 2**16:
        raise InputError(f"the coordinator is {coordinator!r}; give HOST:PORT or [IPV6]:PORT")
    return match[1].strip("[]")


def _check_listening_on(host: str) -> None:
    """Says now why other hosts would not get through. They would wait minutes to fail."""
    remedy = (
        "give --coordinator an IP address of process 0's host that the others reach, "
        "or set JAX_COORDINATOR_BIND_ADDRESS=ADDRESS:PORT"
    )
    if not (addresses := _own_addresses(host)):
        raise InputError(f"process 0 cannot listen on {host}, as it is not this host; {remedy}")
    # Debian gives a machine's own name the address 127.0.1.1.
    is_meant = host == "localhost" or host in addresses
    if not is_meant and all(ipaddress.ip_address(address).is_loopback for address in addresses):
        _log.warning(
            "%s is %s here, so only processes on this host can join; for others, %s",
            host,
            addresses[0],
            remedy,
        )


def _own_addresses(host: str) -> list[str]:
    """Those addresses of `host` that belong to this machine."""
    own = []
    with contextlib.suppress(OSError, UnicodeError):
        for family, kind, _, _, address in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM):
            with contextlib.suppress(OSError), socket.socket(family, kind) as trial:
                trial.bind(address)
                own.append(str(address[0]))
    return own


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
