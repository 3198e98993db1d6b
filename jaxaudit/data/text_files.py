"""Plain text and JSON Lines, in UTF-8, gzipped where the name ends in .gz."""

import gzip
import json
import zlib
from pathlib import Path

from jaxaudit.data.text import Corpus
from jaxaudit.errors import InputError, first_line

MAX_CHARACTERS = 500_000_000


def load_text(path: Path) -> Corpus:
    return Corpus.from_text(_read(path))


def load_jsonl(path: Path, *, text_key: str = "text", speaker_key: str = "speaker") -> Corpus:
    """One object a line. Either all of them name a speaker, or none does."""
    records = {
        number: _record(line, f"line {number:,} of {path}", text_key)
        for number, line in enumerate(_read(path).split("\n"), 1)
        if line.strip()
    }
    nameless = [number for number, record in records.items() if record.get(speaker_key) is None]
    if 0 < len(nameless) < len(records):
        raise InputError(f"line {nameless[0]:,} of {path} has no {speaker_key!r}; add one")
    speeches = [] if nameless else [(str(r[speaker_key]), r[text_key]) for r in records.values()]
    return Corpus("\n".join(record[text_key] for record in records.values()), speeches)


def _record(line: str, where: str, text_key: str) -> dict:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not JSON ({error}); give one object a line") from error
    if not isinstance(record, dict) or not isinstance(record.get(text_key), str):
        raise InputError(f"{where} has no text under {text_key!r}; add it or set data.text_key")
    return record


def _read(path: Path) -> str:
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"cannot read {path} ({first_line(error)}); give UTF-8 text") from error
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path} has over {MAX_CHARACTERS:,} characters; give a part of it")
    return text
