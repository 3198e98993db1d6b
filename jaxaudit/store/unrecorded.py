"""Recognises the reports of version 0.1.0, which kept no record of the files that it wrote.

The JSON and the page have a fixed form. The page embeds each figure, and the JSON has each value
of the table, so an edited figure or table is not taken for ours.
"""

import base64
import contextlib
import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from jaxaudit.storage import files
from jaxaudit.storage.places import Place

_KEYS = {"report": {"results", "unfinished", "confidence"}, "power": {"sizes", "is_estimate"}}
_FIGURES = {
    "report": "epsilon utility overlaps roc delta steps sweep tradeoff designs",
    "power": "power-calibration power-evaluation power-guesses power-compute power-split",
}
_PAGE = re.compile(
    r"<!doctype html>\n.*? · jaxaudit</title>\n.*</main>\n</body>\n</html>".encode(), re.DOTALL
)
_COLUMNS = (
    "method|step|epsilon(_.+)?|delta|.+_utility|collapsed|ceiling|certified_epsilon|verdict|"
    "chernoff|median|pairwise|one_sided|mu|rho|auc(_retrained)?|tpr_at_.+|diverged|attack|scale|"
    "test|design|privleak|muse|perplexity|units|interval_.+|excess_.+|"
    "source|calibration|evaluation|seconds|low|typical|high"
)


def find(directory: Place, kind: str) -> dict[str, bytes]:
    """The files of such a report in `directory`, by name. `kind` is "report" or "power"."""

    def read(name: str) -> bytes:
        return (directory / name).read_plain() or b""

    found = {}
    if _PAGE.fullmatch(page := read(f"{kind}.html")):
        found[f"{kind}.html"] = page
        for name in (f"figures/{figure}.svg" for figure in _FIGURES[kind].split()):
            if b'base64,%b"' % base64.b64encode(svg := read(name)) in page:
                found[name] = svg
    with contextlib.suppress(ValueError, RecursionError, csv.Error):
        values = json.loads(text := read(f"{kind}.json"))
        is_ours = isinstance(values, dict) and values.keys() >= _KEYS[kind]
        if is_ours and files.as_json(values) == text:
            found[f"{kind}.json"] = text
            if _is_table_of(values, table := read(f"{kind}.csv")):
                found[f"{kind}.csv"] = table
    return found


def _is_table_of(values: Any, table: bytes) -> bool:
    header, *rows = csv.reader(io.StringIO(table.decode("utf-8-sig"), newline=""))
    known = {"", *(_as_value(str(leaf)) for leaf in _leaves(values))}
    return (
        table.startswith('\ufeff"'.encode())
        and all(re.fullmatch(_COLUMNS, column) for column in header)
        and all(
            # Only a table of power has these two columns, and its JSON lacks them.
            column in ("source", "seconds") or _as_value(cell) in known
            for row in rows
            for column, cell in zip(header, row, strict=True)
        )
    )


def _as_value(cell: str) -> float | str:
    text = cell.lstrip("'")  # The table puts one before what a spreadsheet would run.
    with contextlib.suppress(ValueError):
        return float(text)
    return text


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from _leaves(branch)
    else:
        yield tree
