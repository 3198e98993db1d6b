"""Answers a challenge with scikit-learn. Only files pass between this program and jaxaudit.

jaxaudit challenge --examples 1797 --calibration-runs 16 --evaluation-runs 16 --out challenge
python examples/scikit_learn.py
jaxaudit analyze scores.csv --challenge challenge --out runs/scikit-learn
"""

import csv
import json
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

x, y = load_digits(return_X_y=True)
challenge = json.loads(Path("challenge/challenge.json").read_text())
retain, scored, test = challenge["retain"], challenge["score"], challenge["test"]


def train(rows, seed):
    classifier = SGDClassifier(alpha=1e-4, average=True, max_iter=10, tol=None, random_state=seed)
    return make_pipeline(Normalizer(), classifier).fit(x[rows], y[rows])


def released_models(run):
    model = train(retain + run["forget"], run["seed"])
    yield "none", model
    model[-1].partial_fit(model[:-1].transform(x[retain]), y[retain])
    yield "one more epoch", model
    yield "retrain", train(retain, run["seed"])


with Path("scores.csv").open("w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["method", "run", "example", "score", "utility"])
    for run in map(json.loads, Path("challenge/runs.jsonl").read_text().splitlines()):
        for method, model in released_models(run):
            margins = model.decision_function(x[scored])[range(len(scored)), y[scored]]
            accuracy = model.score(x[test], y[test])
            for example, margin in zip(scored, margins, strict=True):
                table.writerow([method, run["run"], example, margin, accuracy])
