"""Who may write to a folder: one process for each shard of the runs."""

import contextlib
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import filelock

from jaxaudit.errors import InputError, check_count

Item = TypeVar("Item")

_log = logging.getLogger(__name__)
_QUIET_SECONDS = 60.0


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


def path_of(directory: Path, shard: Shard) -> Path:
    return directory / f"shard-{shard.index}-of-{shard.count}.lock"


def held(directory: Path) -> set[Path]:
    """The shards' locks that live processes hold.

    The operating system frees a lock when its holder dies, so a kill leaves nothing stale.
    """
    return {path for path in directory.glob("shard-*.lock") if not _is_free(path)}


def claim(directory: Path, shard: Shard) -> filelock.BaseFileLock:
    """Locks `shard`, unless a live process has it or divides the runs another way."""
    if all(path.name.endswith(f"-of-{shard.count}.lock") for path in held(directory)):
        lock = filelock.FileLock(path_of(directory, shard), blocking=False)
        with contextlib.suppress(filelock.Timeout):
            lock.acquire()
            return lock
    raise InputError(
        f"another process is writing to {directory.parent}; "
        "wait for it to end or use another folder"
    )


@contextlib.contextmanager
def waiting_for(path: Path) -> Iterator[None]:
    """Holds the lock. Where `flock` is missing, a dead holder on another host never frees it."""
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=_QUIET_SECONDS)
    except filelock.Timeout:
        _log.warning("still waiting for %s; if no process writes there, delete that file", path)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _is_free(path: Path) -> bool:
    with contextlib.suppress(filelock.Timeout), filelock.FileLock(path, blocking=False):
        return True
    return False
