"""How the `digits` audit's time and memory grow with its runs, and the cost of a large analysis."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def run_digits(runs: int, home: Path) -> tuple[float, float]:
    """Seconds and peak gigabytes of the whole command. Its compilation cache is in `home`."""
    out = tempfile.mkdtemp(dir=home)
    sizes = f"runs={{calibration: {runs // 2}, evaluation: {runs // 2}}}"
    command = [sys.executable, "-m", "jaxaudit", "run", "digits", "--out", out, "--set", sizes]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    environment = os.environ | {"XDG_CACHE_HOME": str(home)}
    began = time.perf_counter()
    _, status, usage = os.wait4(
        os.posix_spawn(sys.executable, command, environment, file_actions=quiet), 0
    )
    if status:
        sys.exit("the audit failed")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def time_analysis(m: int = 4500, runs: int = 500) -> float:
    """Seconds from scores to the report, with every choice, bound and diagnostic."""
    from jaxaudit import analyze

    rng = np.random.default_rng(0)
    signs = rng.permuted(np.tile(np.int8([1, -1]), (2 * runs, m // 2)), axis=1)
    scores = np.float32(0.3 * signs + rng.normal(size=signs.shape))
    began = time.perf_counter()
    analyze((scores, signs), calibration_runs=runs)
    return time.perf_counter() - began


def main() -> None:
    for runs in (128, 1280):
        with tempfile.TemporaryDirectory() as home:
            seconds, memory = run_digits(runs, Path(home))
        print(f"digits, {runs:,} runs, nothing cached: {seconds:.1f} s, {memory:.2f} GB at most")
    print(f"attack and bounds, m = 4,500 and Γ = L = 500: {time_analysis():.1f} s")


if __name__ == "__main__":
    main()
