"""Users' unmodified `nnx.Conv` models in the engine, beside the same models in a Python loop."""

import functools

import jax
import jax_loop
import product
import timing
from flax import nnx

from jaxaudit.selftest.workloads import Workload


def stack(*layers: dict, rngs: nnx.Rngs) -> nnx.Module:
    steps, channels = [], 3
    for layer in layers:
        steps += [nnx.Conv(channels, **layer, rngs=rngs), nnx.relu]
        channels = layer["out_features"]
    return nnx.Sequential(*steps, lambda x: x.mean((1, 2)), nnx.Linear(channels, 10, rngs=rngs))


def conv(width: int, side: int, **options: object) -> dict:
    return {"out_features": width, "kernel_size": (side, side), **options}


MODELS = {
    "TinyNet in stock layers": jax_loop.StockTinyNet,
    "narrow 3×3": functools.partial(stack, conv(16, 3), conv(16, 3), conv(32, 3)),
    "5×5, no padding": functools.partial(stack, *(conv(w, 5, padding="VALID") for w in (6, 16))),
    "strided": functools.partial(stack, *(conv(w, 3, strides=2) for w in (32, 64, 128))),
    "dilated": functools.partial(stack, conv(16, 3), conv(32, 3, kernel_dilation=2)),
    "depthwise and 1×1": functools.partial(
        stack, conv(32, 3, strides=2), conv(32, 3, feature_group_count=32), conv(64, 1)
    ),
    "grouped": functools.partial(stack, conv(32, 3, strides=2), conv(32, 3, feature_group_count=4)),
}


def main() -> None:
    print(timing.configure_jax())
    for name, model in MODELS.items():
        workload = Workload(model, (32, 32, 3), 10, batch_size=64, examples=256, epochs=1)
        contenders = {
            "jaxaudit": product.prepare(workload, jax.device_count())[0],
            "loop": jax_loop.prepare(name, workload),
        }
        for contender in contenders.values():
            contender.run()
        ours, loop = timing.median_rates(contenders, repeats=3).values()
        print(f"{name:<25}{ours:>9,.0f} against {loop:>9,.0f} examples/s: {ours / loop:.2f}×")


if __name__ == "__main__":
    main()
