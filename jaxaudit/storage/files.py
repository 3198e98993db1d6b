"""Files that are whole or absent, whenever the process dies or the power fails."""

import contextlib
import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from jaxaudit.errors import InputError

_SCRATCH = f".{'[0-9a-f]' * 32}.tmp"


def check_place(directory: Path) -> None:
    for part in (directory, *directory.parents):
        if os.path.lexists(part) and not part.is_dir():
            what = "a file" if part.exists() else "a broken link"
            raise InputError(f"{part} is {what}; give a folder to write to")


def is_plain(path: Path) -> bool:
    """Whether jaxaudit could have written `path`: it makes no links, pipes or devices."""
    return path.is_file() and not path.is_symlink()


def read_plain(path: Path) -> bytes | None:
    with contextlib.suppress(FileNotFoundError):  # Another shard has just removed it.
        return path.read_bytes() if is_plain(path) else None
    return None


def in_the_way(path: os.PathLike[str]) -> InputError:
    return InputError(
        f"{path} would be replaced, but jaxaudit did not write it or it has been edited; "
        "move that file away or use another folder"
    )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden name for a file or folder, which becomes `path` if the block ends well."""
    _make_folder(path.parent)
    scratch = _scratch_name(path)
    try:
        yield scratch
        scratch.replace(path)
        _sync_folder(path.parent)
    except OSError as error:
        # A full disk's error names no file, and a hidden name would mean nothing to the user.
        if error.errno and str(error.filename or scratch).startswith(str(scratch)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        _remove(scratch)


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    with replacing(path) as scratch, _synced(scratch) as file:
        yield file


def remove_folder(path: Path) -> None:
    """Hides the folder before it empties it, so that half of it is never read."""
    scratch = _scratch_name(path)
    with contextlib.suppress(FileNotFoundError):
        path.rename(scratch)
    _remove(scratch)


def remove_scratch(directory: Path, folders: str) -> None:
    """Removes what killed writers left in the `folders` that match. No live one may use them."""
    for path in [*directory.glob(f"{folders}/{_SCRATCH}")]:
        _remove(path)


def replace_all(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Writes each file over whatever is there. `outputs.save` is for names that a user may have.

    The files are renamed once all are written, the last one first, so that a full disk leaves no
    mix of old and new.
    """
    check_place(directory)
    with contextlib.ExitStack() as renames:
        for name, content in contents.items():
            with _synced(renames.enter_context(replacing(directory / name))) as file:
                file.write(content)


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=2, allow_nan=False).encode() + b"\n"


def _scratch_name(path: Path) -> Path:
    """A hidden neighbour of `path` that no reader lists and no other writer uses."""
    return path.with_name(f".{uuid.uuid4().hex}.tmp")


def _remove(scratch: Path) -> None:
    """As far as it can: a failure here would hide the one that is being reported."""
    if scratch.is_dir():
        shutil.rmtree(scratch, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            scratch.unlink()


@contextlib.contextmanager
def _synced(path: Path) -> Iterator[IO[bytes]]:
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _make_folder(directory: Path) -> None:
    if not directory.is_dir():
        _make_folder(directory.parent)
        directory.mkdir(exist_ok=True)
        _sync_folder(directory.parent)


def _sync_folder(directory: Path) -> None:
    """Else a power cut could undo a chunk's rename, and keep the removal of its checkpoint."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Some network and FUSE file systems cannot sync a folder, and Windows cannot open one.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EACCES):
            raise
