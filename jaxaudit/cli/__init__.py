"""The `jaxaudit` command."""

import os
import sys

import typer

from jaxaudit.cli import process
from jaxaudit.cli.commands import app
from jaxaudit.errors import AuditError, InputError, first_line

BAD_INPUT, FAILURE = 2, 3
_INTERRUPTED = 130  # What Typer returns for Ctrl-C.


def main() -> int:
    """Runs the command. Every failure is one line on standard error and an exit status."""
    process.quiet_native_logs()
    try:
        status = app(standalone_mode=False)
    except Exception as error:
        if os.environ.get("JAXAUDIT_TRACEBACK"):
            raise
        return _fail(*_explain(error))
    if status == _INTERRUPTED:
        return _fail("interrupted; the same command goes on from what is stored", FAILURE)
    return status or 0


def _explain(error: Exception) -> tuple[str, int]:
    if isinstance(error, AuditError):
        return str(error), BAD_INPUT if isinstance(error, InputError) else FAILURE
    if isinstance(error, typer.TyperException):
        return f"{error.format_message()} See jaxaudit --help.", BAD_INPUT
    if isinstance(error, OSError):
        return f"{error}; once that is mended, the same command goes on", FAILURE
    return f"{first_line(error)} (JAXAUDIT_TRACEBACK=1 shows where)", FAILURE


def _fail(message: str, status: int) -> int:
    line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
    print(f"error: {line}", file=sys.stderr)
    return status
