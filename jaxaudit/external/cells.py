"""The columns of a CSV file of scores, as people save it, read a block of rows at a time."""

import csv
import functools
import itertools
import operator
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxaudit.errors import InputError, first_line

# Each column, and the names that it goes by once case and punctuation are dropped.
COLUMNS = {
    "run": ("run", "runid"),
    "example": ("example", "exampleid"),
    "score": ("score", "scores", "loss", "confidence", "logit", "logodds"),
    "sign": ("sign", "signs", "member", "ismember"),
    "batch": ("batch", "batchid"),
    "method": ("method",),
    "utility": ("utility",),
}
NUMERIC = ("score", "utility")
_REQUIRED = ("run", "example", "score")
_HEADER_LINES, _LONGEST_LINE = 30, 100_000
_BLOCK_ROWS = 100_000
_MISSING = ("", "NA", "N/A", "#N/A", "<NA>", "na", "n/a", "null", "NULL", "None")
_GROUPED = r"[-+]?[1-9]\d{0,2}(,\d{3})+"


@dataclass(frozen=True)
class Header:
    line: int  # Counted from 1.
    separator: str
    cells: list[str]
    places: Mapping[str, int]


@dataclass
class Labels:
    """A column of ids, each stored once."""

    codes: dict[str, int] = field(default_factory=dict)

    def encode(self, cells: pd.Series) -> np.ndarray:
        places, texts = pd.factorize(cells)
        ids = map(_as_id, texts)
        return np.array([self.codes.setdefault(i, len(self.codes)) for i in ids], np.int32)[places]


@dataclass
class Numbers:
    """A column of numbers, with decimal points or decimal commas throughout."""

    path: Path
    name: str
    has_point: bool = False
    has_plain_comma: bool = False  # One that cannot be a separator of thousands.
    first_comma: tuple[int, str] | None = None

    def parse(self, cells: pd.Series) -> np.ndarray:
        """`cells` is indexed by line."""
        texts = cells.str.strip().str.replace("−", "-")
        texts = texts.mask(texts.isin(_MISSING), "nan")
        self.has_point |= bool(texts.str.contains(".", regex=False).any())
        if len(commas := texts[texts.str.contains(",", regex=False)]):
            self.first_comma = self.first_comma or (commas.index[0], commas.iloc[0])
            self.has_plain_comma |= not commas.str.fullmatch(_GROUPED).all()
            texts = texts.str.replace(",", ".")
        try:
            return texts.to_numpy(object).astype(np.float64)
        except ValueError:
            line = next(line for line, text in texts.items() if not _is_number(text))
            raise InputError(
                f"line {line:,} of {self.path} has the {self.name} {cells[line][:40]!r}; "
                "give a plain number, or nothing where there is none"
            ) from None

    def check_commas(self) -> None:
        if self.first_comma and (self.has_point or not self.has_plain_comma):
            line, text = self.first_comma
            raise InputError(
                f"line {line:,} of {self.path} has the {self.name} {text!r}, whose comma may "
                "separate thousands or decimals; write decimal points and no other separator"
            )


def read_blocks(path: Path) -> Iterator[pd.DataFrame]:
    """The known columns as text, indexed by line, without blank rows and repeated headers."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = iter(functools.partial(file.readline, _LONGEST_LINE), "")
            header = _find_header(path, lines)
            rows = _rows(path, lines, header)
            while block := dict(itertools.islice(rows, _BLOCK_ROWS)):
                yield pd.DataFrame([*block.values()], [*block], [*header.places], dtype=str)
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(
            f"cannot read {path} ({first_line(error)}); give an .npz file, or CSV in UTF-8"
        ) from error


def _rows(path: Path, lines: Iterator[str], header: Header) -> Iterator[tuple[int, Any]]:
    """pandas would fill a short row from its end, and so shift the fields that follow the gap."""
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    known, width = operator.itemgetter(*header.places.values()), len(header.cells)
    first, title = header.places["run"], header.cells[header.places["run"]]
    for cells in reader:
        line = header.line + reader.line_num
        if len(cells) != width or not cells[first].strip():
            if not "".join(cells).strip():
                continue
            if len(cells) < width or "".join(cells[width:]).strip():
                raise InputError(
                    f"line {line:,} of {path} has {len(cells):,} fields and the header has "
                    f"{width:,}; give every row as many"
                )
        if cells[first].lstrip("\ufeff") != title:
            yield line, known(cells)
        elif _simplified(cells) != _simplified(header.cells):
            raise InputError(
                f"line {line:,} of {path} is another header; give all rows the same columns"
            )


def _find_header(path: Path, lines: Iterator[str]) -> Header:
    """Takes the lines up to the header, and no more."""
    for number, line in enumerate(itertools.islice(lines, _HEADER_LINES), 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            found = {
                column: [place for place, name in enumerate(_simplified(cells)) if name in names]
                for column, names in COLUMNS.items()
            }
            if sum(bool(found[column]) for column in _REQUIRED) >= 2:
                return Header(number, separator, cells, _places(path, found, cells))
    raise InputError(
        f"{path} has no header in its first {_HEADER_LINES} lines; "
        "name the columns run, example, score and sign"
    )


def _simplified(cells: list[str]) -> list[str]:
    return [re.sub(r"[^a-z0-9]", "", cell.lower()) for cell in cells]


def _as_id(text: str) -> str:
    """A spreadsheet, or NumPy's savetxt, turns 7 into 7.0 or 7.000e+00. 7.000 may be thousands."""
    text = text.strip()
    if re.fullmatch(r"-?\d+[.,](0|00|0{4,}|\d+e\+\d\d)", text):
        number = float(text.replace(",", "."))
        return str(int(number)) if number.is_integer() else text
    return text


def _places(path: Path, found: Mapping[str, list[int]], cells: list[str]) -> dict[str, int]:
    for column, places in found.items():
        if len(places) > 1:
            both = " and ".join(repr(cells[place].strip()) for place in places[:2])
            raise InputError(f"{path} has the columns {both}; keep one of them as the {column}")
        if not places and column in _REQUIRED:
            raise InputError(f"{path} has no column named {column!r}; add it, or rename one")
    return {column: places[0] for column, places in found.items() if places}


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
