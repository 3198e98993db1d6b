"""Who may write to a folder: one process for each shard of the runs.

A lock is a `flock`, which the operating system frees when its holder dies. Where there is none
that all hosts see, it is a lease.
"""

import contextlib
import errno
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import filelock
import psutil

from jaxaudit.errors import InputError, check_count
from jaxaudit.storage import files, leases
from jaxaudit.storage.places import Local, Place

Item = TypeVar("Item")

MANIFEST = "manifest.lock"

_log = logging.getLogger(__name__)
_QUIET_SECONDS = 60.0
_SHARD_LOCK = re.compile(r"shard-\d+-of-\d+")
# Options of Lustre, NFS and SMB mounts under which one host does not see another's flock.
_LOCAL_FLOCK = {"localflock", "nolock", "local_lock=flock", "local_lock=all", "nobrl"}
# How a file system says that it has no flock. 524 is the kernel's own ENOTSUPP, as on Cray's DVS.
_NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, 524}


@dataclass(frozen=True)
class Shard:
    """Part `index`, counted from 0, of `count` parts of the runs."""

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        check_count("the number of shards", self.count, 1)
        check_count("the shard", self.index, 0, self.count - 1)

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    @classmethod
    def parse(cls, text: str) -> "Shard":
        if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
            raise InputError(f"the shard is {text!r}; give I/N with I from 0 to N - 1, such as 0/4")
        return cls(int(match[1]), int(match[2]))

    def divided(self, part: "Shard") -> "Shard":
        return Shard(self.index * part.count + part.index, self.count * part.count)

    def of(self, items: Sequence[Item]) -> Sequence[Item]:
        first, last = (len(items) * edge // self.count for edge in (self.index, self.index + 1))
        return items[first:last]


class Held(NamedTuple):
    """A lock that this process has. `confirm` raises if another process has taken it over."""

    release: Callable[[], None]
    confirm: Callable[[], None] = lambda: None


def outlast_killed(directory: Place, shard: Shard) -> None:
    """Waits until the leases that would keep `claim` from `shard` have expired, if they do."""
    if not leases.outlast(directory, lambda name: _is_rival(name, shard)):
        raise _in_use(directory)


def claim(directory: Place, shard: Shard) -> Held:
    """Locks `shard`, unless another process has it or divides the runs another way.

    The caller holds the manifest's lock, so that two claims never cross.
    """
    if any(_is_rival(name, shard) for name in _held(directory)):
        raise _in_use(directory)
    if not _uses_flock(directory):
        lease = leases.Lease(_anchored(directory), _name(shard))
        return Held(lease.release, lease.confirm)
    lock = _flock(Path(directory, f"{_name(shard)}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise _in_use(directory) from None
    return Held(lock.release)


def is_alone(directory: Place, shard: Shard) -> bool:
    """Whether no other shard can be writing. A lease counts until it has been seen to expire."""
    return _held(directory) <= {_name(shard)}


def was_claimed(directory: Place, shard: Shard) -> bool:
    return (directory / f"{_name(shard)}.lock").exists() or _name(shard) in _leased(directory)


@contextlib.contextmanager
def waiting_for(lock: Place) -> Iterator[Callable[[], None]]:
    """Holds the lock, however long that takes. Yields its `confirm`."""
    due = [time.monotonic() + _QUIET_SECONDS]

    def warn_once() -> None:
        if due and time.monotonic() >= due[0]:
            due.clear()
            _log.warning("still waiting for %s, which another process holds", lock)

    if _uses_flock(lock.parent):
        flock = _flock(Path(lock))
        while True:
            with contextlib.suppress(filelock.Timeout):
                flock.acquire(timeout=_QUIET_SECONDS)
                break
            warn_once()
        held = Held(flock.release)
    else:
        lease = leases.acquire(_anchored(lock.parent), lock.name.removesuffix(".lock"), warn_once)
        held = Held(lease.release, lease.confirm)
    try:
        yield held.confirm
    finally:
        held.release()


def _name(shard: Shard) -> str:
    return f"shard-{shard.index}-of-{shard.count}"


def _is_rival(name: str, shard: Shard) -> bool:
    is_sibling = name.endswith(f"-of-{shard.count}") and name != _name(shard)
    return bool(_SHARD_LOCK.fullmatch(name)) and not is_sibling


def _in_use(directory: Place) -> InputError:
    return InputError(
        f"another process is writing to {directory.parent}; "
        "wait for it to end or use another folder"
    )


def _held(directory: Place) -> set[str]:
    """The names of the shards' locks that are held."""
    if not _uses_flock(directory):
        return {name for name in _leased(directory) if _SHARD_LOCK.fullmatch(name)}
    paths = (path for path in Path(directory).glob("*.lock") if _SHARD_LOCK.fullmatch(path.stem))
    return {path.stem for path in paths if not _is_free(path)}


def _leased(directory: Place) -> set[str]:
    return {leases.lock_of(ticket) for ticket in leases.tickets(directory)}


def _anchored(directory: Place) -> Place:
    """A user's function may change the working folder while the lease's thread runs."""
    return Local(directory.path.absolute()) if isinstance(directory, Local) else directory


def _is_free(path: Path) -> bool:
    with contextlib.suppress(filelock.Timeout), _flock(path).acquire(blocking=False):
        return True
    return False


def _flock(path: Path) -> filelock.BaseFileLock:
    _check_ours(path)
    return filelock.FileLock(path)


def _check_ours(path: Path) -> None:
    # filelock may empty the file. One of its own is empty or starts with a process id.
    if path.is_symlink() or path.is_dir() or re.match(rb"\D", files.read_plain(path) or b""):
        raise files.in_the_way(path)


def _uses_flock(directory: Place) -> bool:
    """Not while anyone holds a lease there, whose host may have found no flock."""
    directory.check_folder()
    if not isinstance(directory, Local) or leases.tickets(directory):
        return False
    probe = directory.path / MANIFEST
    return not _has_local_flock(probe) and _has_flock(probe)


def _has_flock(path: Path) -> bool:
    """Asks the file system. filelock would turn to marker files, which outlive a killed job."""
    if os.name == "nt":
        return True  # Windows has locks that do the same.
    import fcntl

    _check_ours(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file, contextlib.suppress(BlockingIOError):
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _NO_FLOCK:
                return False
            raise
    return True


def _has_local_flock(path: Path) -> bool:
    options = {Path(mount.mountpoint): mount.opts for mount in psutil.disk_partitions(all=True)}
    nearest = next((options[part] for part in path.resolve().parents if part in options), "")
    return not _LOCAL_FLOCK.isdisjoint(nearest.split(","))
