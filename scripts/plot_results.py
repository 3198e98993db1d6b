"""Draws the figures of docs/results.md from the folders of scripts/experiments.

Usage: python scripts/plot_results.py AUDITS FIGURES
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from jaxaudit import bounds, research
from jaxaudit.attacks import batchwise, count_overlaps

BATCHES = {1: "uniform", 10: "batches-of-10", 50: "batches-of-50", 100: "six-batches"}
CONVEX = ("convex-output", "convex-output-logistic", "convex-newton", "convex-newton-logistic")
GUESSED = (20, 60, 100, 200, 300, 400, 500, 600)


def results(audit: Path) -> dict[str, dict]:
    return {
        row["method"]: row for row in json.loads((audit / "report.json").read_text())["results"]
    }


def bars(axes: plt.Axes, series: dict[str, dict[str, dict]], title: str) -> None:
    """Each series' ε, for the methods of the first."""
    methods = list(next(iter(series.values())))
    height = 0.8 / len(series)
    for place, (label, rows) in enumerate(series.items()):
        epsilons = [rows[method]["epsilon"] for method in methods]
        drawn = axes.barh(np.arange(len(methods)) + place * height, epsilons, height, label=label)
        axes.bar_label(drawn, fmt="%.1f", padding=2, fontsize=8)
    axes.set_yticks(np.arange(len(methods)) + 0.4 - height / 2, methods)
    axes.set(xlabel="ε_LB", title=title)
    axes.margins(x=0.12)
    axes.invert_yaxis()
    if len(series) > 1:
        axes.legend()


def heuristics(home: Path, left: plt.Axes, right: plt.Axes) -> None:
    bars(left, {pool: results(home / pool) for pool in ("adversarial", "uniform")}, "CIFAR-100")
    bars(right, {"roles": results(home / "shakespeare")}, "Shakespeare")


def certified(home: Path, left: plt.Axes, right: plt.Axes) -> None:
    few, many = results(home / "six-batches"), results(home / "uniform")
    bars(left, {"m = 6": few, "m = 600": many}, "Certified beside heuristic")
    for label, rows in {"m = 6": few, "m = 600": many}.items():
        steps = rows["uncertified"]["steps"]
        right.plot([s["step"] for s in steps], [s["epsilon"] for s in steps], "o-", label=label)
    right.set(xscale="log", xlabel="noisy step", ylabel="ε_LB", title="Uncertified clipping")
    right.set_ylim(bottom=0)
    right.legend()


def guesses(home: Path, left: plt.Axes, right: plt.Axes) -> None:
    """Every r on the same evaluation runs: each point is valid alone, and their maximum is not."""
    for size, name in BATCHES.items():
        stored = research.load_scores(home / name, "ascent")
        known, new = np.split(stored.scores.astype(float), [stored.calibration])
        signs, secrets = np.split(stored.signs, [stored.calibration])
        rs = tuple(count // size for count in GUESSED if count % (2 * size) == 0)
        # Ten evaluation runs throughout, as in the paper.
        overlaps = count_overlaps(batchwise(known, signs, new[:10]), secrets[:10], rs)
        for axes, bound in ((left, bounds.chernoff), (right, bounds.direct)):
            values = {r * size: bound(overlaps[r], m=signs.shape[1], r=r) for r in rs}
            print(f"B = {size}, {bound.__name__}:", {k: round(v, 2) for k, v in values.items()})
            axes.plot(list(values), list(values.values()), "o-", label=f"B = {size}")
    for axes, title in ((left, "The paper's Chernoff bound"), (right, "The sum test")):
        axes.set(xlabel="examples guessed, r · B", ylabel="ε_LB", title=title)
    right.legend()


def convex(home: Path, left: plt.Axes, right: plt.Axes) -> None:
    for name in CONVEX:
        rows = [row for row in results(home / name).values() if row["certificate"]]
        claimed, found = np.transpose([(r["certificate"]["epsilon"], r["epsilon"]) for r in rows])
        left.plot(claimed, found, "o-", label=name)
        right.plot(claimed, found / claimed, "o-")
    left.axhline(rows[0]["ceiling"], color="grey", linestyle=":", label="ceiling")
    right.axhline(1, color="grey", linestyle=":")
    left.set(xscale="log", xlabel="certified ε", ylabel="ε_LB")
    right.set(xscale="log", xlabel="certified ε", ylabel="ε_LB / certified ε")
    left.legend(fontsize=8)


def main() -> None:
    home, out = map(Path, sys.argv[1:])
    out.mkdir(parents=True, exist_ok=True)
    for draw in (heuristics, certified, guesses, convex):
        figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
        draw(home, *axes)
        figure.savefig(out / f"{draw.__name__}.png", dpi=90)


if __name__ == "__main__":
    main()
