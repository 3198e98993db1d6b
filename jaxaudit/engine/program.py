"""One traced function, compiled for a chunk of replicas and run in segments."""

import math
import time
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxaudit.engine import branches, convolutions, jaxprs, products, segments
from jaxaudit.engine.defaults import default_settings
from jaxaudit.engine.layout import Layout

# Between segments the host reports progress, saves checkpoints and notices Ctrl-C.
SEGMENT_SECONDS = 2.0
_CPU_OPTIONS: dict[str, Any] = {
    # This pass drops optimisation barriers before fusion, which is what ours are there to stop.
    "xla_disable_hlo_passes": "cse_barrier_expander",
    # Level 3 takes twice as long to compile and runs no faster.
    "xla_backend_optimization_level": 2,
}
# These would move a callback out of the loop over replicas, which would then share its draws.
_HOISTING = ("while-loop-invariant-code-motion", "while-loop-expensive-invariant-code-motion")


class Snapshot(NamedTuple):
    """A chunk after `done` iterations. Each array of `state` is [replicas, ...]."""

    done: int
    state: list[Any]


class Program:
    """`function(replica, shared)` as `shard_map` over devices, of `scan` over rounds, of `vmap`."""

    def __init__(self, function: jaxprs.Traced, layout: Layout):
        self.function, self.layout = function, layout
        self.iterations = segments.count_iterations(function.jaxpr)
        self._state = _stacked(segments.state_shapes(function.jaxpr), layout)
        self._stride = 1
        self._compiled = self._compile()

    @property
    def device_bytes(self) -> int:
        """What one device holds while this runs, by the compiler's count."""
        use = self._compiled.memory_analysis()
        held = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
        return held + use.temp_size_in_bytes

    def run(
        self,
        replicas: Any,
        shared: Any,
        start: Snapshot | None = None,
        observe: Callable[[Snapshot], None] = lambda snapshot: None,
    ) -> Any:
        """The outputs for `replicas`. Both have a leading axis of `layout.size`.

        `observe` sees the end of each segment. The next segment reuses that snapshot's memory.
        """
        done, state = start or (0, self._zeros())
        state, replicas, shared = self._placed(state, replicas, shared)
        while True:
            stop = min(self.iterations, done + self._stride)
            began = time.perf_counter()
            state, outputs = jax.block_until_ready(
                self._compiled(state, replicas, shared, np.int32(done), np.int32(stop))
            )
            if stop - done == self._stride:
                # Growth is capped, as the next loop's iterations may cost more than this one's.
                growth = min(8.0, SEGMENT_SECONDS / (time.perf_counter() - began))
                self._stride = max(1, int(self._stride * growth))
            done = stop
            observe(Snapshot(done, state))
            if done == self.iterations:
                return jax.tree.unflatten(jax.tree.structure(self.function.output), outputs)

    def rounding(self, replicas: Any, shared: Any) -> int:
        """A checksum of the first replica after one iteration. Other arithmetic gives another."""
        placed = self._placed(self._zeros(), replicas, shared)
        state, _ = self._compiled(*placed, np.int32(0), np.int32(1))
        return zlib.crc32(b"".join(np.asarray(array)[0].tobytes() for array in state))

    def time(self, replicas: Any, shared: Any, trial_seconds: float) -> float:
        """Estimates the seconds that `run` takes, from its first iterations."""
        state, *inputs = self._placed(self._zeros(), replicas, shared)
        count, took = 1, None
        while True:
            began, is_warm = time.perf_counter(), took is not None
            state, _ = jax.block_until_ready(
                self._compiled(state, *inputs, np.int32(0), np.int32(count))
            )
            took = time.perf_counter() - began
            if is_warm and (took >= trial_seconds / 2 or count >= self.iterations):
                return took * max(1, self.iterations / count)
            if is_warm:
                count = min(self.iterations, math.ceil(count * min(8, trial_seconds / took)))

    def _zeros(self) -> list[Any]:
        # An accelerator's state may be gigabytes, and is not sent. A CPU is spared the compiling.
        if self.layout.platform == "cpu":
            return [np.zeros(array.shape, array.dtype) for array in self._state]
        return [jnp.zeros(a.shape, a.dtype, device=a.sharding) for a in self._state]

    def _placed(self, state: Any, replicas: Any, shared: Any) -> tuple[Any, Any, Any]:
        state, replicas = jax.device_put((state, jax.tree.leaves(replicas)), self.layout.split)
        return state, replicas, jax.device_put(jax.tree.leaves(shared), self.layout.copied)

    @default_settings()  # Programs are compiled in other threads.
    def _compile(self) -> Any:
        jitted, arguments = self.jitted()
        options = dict(_CPU_OPTIONS) if self.layout.platform == "cpu" else {}
        if self.function.alone and self.layout.platform == "gpu":
            options["xla_gpu_deterministic_ops"] = True  # Or sums come in another order each time.
        if self.function.calls_host:
            disabled = [options.get("xla_disable_hlo_passes"), *_HOISTING]
            options["xla_disable_hlo_passes"] = ",".join(filter(None, disabled))
        return jitted.lower(*arguments).compile(options or None)

    def jitted(self) -> tuple[Any, tuple[Any, ...]]:
        """Returns the function of a whole chunk, and the shapes of its arguments."""
        layout = self.layout
        # Even a vmap of one replica would turn its convolutions into grouped ones.
        # And under vmap, replicas would share a callback's draw if they gave it equal inputs.
        is_batched = layout.width > 1 and not (self.function.alone or self.function.calls_host)
        width = layout.width if is_batched else None
        if layout.platform == "cpu":
            jaxpr = products.lower(self.function.jaxpr)
        else:
            jaxpr = branches.lower(self.function.jaxpr, width or 1)
        jaxpr = convolutions.lower(jaxpr, layout.convolutions)

        def on_device(state: Any, replicas: Any, shared: Any, start: Any, stop: Any) -> Any:
            def one(own: Any) -> Any:
                return segments.run_segment(jaxpr, [*own[1], *shared], own[0], start, stop)

            return jax.lax.map(one, (state, replicas), batch_size=width)

        split, copied = layout.split.spec, layout.copied.spec
        # With check_vma on, gradients of values that replicas share are summed across devices.
        on_all = jax.shard_map(
            on_device,
            mesh=layout.split.mesh,
            in_specs=(split, split, copied, copied, copied),
            out_specs=split,
            check_vma=False,
        )
        replicas = _stacked(jax.tree.leaves(self.function.replica), layout)
        shared, position = (
            [jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=layout.copied) for a in leaves]
            for leaves in (jax.tree.leaves(self.function.shared), [np.int32(0)] * 2)
        )
        return jax.jit(on_all, donate_argnums=0), (self._state, replicas, shared, *position)


def _stacked(leaves: list[Any], layout: Layout) -> list[jax.ShapeDtypeStruct]:
    return [
        jax.ShapeDtypeStruct((layout.size, *leaf.shape), leaf.dtype, sharding=layout.split)
        for leaf in leaves
    ]
