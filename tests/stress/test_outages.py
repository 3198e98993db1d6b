"""Real processes on a real S3 server, which are killed or paused while it comes and goes."""

import os
import signal
import time

import pytest

import jaxaudit as ja
from jaxaudit.storage import files
from jaxaudit.storage.places import locate
from tests import buckets, tiny
from tests.replicas.test_hosts import hosts
from tests.stress import trouble

pytestmark = pytest.mark.long
QUICK = "from jaxaudit.storage import leases\nleases.PULSE_SECONDS = 0.5\n"
# It lives on, and waits for SIGCONT before it stores its scores.
SLOW = f"""
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
{QUICK}
from jaxaudit.store import chunks
write = chunks.write
chunks.write = lambda *arguments: (signal.sigwait([signal.SIGCONT]), write(*arguments))
"""


def signal_before(name, part, count):
    """Sends the signal just before the `count`th upload whose name has `part`."""
    return f"""{QUICK}
from obstore.store import S3Store
put, seen = S3Store.put, itertools.count(1)
def signalling(store, key, *arguments, **options):
    if {part!r} in key and next(seen) == {count}:
        os.kill(os.getpid(), signal.{name})
    return put(store, key, *arguments, **options)
S3Store.put = signalling
"""


def wait_for_pause(process):
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    assert process.poll() is None, process.stderr.read()


def downloaded(bucket, folder):
    contents = buckets.contents(bucket)
    assert not any(b"of-the-tests" in content for content in contents.values())
    files.replace_all(folder, contents)
    return folder


@pytest.mark.parametrize("job", ["run"], indirect=True)
def test_two_shards_a_kill_and_an_outage_give_the_report_of_a_local_run(
    job, bucket, minio, tmp_path
):
    def shard(name, first):
        return trouble.start(*job.arguments, "--out", bucket, "--shard", name, first=first)

    with shard("0/2", signal_before("SIGSTOP", "/scores/", 2)) as steady:
        with shard("1/2", signal_before("SIGKILL", "/scores/", 4)) as killed:
            assert trouble.finish(killed)[0] == -signal.SIGKILL
        left = buckets.contents(bucket)
        assert any(name.startswith("locks/shard-1-of-2") for name in left)
        assert any(name.startswith("checkpoints/") for name in left)
        with shard("1/2", signal_before("SIGSTOP", "arrays.npz", 1)) as restarted:
            both = steady, restarted
            for process in both:  # Each is about to write, so the outage is sure to meet it.
                wait_for_pause(process)
            minio.stop()
            for process in both:
                process.send_signal(signal.SIGCONT)
            time.sleep(13)  # Four times as long as these leases last.
            minio.start()
            outcomes = [trouble.finish(process) for process in both]
    for status, out, err in outcomes:
        assert (status, err.count("is out of reach (no answer)")) == (0, 1), err
        assert "of-the-tests" not in out + err
    assert "seems to have died" in outcomes[1][2]
    out = downloaded(bucket, tmp_path)
    assert not (out / "locks").exists()
    assert ja.load_report(bucket) == ja.load_report(out)
    trouble.assert_unbroken(out, job.whole)


def test_a_second_writer_is_refused_but_replaces_one_that_is_frozen(scores, bucket):
    command = *scores, "--out", bucket
    with trouble.start(*command, first=SLOW) as first:
        buckets.wait_until(lambda: (locate(bucket) / "split.npz").exists())
        second = trouble.run(*command)
        trouble.assert_one_line(second, 2, "another process is writing")
        first.send_signal(signal.SIGSTOP)
        assert trouble.run(*command, "--claim", 1000, first=QUICK)[0] == 0
        before = buckets.contents(bucket)
        first.send_signal(signal.SIGCONT)
        trouble.assert_one_line(trouble.finish(first), 3, "another process took over")
    assert buckets.contents(bucket) == before


def test_hosts_share_a_bucket(recipe, reference, bucket):
    with hosts(recipe, [bucket] * 2) as processes:
        first, second = map(tiny.finish, processes)
    assert first[:2] == (0, buckets.contents(bucket)["report.json"].decode()), first[2]
    assert second == (0, "", "")
    tiny.assert_same_evidence(tiny.evidence(bucket), tiny.evidence(reference))
