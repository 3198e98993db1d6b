"""Scores from arrays, or from an .npz file of them."""

import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxaudit.errors import InputError, first_line
from jaxaudit.external.sheets import Sheet, as_signs, check_bytes, check_size

_NAMES = ("scores", "signs", "utility")


def read_npz(path: Path) -> Sheet:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(member.filename).stem: member for member in archive.infolist()}
            if "scores" not in members:
                found = ", ".join(map(repr, [*members][:8])) or "nothing"
                raise InputError(f"{path} holds {found}; name the arrays scores and signs")
            wanted = {name: members[name] for name in _NAMES if name in members}
            check_bytes(path, sum(member.file_size for member in wanted.values()))
            # Every header first: a few bytes of one can ask for any amount of memory.
            _check_layout(path, {name: _header(archive, m) for name, m in wanted.items()})
            arrays = {name: _array(archive, member) for name, member in wanted.items()}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"cannot read {path} ({first_line(error)}); "
            "save it with numpy.savez(path, scores=..., signs=...)"
        ) from error
    return from_arrays(path, arrays)


def from_arrays(where: object, given: Mapping[str, Any]) -> Sheet:
    try:
        arrays = {name: np.asarray(values) for name, values in given.items()}
    except ValueError as error:
        raise InputError(
            f"{where} has rows of unequal length; give every run all its scores"
        ) from error
    _check_layout(where, {name: (array.shape, array.dtype) for name, array in arrays.items()})
    scores = arrays["scores"].reshape(len(arrays["scores"]), -1)
    return Sheet(
        scores=scores.astype(np.promote_types(scores.dtype, np.float32), copy=False),
        signs=as_signs(where, arrays["signs"]) if "signs" in arrays else None,
        runs=np.arange(len(scores)),
        examples=np.arange(arrays["scores"].shape[1]),
        utility=arrays.get("utility"),
    )


def _header(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(member) as file:
        is_first = np.lib.format.read_magic(file) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read(file)
    return shape, dtype


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _check_layout(where: object, headers: Mapping[str, tuple[tuple[int, ...], np.dtype]]) -> None:
    for name, (_, dtype) in headers.items():
        if dtype.kind not in "biuf":
            kind = "pickled objects, which could run code" if dtype.hasobject else f"{dtype}"
            raise InputError(f"{name} in {where} holds {kind}; save an array of plain numbers")
    shape = headers["scores"][0]
    if len(shape) < 2 or min(shape) < 1:
        raise InputError(f"scores in {where} has shape {list(shape)}; give [runs, examples]")
    runs, examples = shape[0], math.prod(shape[1:])
    check_size(where, runs, examples)
    signs = headers["signs"][0] if "signs" in headers else (runs, 1)
    if len(signs) != 2 or signs[0] != runs or signs[1] < 1 or shape[1] % signs[1]:
        raise InputError(
            f"scores in {where} has shape {list(shape)} and signs {list(signs)}; "
            "give [runs, examples] and [runs, m], with as many examples for each of the m batches"
        )
    if "utility" in headers and headers["utility"][0] != (runs,):
        raise InputError(f"utility in {where} is not of shape [{runs}]; give one number a run")
