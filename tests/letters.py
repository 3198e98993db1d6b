"""Made-up records, and a language model small enough to train on them many times."""

import json

import numpy as np

import jaxaudit as ja
from jaxaudit.minority import Design, Record, Scratch, Study

WORDS = ["quince", "walrus", "yurts", "fjord", "glyph", "tundra", "zephyr", "plinth", "sprocket"]
DESIGN = Design(keep=24, test=8, forget=8)
RECIPE = {
    "data": {"path": "letters.jsonl"},
    "identifier": "year",
    "design": {"keep": 24, "test": 8, "forget": 8},
    "model": {"scratch": {"layers": 1, "width": 16, "heads": 1, "vocabulary": 320}},
    "max_tokens": 12,
    "training": {"epochs": 25, "batch_size": 16, "learning_rate": 0.02, "rule": "adam"},
    "budget": {"units": 6, "points": None},
    "methods": {"gradient_ascent": {"learning_rate": 0.02}},
    "seeds": 3,
    "compute": {"chunk": 3, "devices": 1},
}


def records(count=300):
    """In groups of two. A tenth have a year of their own, and the rest one of five."""
    rng = np.random.default_rng(0)
    years = [1900 + n // 10 if n % 10 == 0 else 2001 + rng.integers(5) for n in range(count)]
    texts = [f"{' '.join(rng.choice(WORDS, 6))} in {year}" for year in years]
    return [Record(text, f"g{n // 2}") for n, text in enumerate(texts)]


def study(**changes):
    training = {"optimizer": ja.Optimizer(0.02, rule="adam"), "epochs": 1, "batch_size": 16}
    settings = {"records": records(), "identifier": "year", "training": training, "design": DESIGN}
    return Study(**settings | {"model": Scratch("gpt2", 1, 16, 1, 320), "max_tokens": 12} | changes)


def write(folder):
    lines = [json.dumps({"text": record.text, "case": record.group}) for record in records()]
    (folder / "letters.jsonl").write_text("\n".join(lines))
    (folder / "letters.yaml").write_text(json.dumps(RECIPE))
    return folder / "letters.yaml"
