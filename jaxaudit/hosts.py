"""Several processes on one audit. Replicas are independent, so hosts share only the folder."""

import jax
from jax.experimental import multihost_utils

from jaxaudit.errors import InputError
from jaxaudit.store import Folder, Shard


def own_shard(shard: Shard) -> Shard:
    """This process's part of `shard`, under `jax.distributed` or alone."""
    return shard.divided(Shard(jax.process_index(), jax.process_count()))


def wait_for_all(occasion: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(f"jaxaudit {occasion}")


def check_shared(folder: Folder, shard: Shard) -> None:
    """Refuses, before any training, hosts that each see a folder of their own."""
    wait_for_all("start")
    count = jax.process_count()
    if not all(folder.was_claimed(shard.divided(Shard(host, count))) for host in range(count)):
        raise InputError(
            f"the other hosts do not write to the same {folder.path}; "
            "give a folder on a file system that they share"
        )
