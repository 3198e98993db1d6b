"""The real command, in a process of its own that meets some trouble."""

import json
import os
import re
import sys

import numpy as np

from tests import tiny

PATIENCE = 600
STOPPED = "interrupted; the same command goes on"
_PROGRESS = r"(?m)^(compiling for .*| *\d+% done in .*)\n"
_MAIN = """
import itertools, os, resource, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
{}
from jaxaudit.cli import main
sys.exit(main())
"""


def limit(name, size):
    return f"resource.setrlimit(resource.RLIMIT_{name}, ({int(size)}, {int(size)}))"


def signal_at(name, events, pattern, count=1):
    """Sends the signal just before the `count`th of these audit events that names `pattern`."""
    return f"""
import re
seen = itertools.count(1)
def hook(event, arguments):
    if event in {events!r} and any(re.search({pattern!r}, str(a)) for a in arguments[:2]):
        if next(seen) == {count}:
            os.kill(os.getpid(), signal.{name})
sys.addaudithook(hook)
"""


def start(*arguments, first="", prefix=(), env=None, **streams):
    """Spawns `jaxaudit ARGUMENTS` after the code `first`."""
    # Trouble must not cut short a file that other tests share.
    careful = {"PYTHONDONTWRITEBYTECODE": "1", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "1e9"}
    return tiny.spawn(
        [*prefix, sys.executable, "-c", _MAIN.format(first), *arguments],
        env=os.environ | careful | {"JAX_NUM_CPU_DEVICES": "1"} | (env or {}),
        **streams,
    )


def finish(process):
    """The exit status, standard output, and standard error without the progress."""
    out, err = process.communicate(timeout=PATIENCE)
    return process.returncode, out, re.sub(_PROGRESS, "", err or "")


def run(*arguments, **trouble):
    with start(*arguments, **trouble) as process:
        return finish(process)


def assert_one_line(outcome, status, message):
    assert (outcome[0], outcome[1] or "") == (status, ""), outcome[2]
    assert re.fullmatch(f"error: .*{message}.*\n", re.sub(_PROGRESS, "", outcome[2])), outcome[2]


def chunks(out):
    """Each finished chunk's bytes."""
    return {path: path.read_bytes() for path in out.glob("scores/*/[!.]*.npz")}


def rows(out):
    """All that is stored of each method's each run but its time, read without the product."""
    found = {}
    for path in chunks(out):
        with np.load(path) as file:
            kept = {name: file[name] for name in file if name not in ("owner", "seconds")}
        for row, run in enumerate(kept["runs"].tolist()):
            key = path.parent.relative_to(out), *run
            assert key not in found, "a finished run was computed again"
            found[key] = {name: values[row].tobytes() for name, values in kept.items()}
    return found


def _timeless(out):
    def without_time(entries):
        return {key: value for key, value in entries.items() if "seconds" not in key}

    return json.loads((out / "report.json").read_text(), object_hook=without_time)


def assert_unbroken(out, whole):
    """`out` has the very scores and report of `whole`, and nothing left over."""
    assert rows(out) == rows(whole) != {}
    assert _timeless(out) == _timeless(whole)
    assert (out / "report.html").exists()
    assert not [*out.rglob(".*"), *out.rglob("checkpoints")]
