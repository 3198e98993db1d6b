"""How much sooner jaxaudit reaches the bound that the paper's audit gives in PyTorch.

Both audit fine-tuning on `cifar100-mlp`, without controls, as whole processes with nothing cached.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# The fewest of CHOICES that reached the paper's bound on all of PILOT_SEEDS, by --pilot.
RUNS = (0, 2)
CHOICES = ((0, 1), (0, 2), (0, 4), (0, 8), (0, 16), (16, 16), (64, 64))
PILOT_SEEDS = range(101, 106)
PEERS = {
    "eager, 2 at a time": ["--width", "2"],
    "eager, 8 at a time": ["--width", "8"],
    "compiled, 8 at a time": ["--width", "8", "--compile"],
}


def timed(*arguments: str) -> tuple[float, str]:
    """Runs Python with empty caches in an empty folder. Returns the seconds and the output."""
    with tempfile.TemporaryDirectory() as home:
        caches = ("XDG_CACHE_HOME", "JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
        environment = os.environ | dict.fromkeys(caches, home)
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *arguments], cwd=home, env=environment, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stderr)
        return time.perf_counter() - began, done.stdout


def paper(images: Path, seed: int, options: list[str]) -> dict[str, float]:
    program = Path(__file__).resolve().with_name("paper_in_pytorch.py")
    seconds, out = timed(str(program), str(images), "--seed", str(seed), *options)
    return {"seconds": seconds, "epsilon": float(out), "runs": 128}


def ours(images: Path, seed: int, runs: tuple[int, int]) -> dict[str, float]:
    settings = {
        "data": {"kind": "npz", "path": str(images)},
        "controls": False,
        "seed": seed,
        "runs": {"calibration": runs[0], "evaluation": runs[1]},
    }
    words = [word for key in settings for word in ("--set", f"{key}={json.dumps(settings[key])}")]
    seconds, out = timed("-m", "jaxaudit", "run", "cifar100-mlp", "--json", *words)
    (result,) = json.loads(out)["results"]
    return {"seconds": seconds, "epsilon": result["epsilon"], "runs": sum(runs)}


def pilot(images: Path) -> None:
    targets = {seed: paper(images, seed, [])["epsilon"] for seed in PILOT_SEEDS}
    print("the paper's bounds:", targets, flush=True)
    for runs in CHOICES:
        if all(ours(images, seed, runs)["epsilon"] >= targets[seed] for seed in targets):
            print("calibration and evaluation runs that reach them all:", runs)
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True, help="CIFAR-100 as .npz")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pilot", action="store_true", help="choose our runs, on other seeds")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    images = options.images.resolve()
    if options.pilot:
        return pilot(images)
    peers = {name: paper(images, options.seed, words) for name, words in PEERS.items()}
    best = min(peers.values(), key=lambda peer: peer["seconds"])
    repeats = [ours(images, options.seed, RUNS) for _ in range(3)]
    own = repeats[0] | {"seconds": statistics.median(each["seconds"] for each in repeats)}
    reached = own["epsilon"] >= best["epsilon"]
    ratio = best["seconds"] / own["seconds"] if reached else None
    text = sys.stderr if options.json else sys.stdout
    for name, row in ({"jaxaudit": own} | {f"PyTorch, {n}": peers[n] for n in peers}).items():
        words = f"ε ≥ {row['epsilon']:.2f} from {row['runs']} runs in {row['seconds']:.1f} s"
        print(f"{name:<32}{words}", file=text)
    print(f"{ratio:.2f} times sooner" if ratio else "the paper's bound is not reached", file=text)
    if options.json:
        print(json.dumps({"ratio": ratio, "reached": reached, "jaxaudit": own, "pytorch": peers}))
    return None


if __name__ == "__main__":
    main()
