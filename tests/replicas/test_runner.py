"""Checkpoints, kept replicas and running out of memory."""

import contextlib
import errno
import itertools
import time

import jax
import numpy as np
import pytest

import jaxaudit as ja
from jaxaudit.engine import Layout, Program
from jaxaudit.store import Folder
from jaxaudit.store.snapshots import Snapshots
from tests import buckets, tiny

EAGER = tiny.compute(checkpoint_seconds=0)
ONE_CHUNK = {"compute": EAGER, "shard": "1/3"}  # Four of the eleven runs.
OUT_OF_MEMORY = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes.")


def stop_after(epochs, segments, out, **changes):
    segments.limit = epochs
    with pytest.raises(tiny.Stopped):
        tiny.audit(out, **changes)


def checkpoints(out):
    return list(out.glob("checkpoints/*/*"))


def assert_complete(out, reference, method="finetune"):
    tiny.assert_same_evidence(tiny.evidence(out, method), tiny.evidence(reference))
    assert not checkpoints(out)


def test_a_stop_after_every_epoch_repeats_none_and_changes_no_score(tmp_path, reference, segments):
    for _ in range(tiny.TRAINING + tiny.TUNING):
        stop_after(1, segments, tmp_path, compute=EAGER)
        assert 1 <= len(checkpoints(tmp_path)) <= 2
    tiny.audit(tmp_path)
    assert segments.epochs == {n: tiny.CHUNKS * n for n in (tiny.TRAINING, tiny.TUNING)}
    assert_complete(tmp_path, reference)


def test_the_next_epoch_does_not_wait_for_a_checkpoint(tmp_path, reference, segments, monkeypatch):
    save, went_on = Snapshots.save, []

    def slow(self, runs, done, state, keep):
        if not went_on:
            before = [array.copy() for array in state]
            buckets.wait_until(lambda: segments.epochs[tiny.TRAINING], seconds=30)
            time.sleep(0.2)
            went_on.append(all(map(np.array_equal, before, state)))
        save(self, runs, done, state, keep=keep)

    monkeypatch.setattr(Snapshots, "save", slow)
    tiny.audit(tmp_path, compute=EAGER)
    assert went_on == [True]  # And that epoch left the arrays alone.
    assert_complete(tmp_path, reference)


def test_a_checkpoint_that_cannot_be_written_stops_the_audit(tmp_path, segments, monkeypatch):
    def fail(*arguments, keep):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Snapshots, "save", fail)
    with pytest.raises(OSError, match="No space"):
        tiny.audit(tmp_path, compute=EAGER)


def test_a_checkpoint_resumes_in_other_chunks_on_other_devices(tmp_path, reference, segments):
    stop_after(2, segments, tmp_path, compute=ja.Compute(7, devices=2, checkpoint_seconds=0))
    segments.epochs.clear()
    tiny.audit(tmp_path)
    # Seven runs lack one epoch, and make two chunks. The other four lack all three.
    assert segments.epochs[tiny.TRAINING] == 2 * 1 + 3
    assert_complete(tmp_path, reference)


def test_methods_that_compute_the_same_resume_to_the_same_scores(tmp_path, reference, segments):
    def labelled(name):
        unlearn = tiny.METHODS["finetune"].unlearn
        return ja.Method(lambda *arguments: (unlearn(*arguments)[0], {name: 0.0}))

    twins = {"a": labelled("x"), "b": labelled("x"), "c": labelled("y")}
    stop_after(tiny.TRAINING + 1, segments, tmp_path, methods=twins, **ONE_CHUNK)
    tiny.audit(tmp_path, methods=twins, **ONE_CHUNK)
    tiny.audit(tmp_path, methods=twins)
    for name in twins:
        assert_complete(tmp_path, reference, name)


def test_a_finished_method_leaves_no_checkpoint_behind_a_stop(tmp_path, reference, segments):
    methods = {"short": ja.finetune(epochs=1), **tiny.METHODS}
    stop_after(tiny.TRAINING + 2, segments, tmp_path, methods=methods, compute=EAGER)
    tiny.audit(tmp_path, methods=methods)
    assert_complete(tmp_path, reference)


@pytest.mark.long
def test_shards_that_split_a_checkpoint_both_use_it_and_then_drop_it(tmp_path, reference, segments):
    stop_after(tiny.TRAINING, segments, tmp_path, compute=ja.Compute(11, checkpoint_seconds=0))
    segments.epochs.clear()
    for shard in ("0/2", "1/2"):
        tiny.audit(tmp_path, shard=shard)
    assert tiny.TRAINING not in segments.epochs
    assert_complete(tmp_path, reference)


def test_kept_replicas_spare_a_later_method_the_training(tmp_path, reference, segments):
    first = {"short": ja.finetune(epochs=1)}
    tiny.audit(tmp_path, methods=first, compute=tiny.compute(keep_trained=True))
    kept = tiny.stored(tmp_path, "trained/**/*")
    segments.epochs.clear()
    tiny.audit(tmp_path, compute=ja.Compute(7, devices=2, keep_trained=True))
    assert segments.epochs == {tiny.TUNING: 2 * tiny.TUNING}
    assert tiny.stored(tmp_path, "trained/**/*") == kept
    assert_complete(tmp_path, reference)


@contextlib.contextmanager
def memory_for(replicas, after_calls=0):
    """Makes larger chunks fail, and lists the chunks that ran."""
    run, calls, chunks = Program.run, itertools.count(), []

    def limited(self, *arguments):
        if next(calls) >= after_calls and self.layout.chunk > replicas:
            raise OUT_OF_MEMORY
        chunks.append(self.layout.chunk)
        return run(self, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Program, "run", limited)
        yield chunks


def test_running_out_of_memory_halves_the_chunk_and_keeps_what_is_done(tmp_path, reference, caplog):
    with memory_for(2, after_calls=4) as chunks:
        tiny.audit(tmp_path)
    # Each chunk has three stages. The second chunk of four fails after its first.
    assert chunks == [4] * 4 + [2] * 3 * 4
    assert "going on with chunks of 2" in caplog.text
    assert_complete(tmp_path, reference)


def test_no_memory_for_one_replica_names_the_remedy(tmp_path):
    with memory_for(0), pytest.raises(ja.AuditError, match="micro_batch"):
        tiny.audit(tmp_path, compute=tiny.compute(chunk=1))


def test_a_full_disk_stops_the_audit_and_it_goes_on_later(tmp_path, reference, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", fail)
        with pytest.raises(OSError, match="No space"):
            tiny.audit(tmp_path)
    tiny.audit(tmp_path)
    assert_complete(tmp_path, reference)


def test_an_accelerators_way_of_starting_a_chunk_gives_the_same_scores(
    tmp_path, reference, monkeypatch
):
    monkeypatch.setattr(Layout, "platform", "gpu")  # State is then made on the devices.
    tiny.audit(tmp_path, compute=tiny.compute(devices=2))
    tiny.assert_same_evidence(tiny.evidence(tmp_path), tiny.evidence(reference))
