"""Files that are whole or absent, whenever the process dies."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

_SCRATCH = f".{'[0-9a-f]' * 32}.tmp"


def scratch_name(path: Path) -> Path:
    """A hidden neighbour of `path` that no reader lists and no other writer uses."""
    return path.with_name(f".{uuid.uuid4().hex}.tmp")


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_name(path)
    try:
        with scratch.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_folder(path: Path) -> None:
    """Hides the folder before it empties it, so that half of it is never read."""
    scratch = scratch_name(path)
    with contextlib.suppress(FileNotFoundError):
        path.rename(scratch)
    shutil.rmtree(scratch, ignore_errors=True)


def remove_scratch(directory: Path) -> None:
    """Removes what killed writers left in `directory`. No live writer may be using it."""
    for path in directory.glob(_SCRATCH):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def write_all(directory: Path, contents: Mapping[str, bytes | None]) -> None:
    """Writes each file, or removes it where its content is None."""
    for name, content in contents.items():
        if content is None:
            (directory / name).unlink(missing_ok=True)
        else:
            with atomic(directory / name) as file:
                file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_all(path.parent, {path.name: as_json(value)})


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=2, allow_nan=False).encode() + b"\n"


def fingerprint(*values: Any) -> str:
    """Identifies JSON values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
