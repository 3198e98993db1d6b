"""What the store needs of a file system or a bucket."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import IO, Self

import numpy as np

from jaxaudit.errors import AuditError


@dataclass(frozen=True)
class Place(ABC):
    """A file or folder, which need not exist. `str` gives its name for messages.

    Attributes:
        guards: each is called before a change here or below, and raises to prevent it.
    """

    guards: tuple[Callable[[], None], ...] = field(
        default=(), kw_only=True, compare=False, repr=False
    )

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @abstractmethod
    def __fspath__(self) -> str: ...

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @abstractmethod
    def exists(self) -> bool:
        """Whether anything has this name by now, even if another host has just written it."""

    @abstractmethod
    def is_plain(self) -> bool:
        """Whether this is a file that jaxaudit could have written, and no folder or link."""

    @abstractmethod
    def check_folder(self) -> None:
        """Raises `InputError` if something keeps this from being a folder."""

    @abstractmethod
    def glob(self, pattern: str) -> list[Self]:
        """The files below that match `pattern`, in order. A `*` does not match a slash."""

    def gather(self, pattern: str) -> list[Self]:
        """Like `glob`, for files that will be read, perhaps many times."""
        return self.glob(pattern)

    @abstractmethod
    def has_only(self, names: Collection[str]) -> bool:
        """Whether this folder holds nothing but plain files with these relative paths."""

    @abstractmethod
    def read(self) -> bytes | None:
        """The file's contents, or None if it is absent."""

    def read_plain(self) -> bytes | None:
        """Like `read`, but None for anything that is not a plain file."""
        return self.read()

    @abstractmethod
    def arrays(self, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
        """Reads an .npz file. Raises `npz.Unreadable` if it is absent or damaged."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[IO[bytes]]:
        """Opens a file that takes this name, whole, only if the block ends well."""

    def write(self, content: bytes) -> None:
        self.parent.write_all({self.name: content})

    @abstractmethod
    def write_all(self, contents: Mapping[str, bytes]) -> None:
        """Writes files by relative path. Each is whole or as before, and the last appears first."""

    @abstractmethod
    def swap(self, old: bytes | None, new: bytes) -> None:
        """Writes `new`, but raises `AuditError` if the file no longer holds `old`."""

    @abstractmethod
    def replacing_folder(self) -> AbstractContextManager[Self]:
        """An empty folder to fill in place of this one.

        A bucket shows each file as soon as it is written. So write last, at the top of the folder,
        the file by which readers find it.
        """

    @abstractmethod
    def remove(self) -> None:
        """Removes this file, if it is there."""

    @abstractmethod
    def remove_folder(self) -> None:
        """Removes this folder. No file further down goes before those at its top."""

    @abstractmethod
    def remove_scratch(self, *folders: str) -> None:
        """Removes killed writers' partial files from the folders that match these patterns."""

    @abstractmethod
    def remove_empty(self, *folders: str) -> None:
        """Removes the empty folders that match these patterns."""

    def guarded(self, guard: Callable[[], None]) -> Self:
        return replace(self, guards=(*self.guards, guard))

    def _ask_guards(self) -> None:
        for guard in self.guards:
            guard()

    def _overtaken(self) -> AuditError:
        return AuditError(
            f"another process changed {self} while this one held its lock; "
            "the same command goes on from what is stored"
        )
