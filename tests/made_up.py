"""Scores and files that no training made."""

import numpy as np

from jaxaudit.research.mechanisms import draw_secrets


def leaky(runs=48, m=40, shift=0.5, size=1, seed=0):
    """Scores [runs, m · size] like log-odds, each with a mean and spread of its own, and signs."""
    rng = np.random.default_rng(seed)
    signs = draw_secrets(rng, runs, m)
    noise = shift * np.repeat(signs, size, 1) + rng.normal(size=(runs, m * size))
    return rng.normal(2, 1.5, m * size) + rng.uniform(0.5, 1.2, m * size) * noise, signs


def csv_rows(scores, signs):
    """The header, and a row of text for each run and example."""
    cells = np.ndindex(scores.shape)
    rows = [[str(i), str(j), repr(float(scores[i, j])), str(signs[i, j])] for i, j in cells]
    return [["run", "example", "score", "sign"], *rows]


def as_text(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)
