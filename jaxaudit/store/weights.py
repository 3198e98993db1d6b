"""One host's arrays as an Orbax checkpoint.

Orbax's own handlers assume that all hosts save one model together. Under `jax.distributed` they
refuse a host's own JAX arrays, and silently write NumPy arrays on process 0 alone. Here each host
saves different replicas at its own pace, so it brings a handler of its own and waits for no other.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from jaxaudit.store import files

_FILE = "arrays.npz"


class _Handler(ocp.CheckpointHandler):
    def save(self, directory: Any, args: "_Save") -> None:
        # The .npy format would forget a type such as bfloat16.
        types = [array.dtype.name for array in args.arrays]
        with files.atomic(Path(directory) / _FILE) as file:
            np.savez(file, *args.arrays, allow_pickle=False, types=types)

    def restore(self, directory: Any, args: Any = None) -> list[np.ndarray]:
        with np.load(Path(directory) / _FILE, allow_pickle=False) as file:
            return [file[f"arr_{i}"].view(jnp.dtype(name)) for i, name in enumerate(file["types"])]


@ocp.args.register_with_handler(_Handler, for_save=True)
@dataclass
class _Save(ocp.args.CheckpointArgs):
    arrays: Sequence[np.ndarray]


@ocp.args.register_with_handler(_Handler, for_restore=True)
@dataclass
class _Restore(ocp.args.CheckpointArgs):
    pass


def save(path: Path, arrays: Sequence[np.ndarray]) -> None:
    with _checkpointer() as checkpointer:
        checkpointer.save(path.absolute(), args=_Save(arrays))


def restore(path: Path) -> list[np.ndarray]:
    with _checkpointer() as checkpointer:
        return checkpointer.restore(path.absolute(), args=_Restore())


def _checkpointer() -> Any:
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=me, active_processes={me}, barrier_sync_key_prefix=f"host{me}"
    )
    return contextlib.closing(ocp.Checkpointer(_Handler(), multiprocessing_options=alone))
