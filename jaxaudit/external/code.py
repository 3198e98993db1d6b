"""Tells whether a user's function has changed, where it cannot be traced."""

import argparse
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import types
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import joblib
import numpy as np

_PLAIN = (bool, int, float, complex, str, bytes, type(None), range, PurePath, enum.Enum)
_SETTINGS = (argparse.Namespace, types.SimpleNamespace)


def fingerprint(function: Any) -> str:
    """Of its code, and of the functions, classes, settings and arrays that the code names.

    Functions and classes from other modules go by their names, and other objects are left out.
    """
    home = getattr(inspect.unwrap(getattr(function, "func", function)), "__module__", None)
    digest = hashlib.sha256()
    for part in _parts(function, home, {}):
        digest.update(part.encode(errors="replace") + b"\0")
    return digest.hexdigest()[:32]


def _parts(value: Any, home: str | None, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, tuple) or id(value) not in seen:
        seen[id(value)] = value  # Kept, so that no other object takes its id.
        for inner in _contents(value, home):
            yield from _parts(inner, home, seen)


def _contents(value: Any, home: str | None) -> list[Any]:
    if inspect.ismodule(value):
        return []
    if isinstance(value, tuple | list):
        return [*value]
    if isinstance(value, Mapping):
        return [*value.items()]
    if isinstance(value, set | frozenset):
        return sorted(repr(member) for member in value if isinstance(member, _PLAIN))
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if hasattr(type(value), "__array__"):
        with contextlib.suppress(TypeError, RuntimeError):  # It is on a GPU, or has a gradient.
            return [joblib.hash(np.asarray(value))]
    value = inspect.unwrap(value) if callable(value) else value
    is_own = getattr(value, "__module__", "") == home
    if inspect.isfunction(value) and is_own:
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *_named(value)]
    if inspect.isclass(value) and is_own:
        return [
            member for name, member in vars(value).items() if callable(member) or name[0] != "_"
        ]
    if inspect.isroutine(value) or inspect.isclass(value):
        return [getattr(value, "__qualname__", None)]
    if is_own or isinstance(value, _SETTINGS) or dataclasses.is_dataclass(value):
        return [type(value), getattr(value, "__dict__", None)]
    return []


def _named(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable is not set yet.
            yield cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes.extend(inner for inner in code.co_consts if isinstance(inner, types.CodeType))
        yield from (function.__globals__[n] for n in code.co_names if n in function.__globals__)
