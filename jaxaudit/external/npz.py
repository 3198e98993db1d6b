"""Reads scores from arrays, or from an .npz file of them."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxaudit.data import memory
from jaxaudit.errors import InputError
from jaxaudit.external.score_matrix import ScoreMatrix, as_signs, check_bytes, check_size
from jaxaudit.storage import npz

_NAMES = ("scores", "signs", "utility", "reference")
_BY_RUN = ("scores", "signs")  # A single run may leave out their first axis.


def read_npz(path: Path) -> ScoreMatrix:
    def check(headers: Mapping[str, npz.Header]) -> None:
        if "scores" not in headers:
            found = ", ".join(map(repr, [*headers][:8])) or "nothing"
            raise InputError(f"{path} holds {found}; name the arrays scores and signs")
        _check_layout(path, headers)
        check_bytes(path, sum(header.nbytes for header in headers.values()))

    with memory.holding(path):
        try:
            return from_arrays(path, npz.read(path, _NAMES, check))
        except npz.Unreadable as error:
            raise InputError(
                f"cannot read {path} ({error}); "
                "save it with numpy.savez(path, scores=..., signs=...)"
            ) from error


def from_arrays(where: object, given: Mapping[str, Any]) -> ScoreMatrix:
    try:
        arrays = {name: np.asarray(values) for name, values in given.items()}
    except ValueError as error:
        raise InputError(
            f"{where} has rows of unequal length; give every run all its scores"
        ) from error
    _check_layout(where, {name: (array.shape, array.dtype) for name, array in arrays.items()})
    if arrays["scores"].ndim == 1:
        arrays |= {name: np.atleast_2d(arrays[name]) for name in _BY_RUN if name in arrays}
    if "reference" in arrays and not np.isfinite(arrays["reference"]).any():
        raise InputError(f"reference in {where} has no finite score; mend it or leave it out")
    scores = arrays["scores"].reshape(len(arrays["scores"]), -1)
    return ScoreMatrix(
        scores=scores.astype(np.promote_types(scores.dtype, np.float32), copy=False),
        signs=as_signs(where, arrays["signs"]) if "signs" in arrays else None,
        runs=np.arange(len(scores)),
        examples=np.arange(arrays["scores"].shape[1]),
        utility=np.ravel(arrays["utility"]) if "utility" in arrays else None,
        reference=arrays["reference"].astype(np.float64).ravel() if "reference" in arrays else None,
    )


def _check_layout(where: object, headers: Mapping[str, tuple[tuple[int, ...], np.dtype]]) -> None:
    for name, (_, dtype) in headers.items():
        if dtype.kind not in "biuf":
            kind = "pickled objects, which could run code" if dtype.hasobject else f"{dtype}"
            raise InputError(f"{name} in {where} holds {kind}; save an array of plain numbers")
    shapes = {name: shape for name, (shape, _) in headers.items()}
    if len(shapes["scores"]) == 1:
        shapes |= {name: (1, *shapes[name]) for name in _BY_RUN if len(shapes.get(name, ())) == 1}
    shape = shapes["scores"]
    if len(shape) < 2 or min(shape) < 1:
        raise InputError(f"scores in {where} has shape {list(shape)}; give [runs, examples]")
    runs, examples = shape[0], math.prod(shape[1:])
    check_size(where, runs, examples)
    signs = shapes.get("signs", (runs, 1))
    if len(signs) != 2 or signs[0] != runs or signs[1] < 1 or shape[1] % signs[1]:
        raise InputError(
            f"scores in {where} has shape {list(shape)} and signs {list(signs)}; "
            "give [runs, examples] and [runs, m], with as many examples for each of the m batches"
        )
    if shapes.get("reference", shape[1:]) not in (shape[1:], (1, *shape[1:])):
        raise InputError(
            f"reference in {where} has shape {list(shapes['reference'])}; "
            f"give one model's scores, of shape {list(shape[1:])}"
        )
    if (shapes.get("utility", (runs,)) or (1,)) != (runs,):
        raise InputError(f"utility in {where} is not of shape [{runs}]; give one number a run")
