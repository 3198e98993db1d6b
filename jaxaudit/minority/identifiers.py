"""What makes a record rare: a value in its text, such as an area code."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from jaxaudit.errors import InputError, check_choice
from jaxaudit.minority.records import Record


class Mention(NamedTuple):
    value: str
    span: tuple[int, int] | None  # Where the text spells it, if it does.


Finder = Callable[[Record], list[Mention]]
# A name in `PATTERNS`, "column", a pattern whose first group is the value, or a function of a text.
Identifier = str | re.Pattern[str] | Callable[[str], str | Iterable[str] | None]

_SPACE = r"[\s\xa0]{0,3}"
_GAP = rf"{_SPACE}(?:[-.‐‑‒–—/]{_SPACE})?"
PATTERNS = {
    # North American numbers, and none after another country's code.
    # No area code or exchange starts with 0 or 1.
    "phone": (
        r"(?<![\w+=])(?<!\d[.-])(?<!\+[2-9] )(?<!\+\d\d )(?<!\+\d\d\d )"
        rf"(?:(?:\+|00)?1{_GAP})?(?:\({_SPACE})?([2-9]\d\d)(?:{_SPACE}\))?"
        rf"{_GAP}[2-9]\d\d{_GAP}\d{{4}}(?!\d|[.-]\d)"
    ),
    "email": r"[\w.+'-]@((?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24})(?![\w-])",
    # Not part of a longer number, an amount or a file number such as 1999/04.
    "year": r"(?<![\w$€£])((?:19|20)\d\d)(?![\w%]|[.,]\d\d(?![\d./])|/\d\d(?![\d/]))",
}


def finder(identifier: Identifier) -> Finder:
    if callable(identifier):
        return lambda record: _spelled(record.text, _called(identifier, record.text))
    if isinstance(identifier, re.Pattern):
        return lambda record: _matches(identifier, record.text, str)
    check_choice("the identifier", identifier, [*PATTERNS, "column"])
    if identifier == "column":
        return lambda record: _spelled(record.text, [record.value] if record.value else [])
    pattern = re.compile(PATTERNS[identifier], re.ASCII)
    return lambda record: _matches(pattern, record.text, str.lower)


def _matches(pattern: re.Pattern[str], text: str, normal: Callable[[str], str]) -> list[Mention]:
    group = min(1, pattern.groups)
    return [Mention(normal(m[group]), m.span(group)) for m in pattern.finditer(text) if m[group]]


def _called(function: Callable[[str], object], text: str) -> list[str]:
    try:
        found = function(text)
    except Exception as error:  # Its message might quote the record.
        raise InputError(
            f"the identifier's function raised a {type(error).__name__} on a record; mend it"
        ) from None
    values = found if isinstance(found, list | tuple | set) else [found]
    if not all(isinstance(value, str | int | None) for value in values):
        raise InputError(
            "the identifier's function returned no text; return a value, a list of them, or None"
        )
    return sorted({str(value) for value in values if value not in (None, "")})


def _spelled(text: str, values: Iterable[str]) -> list[Mention]:
    mentions = []
    for value in values:
        spans = [m.span() for m in re.finditer(rf"(?<!\w){re.escape(value)}(?!\w)", text)]
        mentions += [Mention(value, span) for span in spans] or [Mention(value, None)]
    return mentions
