"""Failures that the user can mend, and checks that raise them."""

import math
import numbers
import os
import re
from collections.abc import Collection
from pathlib import Path

__all__ = ["AuditError", "InputError", "check_amount", "check_count", "check_positive"]

# Path() folds a URL's two slashes into one. A single letter is a drive of Windows.
_URL = re.compile(r"\s*((?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+):(?:[/\\]|$)")


class AuditError(Exception):
    """A failure whose one-line message names the cause and the fix."""


class InputError(AuditError, ValueError):
    """A bad argument, recipe, data set or audit folder."""


def check_count(name: str, value: object, least: int, most: int | None = None) -> None:
    """Raises `InputError` for anything but an integer in a range.

    Args:
        name: the setting's name, for the message.
        value: what the user gave.
        least: the lowest allowed value.
        most: the highest, if there is one.
    """
    wanted = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or int(value) < least
        or (most is not None and int(value) > most)
    ):
        raise InputError(f"{name} is {value!r}; give a whole number {wanted}")


def check_amount(name: str, value: object) -> None:
    """Raises `InputError` for anything but a finite number of at least 0.

    Args:
        name: the setting's name, for the message.
        value: what the user gave.
    """
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} is {value!r}; give a finite number of at least 0")


def check_positive(name: str, value: float) -> float:
    """Raises `InputError` for anything but a finite number above 0.

    Args:
        name: the setting's name, for the message.
        value: what the user gave.

    Returns:
        `value`.
    """
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} is {value!r}; give a finite number above 0")
    return value


def check_seed(name: str, value: object) -> None:
    check_count(name, value, 0, 2**32 - 1)


def check_delta(delta: float) -> None:
    if not 0 <= delta < 1:
        raise InputError(f"delta is {delta}; give a value of at least 0 and below 1")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}; choose from {', '.join(choices)}")


def url_scheme(path: str | os.PathLike[str]) -> str | None:
    """The scheme of a URL, such as "s3", or None for a local path."""
    # A cloud library's path may download itself in __fspath__, and shows its URL as text.
    url = _URL.match(str(path)) or _URL.match(os.fspath(path))
    return url[1] if url else None


def local_path(path: str | os.PathLike[str]) -> Path:
    """The path that a user gave, with `~` expanded. A URL is refused."""
    if scheme := url_scheme(path):
        # The rest of a URL may hold a password or a token.
        raise InputError(
            f"{scheme}://… is a URL, and only audit folders and reports may be in a bucket; "
            "give a local path, and copy the files or mount the storage"
        )
    try:
        return Path(path).expanduser()
    except RuntimeError as error:
        if Path(path).exists():
            return Path(path)
        raise InputError(f"{path} starts with an unknown home folder; give a full path") from error


def first_line(error: BaseException) -> str:
    """Another library's error, cut down to fit inside one of ours."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
