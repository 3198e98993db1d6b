"""kill -9, and two writers."""

import itertools
import os
import random
import shutil
import signal
import time
from concurrent.futures import Future

import pytest

import jaxaudit as ja
from tests import tiny
from tests.stress import trouble

pytestmark = pytest.mark.long
CHANGES = ["open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"]
EVERY_JOB = pytest.mark.parametrize("job", ["run", "minority", "analyze"], indirect=True)


def assert_no_wrong_report(jaxaudit, out, job):
    status, table, err = jaxaudit("report", out)
    if status:
        trouble.assert_one_line((status, table, err), 2, "finish")
    assert trouble.rows(out).items() <= trouble.rows(job.whole).items()


@EVERY_JOB
def test_kills_while_each_kind_of_file_is_written_lose_nothing(job, jaxaudit, tmp_path):
    rng, out = random.Random(0), tmp_path / "out"
    moments = [(["os.rename"], "manifest.json", 1), (["os.rename"], "split.npz", 1)]
    if job.arguments[0] != "analyze":
        moments += [(CHANGES, "/checkpoints/", rng.randint(1, 40)) for _ in range(3)]
    moments += [(["os.rename"], "/scores/", 1), (["os.rename"], r"report\.", 2)]
    for moment in moments:
        before, first = trouble.chunks(out), trouble.signal_at("SIGKILL", *moment)
        assert trouble.run(*job.arguments, "--out", out, first=first)[0] == -signal.SIGKILL, moment
        assert trouble.chunks(out).items() >= before.items()
        assert_no_wrong_report(jaxaudit, out, job)
    assert trouble.run(*job.arguments, "--out", out)[::2] == (0, "")
    trouble.assert_unbroken(out, job.whole)


@pytest.mark.parametrize("job", ["run"], indirect=True)
def test_kills_at_random_times_lose_nothing(job, jaxaudit, tmp_path):
    rng, out = random.Random(1), tmp_path / "out"
    for _ in range(6):
        before = trouble.chunks(out)
        with trouble.start(*job.arguments, "--out", out) as process:
            # From its first new chunk, so that a slow machine is not killed in its imports alone.
            while process.poll() is None and trouble.chunks(out).keys() == before.keys():
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.05))
        assert trouble.chunks(out).items() >= before.items()
        assert_no_wrong_report(jaxaudit, out, job)
    assert trouble.run(*job.arguments, "--out", out)[::2] == (0, "")
    trouble.assert_unbroken(out, job.whole)


def test_the_folder_resumes_from_every_state_that_it_passes_through(tmp_path, monkeypatch):
    """What a kill leaves is a copy of the folder, taken before any of its changes."""
    out, numbers = tmp_path / "whole", itertools.count()
    settings = {"compute": tiny.compute(chunk=6, checkpoint_seconds=0, keep_trained=True)}

    def copying_first(change):
        def changed(*arguments, **options):
            shutil.copytree(out, tmp_path / f"state-{next(numbers)}")
            return change(*arguments, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "rmdir"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        # A copy taken beside the thread that stores chunks could see files vanish.
        patch.setattr("concurrent.futures.ThreadPoolExecutor.submit", _at_once)
        tiny.audit(out, **settings)
    states = list(tmp_path.glob("state-*"))
    assert len(states) > 30
    for state in states:
        before = trouble.chunks(state)
        tiny.audit(state, **settings)
        assert trouble.chunks(state).items() >= before.items()
        trouble.assert_unbroken(state, out)


def _at_once(pool, function, *arguments, **options):
    future = Future()
    future.set_result(function(*arguments, **options))
    return future


@pytest.mark.parametrize("job", ["run", "analyze"], indirect=True)
def test_a_second_writer_is_refused_and_the_first_is_unharmed(job, tmp_path):
    command = *job.arguments, "--out", tmp_path
    pause = trouble.signal_at("SIGSTOP", ["os.rename"], "/scores/")
    with trouble.start(*command, first=pause) as first:
        os.waitid(os.P_PID, first.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        trouble.assert_one_line(trouble.run(*command), 2, "another process is writing")
        first.send_signal(signal.SIGCONT)
        assert trouble.finish(first)[::2] == (0, "")
    trouble.assert_unbroken(tmp_path, job.whole)


@pytest.mark.parametrize("job", ["run"], indirect=True)
def test_two_shards_that_start_together_make_one_audit(job, tmp_path):
    command = *job.arguments, "--out", tmp_path, "--shard"
    with trouble.start(*command, "0/2") as one, trouble.start(*command, "1/2") as other:
        assert [trouble.finish(process)[::2] for process in (one, other)] == [(0, "")] * 2
    assert (tmp_path / "report.json").exists()
    assert not ja.load_report(tmp_path).unfinished
    for method in ("none", "retrain", "finetune"):
        tiny.assert_same_evidence(tiny.evidence(tmp_path, method), tiny.evidence(job.whole, method))
