"""Training speed of jaxaudit beside a Python loop over jitted steps, and beside PyTorch."""

import argparse
import functools
import importlib.util
import json
import sys

import jax
import jax.numpy as jnp
import jax_loop
import language
import product
import timing
from workloads import WORKLOADS, Contender, Workload


def matrix_product_rate() -> float:
    """FLOP/s of a large float32 product on every device at once: the best of ten."""
    size = 1024 if jax.default_backend() == "cpu" else 8192
    mesh = jax.sharding.Mesh(jax.devices(), "devices")
    rows = jax.NamedSharding(mesh, jax.P("devices"))
    matrices = jnp.ones((jax.device_count(), size, size), device=rows) / size
    power = jax.jit(lambda a: jax.lax.fori_loop(0, 8, lambda _, b: a @ b, a))
    seconds = min(timing.timed(lambda: power(matrices).block_until_ready())[1] for _ in range(10))
    return 8 * 2 * size * matrices.size / seconds


def pytorch_contenders(workload: Workload, cores: int) -> dict[str, Contender]:
    """Both ways, warmed up, with vmap at the fastest of its widths."""
    if importlib.util.find_spec("torch") is None:
        print("PyTorch is left out; install jaxaudit[benchmark]", file=sys.stderr)
        return {}
    import pytorch

    pytorch.configure(cores)
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    single = pytorch.one_at_a_time(workload, device)
    single.run()
    widths = workload.vmap_widths[device != "cpu"]
    vmapped = [pytorch.vmapped(workload, device, width) for width in widths]
    best = max(vmapped, key=lambda c: max(timing.rate(c) for _ in range(min(3, len(widths)))))
    return {"pytorch_single": single, "pytorch_vmap": best}


def measure(workload: Workload, cores: int, peak: float, repeats: int) -> dict[str, object]:
    on_cpu = jax.default_backend() == "cpu"
    replicas = workload.replicas[not on_cpu] * jax.device_count()
    (ours, flops), compile_seconds = timing.timed(lambda: product.prepare(workload, replicas))
    contenders = {"jaxaudit": ours, "loop": jax_loop.prepare(workload)}
    for contender in contenders.values():
        contender.run()
    rates = timing.median_rates(contenders | pytorch_contenders(workload, cores), repeats)
    pytorch = [rate for name, rate in rates.items() if name.startswith("pytorch")]
    return {
        "workload": workload.name,
        "ratio_to_pytorch": rates["jaxaudit"] / max(pytorch) if pytorch else None,
        "ratio_to_loop": rates["jaxaudit"] / rates["loop"],
        "examples_per_second": rates,
        "replicas_per_second": {
            name: rate / (workload.examples * workload.epochs) for name, rate in rates.items()
        },
        "share_of_matrix_rate": rates["jaxaudit"] * flops / peak,
        "compile_seconds": compile_seconds,
    }


def measure_language(cores: int, peak: float, repeats: int) -> dict[str, object]:
    """Its examples are tokens."""
    (ours, flops), compile_seconds = timing.timed(
        lambda: language.in_the_engine(jax.device_count())
    )
    contenders = {"jaxaudit": ours}
    if importlib.util.find_spec("torch") and importlib.util.find_spec("transformers"):
        import pytorch

        pytorch.configure(cores)
        contenders["transformers"] = language.in_pytorch(
            "cpu" if jax.default_backend() == "cpu" else "cuda"
        )
    for contender in contenders.values():
        contender.run()
    rates = timing.median_rates(contenders, repeats)
    each = language.EXAMPLES * language.LENGTH
    return {
        "workload": language.NAME,
        "ratio_to_pytorch": rates["jaxaudit"] / rates["transformers"] if len(rates) > 1 else None,
        "ratio_to_loop": None,
        "examples_per_second": rates,
        "replicas_per_second": {name: rate / each for name, rate in rates.items()},
        "share_of_matrix_rate": rates["jaxaudit"] * flops / peak,
        "compile_seconds": compile_seconds,
    }


def describe(result: dict) -> str:
    ours = result["examples_per_second"]["jaxaudit"]
    heading = (
        f"{result['workload']}: {result['share_of_matrix_rate']:.0%} of the matrix-product rate, "
        f"compiled in {result['compile_seconds']:.1f} s"
    )
    rows = [
        f"  {name:<15}{rate:>12,.0f} examples/s{result['replicas_per_second'][name]:>9.3g} "
        f"replicas/s   jaxaudit is {ours / rate:.2f}×"
        for name, rate in result["examples_per_second"].items()
    ]
    return "\n".join([heading, *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    workloads = {w.name: functools.partial(measure, w) for w in WORKLOADS}
    workloads[language.NAME] = measure_language
    parser.add_argument("--workload", action="append", choices=workloads)
    parser.add_argument("--repeats", type=int, default=3, help="timings for each median")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()

    machine = timing.configure_jax()
    peak = matrix_product_rate()
    text = sys.stderr if options.json else sys.stdout
    print(f"{machine}, {peak / 1e9:.0f} GFLOP/s in a large matrix product", file=text)
    results = []
    for name in options.workload or workloads:
        results.append(workloads[name](machine["cores"], peak, options.repeats))
        print(describe(results[-1]), file=text, flush=True)
    if options.json:
        print(json.dumps({"machine": machine, "matrix_flops": peak, "results": results}, indent=2))


if __name__ == "__main__":
    main()
