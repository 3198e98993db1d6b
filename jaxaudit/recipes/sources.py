"""A recipe's `data` section."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from jaxaudit import data
from jaxaudit.data import Corpus, Data
from jaxaudit.recipes.sections import Section


class Digits(Section):
    kind: Literal["digits"]

    def load(self) -> Data:
        return data.load_digits()


class File(Section):
    path: Path


class Npz(File):
    kind: Literal["npz"]

    def load(self) -> Data:
        return data.load_npz(self.path.expanduser())


class Text(File):
    kind: Literal["text"]

    def load(self) -> Corpus:
        return data.load_text(self.path.expanduser())


class JsonLines(File):
    kind: Literal["jsonl"]
    text_key: str = "text"
    speaker_key: str = "speaker"

    def load(self) -> Corpus:
        path = self.path.expanduser()
        return data.load_jsonl(path, text_key=self.text_key, speaker_key=self.speaker_key)


class Expected(Section):
    """Sizes for a plan to assume before the download. For text, they count windows."""

    train: PositiveInt
    test: PositiveInt
    shape: tuple[PositiveInt, ...]
    classes: PositiveInt


class Tfds(Section):
    kind: Literal["tfds"]
    name: str
    directory: Path | None = None
    expect: Expected | None = None

    def load(self) -> Data | Corpus:
        return data.load_tfds(self.name, self.directory)


Source = Annotated[Digits | Npz | Text | JsonLines | Tfds, Field(discriminator="kind")]
