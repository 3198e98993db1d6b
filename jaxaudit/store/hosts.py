"""Several processes on one audit. Replicas are independent, so hosts share only the folder."""

import itertools
from typing import Any

import jax

from jaxaudit.errors import InputError
from jaxaudit.storage.locks import Shard
from jaxaudit.store.folder import Folder

# After a restart, one host may have days more to do than another. Heartbeats notice a dead one.
_PATIENCE_MS = 365 * 24 * 3600 * 1000
_waits = itertools.count()


def own_shard(shard: Shard) -> Shard:
    """This process's part of `shard`, under `jax.distributed` or alone."""
    return shard.divided(Shard(jax.process_index(), jax.process_count()))


def wait_for_all(occasion: str) -> None:
    """Waits at the coordinator. A collective, as in `sync_global_devices`, would time out."""
    if jax.process_count() > 1:
        import orbax.checkpoint as ocp

        wait = ocp.multihost.get_barrier_sync_fn()
        wait(key=f"jaxaudit-{occasion}-{next(_waits)}", timeout_ms=_PATIENCE_MS)


def check_shared(folder: Folder[Any], shard: Shard) -> None:
    """Refuses, before any training, hosts that each see a folder of their own."""
    wait_for_all("start")
    count = jax.process_count()
    if not all(folder.was_claimed(shard.divided(Shard(host, count))) for host in range(count)):
        raise InputError(
            f"the other hosts do not write to the same {folder.path}; "
            "give a bucket, or a folder on a file system that they share"
        )
