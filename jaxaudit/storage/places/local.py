"""A folder on a file system, which other hosts may share."""

import contextlib
import errno
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

import numpy as np

from jaxaudit.storage import files, npz
from jaxaudit.storage.places.interface import Place

_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)


@dataclass(frozen=True)
class Local(Place):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __fspath__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.parent)

    def exists(self) -> bool:
        return os.path.lexists(self.path) or self._exists_afresh()

    def is_plain(self) -> bool:
        return self.exists() and files.is_plain(self.path)

    def check_folder(self) -> None:
        files.check_place(self.path)

    def glob(self, pattern: str) -> list[Self]:
        found = sorted(self.path.glob(pattern)) if self.exists() else []
        return [replace(self, path=path) for path in found]

    def has_only(self, names: Collection[str]) -> bool:
        ours = {self.path / part for name in names for part in (Path(name), *Path(name).parents)}
        with contextlib.suppress(FileNotFoundError):  # Another shard has just removed it.
            return all(p in ours and not p.is_symlink() for p in (self.path, *self.path.rglob("*")))
        return True

    def read(self) -> bytes | None:
        for _ in range(2):
            try:
                return self.path.read_bytes()
            except OSError as error:
                if error.errno not in _GONE:
                    raise
            if not self._exists_afresh():
                break
        return None

    def read_plain(self) -> bytes | None:
        return self.read() if self.is_plain() else None

    def arrays(self, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
        if not self.exists():
            raise npz.Unreadable("it is absent")
        return npz.read(self.path, names)

    @contextlib.contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        with files.atomic(self.path) as file:
            yield file
            self._ask_guards()

    def write_all(self, contents: Mapping[str, bytes]) -> None:
        self._ask_guards()
        files.replace_all(self.path, contents)

    def swap(self, old: bytes | None, new: bytes) -> None:
        """A file system cannot compare and rename in one step, so the caller must hold a lock."""
        with self.writing() as file:
            file.write(new)
            if self.read() != old:
                raise self._overtaken()

    @contextlib.contextmanager
    def replacing_folder(self) -> Iterator[Self]:
        with files.replacing(self.path) as scratch:
            yield replace(self, path=scratch)
            self.remove_folder()

    def remove(self) -> None:
        self._ask_guards()
        self.path.unlink(missing_ok=True)

    def remove_folder(self) -> None:
        self._ask_guards()
        files.remove_folder(self.path)

    def remove_scratch(self, *folders: str) -> None:
        self._ask_guards()
        for folder in folders:
            files.remove_scratch(self.path, folder)

    def remove_empty(self, *folders: str) -> None:
        for path in [path for folder in folders for path in self.path.glob(folder)]:
            with contextlib.suppress(OSError):
                path.rmdir()

    def _exists_afresh(self) -> bool:
        """NFS remembers "no such file" for up to a minute, or until its folder is opened."""
        if self.path.parent == self.path or not self.parent.exists():
            return False
        with contextlib.suppress(OSError):
            os.scandir(self.path.parent).close()
        return os.path.lexists(self.path)
