"""Reads scores from CSV: one row for each run and example, in any order."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxaudit.data import tables
from jaxaudit.errors import InputError
from jaxaudit.external.score_matrix import UNNAMED, ScoreMatrix, as_signs, check_bytes, check_size
from jaxaudit.game.names import CONTROL_NAMES, check_name
from jaxaudit.sweeps import MAX_POINTS

# Each column, and the names that it goes by once case and punctuation are dropped.
_COLUMNS = {
    "run": ("run", "runid"),
    "example": ("example", "exampleid"),
    "score": ("score", "scores", "loss", "confidence", "logit", "logodds"),
    "sign": ("sign", "signs", "member", "ismember"),
    "batch": ("batch", "batchid"),
    "method": ("method",),
    "utility": ("utility",),
    "reference": ("reference", "referencescore"),
}
_REQUIRED, _NUMERIC = {"run", "example", "score"}, {"score", "utility", "reference"}
_MISSING = pa.array(["", "NA", "N/A", "#N/A", "<NA>", "na", "n/a", "null", "NULL", "None"])
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}(,\d{3})+$"
_SIGNS = {"1": 1, "+1": 1, "true": 1, "yes": 1, "in": 1, "0": 0, "false": 0, "no": 0, "out": 0}
_SIGNS |= {"-1": -1, "−1": -1}
_LONGEST_ID = 200


@dataclass(frozen=True)
class _Columns:
    path: Path
    values: dict[str, np.ndarray]  # [rows]: numbers, or codes of labels. Also the "line".
    labels: dict[str, list[str]]  # The text of each code.

    def describe(self, row: int) -> str:
        named = [name for name in ("method", "run", "example") if name in self.labels]
        return ", ".join(f"{name} {self.labels[name][self.values[name][row]]!r}" for name in named)


def read_table(path: Path) -> dict[str, ScoreMatrix]:
    """Returns each method's scores. Runs and examples are ordered by id, not by row."""
    with tables.reading(path, "an .npz file, or CSV in UTF-8"):
        columns = _read_columns(path)
    methods = columns.labels.get("method", [UNNAMED])
    methods = [name.lower() if name.lower() in CONTROL_NAMES else name for name in methods]
    for name in methods:
        check_name(name)
    if len({*methods}) < len(methods):
        raise InputError(f"{path} spells a control's name in two ways; keep one")
    (run_ids, runs), (example_ids, examples) = (_ordered(columns, c) for c in ("run", "example"))
    shape = len(methods), len(run_ids), len(example_ids)
    places = np.ravel_multi_index((columns.values.get("method", 0), runs, examples), shape)
    rows = _row_of_each_place(columns, places, shape, (methods, run_ids, example_ids))
    order, m = _by_batch(columns, rows)
    rows = rows[..., order]

    signs = utility = None
    if "sign" in columns.values:
        signs = _same_along_last_axis(
            columns, "sign", _signs(columns), rows.reshape(*shape[:2], m, -1)
        )
    if "utility" in columns.values:
        utility = _same_along_last_axis(columns, "utility", columns.values["utility"], rows)
    reference = None
    if "reference" in columns.values:
        by_example = rows.reshape(-1, rows.shape[-1]).T
        reference = _same_along_last_axis(
            columns, "reference", columns.values["reference"], by_example
        )
    return {
        name: ScoreMatrix(
            scores=columns.values["score"][rows[place]],
            signs=None if signs is None else signs[place],
            runs=run_ids,
            examples=example_ids[order],
            utility=None if utility is None else utility[place],
            reference=reference,
        )
        for place, name in sorted(enumerate(methods), key=lambda pair: _controls_first(pair[1]))
    }


def _read_columns(path: Path) -> _Columns:
    check_bytes(path, path.stat().st_size)
    codes: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(itertools.count().__next__))
    marks: dict[str, dict[str, str]] = defaultdict(dict)
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    for lines, block in _blocks(path):
        parts["line"].append(lines.astype(np.uint32))
        for name, cells in block.items():
            if name in _NUMERIC:
                values, found = _parse_numbers(path, name, cells, lines)
                marks[name] = found | marks[name]
            else:
                values = _encode_ids(path, name, cells, lines, codes[name])
            parts[name].append(values)
        methods = len(codes["method"]) if "method" in codes else 1
        if methods > MAX_POINTS:
            raise InputError(f"{path} has over {MAX_POINTS:,} methods; give fewer")
        # The rows so far already imply a whole grid, so a file past a limit is not read on.
        check_size(path, len(codes["run"]), len(codes["example"]), methods)
        check_size(path, 1, 1, sum(map(len, parts["line"])))
    for found in marks.values():
        if "comma" in found and ("point" in found or "decimal comma" not in found):
            raise InputError(
                f"{found['comma']}, whose comma may separate thousands or decimals; "
                "write decimal points and no other separator"
            )
    if not any(map(len, parts["line"])):
        raise InputError(f"{path} has a header and no rows; give one for each run and example")
    joined = {name: np.concatenate(parts.pop(name)) for name in [*parts]}
    return _Columns(path, joined, {name: [*ids] for name, ids in codes.items()})


def _blocks(path: Path) -> Iterator[tuple[np.ndarray, dict[str, pa.Array]]]:
    """Yields line numbers and the known columns, without blank rows and repeated headers."""
    header = tables.find_header(path, lambda cells: len(_REQUIRED & {*_known(cells)}) >= 2)
    if header is None:
        raise InputError(
            f"{path} has no header in its first {tables.HEADER_LINES} lines; "
            "name the columns run, example, score and sign"
        )
    places = _places(path, header.cells)
    no_ids = pa.array(["", header.cells[places["run"]].strip()])
    for lines, table in tables.read_columns(path, header):
        is_odd = pc.is_in(pc.utf8_trim(table[places["run"]], ' \t\ufeff"'), no_ids).to_numpy()
        keep, odd = ~is_odd, table.filter(is_odd).to_pydict().values()
        for row, *cells in zip(np.flatnonzero(is_odd), *odd, strict=True):
            keep[row] = bool("".join(cells).strip()) and not cells[places["run"]].strip()
            if cells[places["run"]].strip() and _known(cells) != _known(header.cells):
                raise InputError(
                    f"line {lines[row]:,} of {path} is another header; "
                    "give all rows the same columns"
                )
        yield lines[keep], {c: table[i].combine_chunks().filter(keep) for c, i in places.items()}


def _known(cells: list[str]) -> list[str | None]:
    """Returns the column that each cell of a header names, or None."""
    names = (re.sub(r"[^a-z0-9]", "", cell.lower()) for cell in cells)
    return [next((c for c, known in _COLUMNS.items() if name in known), None) for name in names]


def _places(path: Path, header: list[str]) -> dict[str, int]:
    """Returns each known column's place in the header."""
    columns = _known(header)
    for name in _COLUMNS:
        cells = [repr(cell.strip()) for cell, c in zip(header, columns, strict=True) if c == name]
        if len(cells) > 1:
            both = " and ".join(cells[:2])
            raise InputError(f"{path} has the columns {both}; keep one of them as the {name}")
        if not cells and name in _REQUIRED:
            raise InputError(f"{path} has no column named {name!r}; add it, or rename one")
    return {name: columns.index(name) for name in _COLUMNS if name in columns}


def _parse_numbers(
    path: Path, name: str, cells: pa.Array, lines: np.ndarray
) -> tuple[np.ndarray, dict[str, str]]:
    """Returns the numbers, and the first cell that has each kind of decimal mark.

    Only the whole column can tell whether the comma of 1,234 marks decimals or thousands.
    """

    def first(is_found: pa.Array) -> str:
        row = pc.index(is_found, True).as_py()
        return f"line {lines[row]:,} of {path} has the {name} {cells[row].as_py().strip()[:40]!r}"

    texts = pc.replace_substring(pc.utf8_trim_whitespace(cells), "−", "-")
    texts = pc.if_else(pc.is_in(texts, _MISSING), "nan", texts)
    marks = {"point": pc.match_substring(texts, "."), "comma": pc.match_substring(texts, ",")}
    if marks["comma"].true_count:
        is_grouped = pc.match_substring_regex(texts, _THOUSANDS)
        marks["decimal comma"] = pc.and_not(marks["comma"], is_grouped)
        texts = pc.replace_substring(texts, ",", ".")
    try:
        numbers = texts.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        where = first(pc.invert(pc.match_substring_regex(texts, _NUMBER)))
        raise InputError(f"{where}; give a plain number, or nothing where there is none") from None
    return numbers, {mark: first(found) for mark, found in marks.items() if found.true_count}


def _encode_ids(
    path: Path, name: str, cells: pa.Array, lines: np.ndarray, codes: dict[str, int]
) -> np.ndarray:
    """Returns each cell's number in `codes`, a defaultdict that numbers new ids as they come."""
    encoded = cells.dictionary_encode()
    ids, places = [*map(_as_id, encoded.dictionary.to_pylist())], encoded.indices.to_numpy()
    for place, text in enumerate(ids):
        if not 0 < len(text) <= _LONGEST_ID:
            fault = f"a {name} of over {_LONGEST_ID} characters" if text else f"no {name}"
            line = lines[np.argmax(places == place)]
            raise InputError(f"line {line:,} of {path} has {fault}; mend that row")
    return np.array([codes[text] for text in ids], np.int32)[places]


def _as_id(text: str) -> str:
    """Undoes how a spreadsheet or `savetxt` writes 7, as 7.0 or 7.000e+00. 7.000 may be 7000."""
    text = text.strip()
    if re.fullmatch(r"-?\d+[.,](0|00|0{4,}|\d+e\+\d\d)", text):
        number = float(text.replace(",", "."))
        return str(int(number)) if number.is_integer() else text
    return text


def _ordered(columns: _Columns, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns a column's ids in natural order (run2 before run10), and each row's place in it."""
    texts = columns.labels[name]
    if all(re.fullmatch(r"-?[0-9]{1,18}", text) for text in texts):
        ids, places = np.unique(np.array(texts).astype(np.int64), return_inverse=True)
        return ids, places[columns.values[name]]
    order = sorted(range(len(texts)), key=lambda code: _naturally(texts[code]))
    return np.array(texts)[order], np.argsort(order)[columns.values[name]]


def _naturally(text: str) -> tuple[list[int | str], str]:
    return [int(p) if i % 2 else p for i, p in enumerate(re.split(r"([0-9]+)", text))], text


def _controls_first(method: str) -> tuple[bool, bool, tuple[list[int | str], str]]:
    return method != "none", method != "retrain", _naturally(method)


def _row_of_each_place(
    columns: _Columns, places: np.ndarray, shape: tuple[int, int, int], ids: tuple
) -> np.ndarray:
    """Returns row numbers [methods, runs, examples], and refuses a missing or doubled row."""
    rows, lines = np.full(shape, -1, np.int32), columns.values["line"]
    rows.flat[places] = np.arange(len(places))
    if (overwritten := rows.flat[places] != np.arange(len(places))).any():
        first, second = np.flatnonzero(places == places[overwritten.argmax()])[:2]
        raise InputError(
            f"lines {lines[first]:,} and {lines[second]:,} of {columns.path} are both for "
            f"{columns.describe(first)}; a row is doubled, so keep one of them"
        )
    if missing := rows.size - len(places):
        place = np.unravel_index(rows.argmin(), shape)
        method, run, example = (str(names[i]) for names, i in zip(ids, place, strict=True))
        whose = f" of method {method!r}" if "method" in columns.labels else ""
        raise InputError(
            f"{columns.path} is missing {missing:,} rows, first for run {run!r} and example "
            f"{example!r}{whose}; give every run a row for every example, empty if it diverged"
        )
    return rows


def _by_batch(columns: _Columns, rows: np.ndarray) -> tuple[np.ndarray, int]:
    """Returns the order that puts each batch's examples together, and the number of batches."""
    if "batch" not in columns.values:
        return np.arange(rows.shape[-1]), rows.shape[-1]
    _, places = _ordered(columns, "batch")
    batches = _same_along_last_axis(columns, "batch", places, rows.reshape(-1, rows.shape[-1]).T)
    sizes = np.bincount(batches)
    if sizes.min() != sizes.max():
        raise InputError(
            f"the batches in {columns.path} have from {sizes.min():,} to {sizes.max():,} examples; "
            "give all the same number"
        )
    return np.argsort(batches, stable=True), len(sizes)


def _signs(columns: _Columns) -> np.ndarray:
    codes, texts = columns.values["sign"], columns.labels["sign"]
    for code, text in enumerate(texts):
        if text.lower() not in _SIGNS:
            line = columns.values["line"][np.argmax(codes == code)]
            raise InputError(
                f"line {line:,} of {columns.path} has the sign {text!r}; "
                "give 1 for an example that was trained on and forgotten, and -1 or 0 otherwise"
            )
    return as_signs(columns.path, np.array([_SIGNS[text.lower()] for text in texts]))[codes]


def _same_along_last_axis(
    columns: _Columns, name: str, values: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Returns the one value that the rows along the last axis of `rows` must share."""
    found = values[rows]
    differs = ~np.isclose(found, found[..., :1], rtol=0, atol=0, equal_nan=True)
    if differs.any():
        *group, other = np.unravel_index(differs.argmax(), differs.shape)
        first, second = columns.values["line"][rows[tuple(group)][[0, other]]]
        scope = {
            "sign": "a run's batch",
            "utility": "a run",
        }.get(name, "an example")
        raise InputError(
            f"lines {first:,} and {second:,} of {columns.path} differ in their {name}; "
            f"give {scope} the same one in all its rows"
        )
    return found[..., 0]
