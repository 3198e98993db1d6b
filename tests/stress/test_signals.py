"""Ctrl-C and SIGTERM."""

import random
import signal
import time

import pytest

from tests.stress import trouble
from tests.stress.trouble import STOPPED, assert_one_line

# Each stands in for the first step of `jaxaudit report`. All but the last would never end.
_BUSY = """
import gc, hashlib, multiprocessing, threading, time
from jaxaudit.store import manifest

def spin():
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1, 2**20)

def in_native_code(folder):
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGTERM]).start()
    spin()

def in_a_collection(folder):
    gc.callbacks.append(lambda *_: signal.raise_signal(signal.SIGINT))
    gc.collect()
    gc.callbacks.clear()
    time.sleep(1e6)

def beside_a_thread(folder):
    threading.Thread(target=time.sleep, args=[1e6]).start()
    try:
        signal.raise_signal(signal.SIGTERM)
    finally:
        (folder / "cleaned").write(b"")

def ending_a_worker(folder):
    ours, theirs = multiprocessing.Pipe()
    work = lambda: (theirs.send(1), time.sleep(1e6))
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start(), ours.recv(), worker.terminate(), worker.join()
    time.sleep(0.5)
    raise OSError(f"worker {worker.exitcode}")

import jaxaudit.cli
jaxaudit.cli._SECONDS_TO_CLEAN_UP = %s
manifest.protocol_of = %s
"""


def test_ctrl_c_during_start_up():
    first = trouble.signal_at("SIGINT", ["import"], "^typer")
    assert_one_line(trouble.run("report", ".", first=first), 3, STOPPED)


@pytest.mark.parametrize("moment", ["in_native_code", "in_a_collection"])
def test_a_signal_that_python_would_not_act_on_stops_the_command(moment):
    assert_one_line(trouble.run("report", ".", first=_BUSY % (0.1, moment)), 3, STOPPED)


def test_a_signal_unwinds_the_command_and_waits_for_no_thread(tmp_path):
    outcome = trouble.run("report", tmp_path, first=_BUSY % (1e6, "beside_a_thread"))
    assert_one_line(outcome, 3, STOPPED)
    assert (tmp_path / "cleaned").exists()


def test_a_signal_to_a_users_worker_is_not_one_to_the_command():
    outcome = trouble.run("report", ".", first=_BUSY % (0, "ending_a_worker"))
    assert_one_line(outcome, 3, f"worker {-signal.SIGTERM}")


@pytest.mark.long
@pytest.mark.parametrize("job", ["run", "minority"], indirect=True)
def test_signals_at_any_stage_lose_nothing(job, tmp_path):
    rng, command = random.Random(0), (*job.arguments, "--out", tmp_path)
    for name, *moment in [
        ("SIGINT", ["import"], "^jaxlib", rng.randint(1, 20)),
        ("SIGTERM", ["import"], "^flax", rng.randint(1, 50)),
        ("SIGINT", ["os.rename"], "manifest.json"),
        ("SIGTERM", ["os.rename"], "index.json", 2),
        ("SIGINT", ["os.rename"], "/scores/", 2),
        ("SIGTERM", ["os.rename"], "report.html"),
    ]:
        before = trouble.chunks(tmp_path)
        assert_one_line(trouble.run(*command, first=trouble.signal_at(name, *moment)), 3, STOPPED)
        assert trouble.chunks(tmp_path).items() >= before.items()
    assert trouble.run(*command)[0] == 0
    trouble.assert_unbroken(tmp_path, job.whole)


@pytest.mark.long
def test_ctrl_c_during_a_compilation(recipe, tmp_path):
    deep = f"model.hidden={[7] * 60}"
    with trouble.start("run", recipe, "--out", tmp_path, "--set", deep) as process:
        assert process.stderr.readline().startswith("compiling")
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert_one_line(trouble.finish(process), 3, STOPPED)
