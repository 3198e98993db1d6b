"""The engine on a plain function, against that function called alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxaudit import engine
from jaxaudit.engine import Compute, Program, Snapshot, program

REPLICAS = 11
SHARED = np.linspace(-1, 1, 4, dtype=np.float32)
ITERATIONS = 3 + 4


def walk(replica, shared):
    """Has all that makes cutting hard: two loops, a carried key, stacked outputs and reversal."""
    key, start = replica

    def noisy(carry, rate):
        key, point = carry
        key, noise_key = jax.random.split(key)
        pull = jax.grad(lambda weights: jnp.sin(weights * point).sum())(shared)
        point = point + rate * pull + jax.random.normal(noise_key, point.shape)
        return (key, point), point.sum()

    (key, point), path = jax.lax.scan(noisy, (key, start), jnp.array([0.1, 0.2, 0.3]))
    total, partial = jax.lax.scan(lambda a, x: (a / 2 + x, a), 1.0, point * 2, reverse=True)
    return {"path": path, "total": total, "partial": partial, "draw": jax.random.uniform(key)}


@pytest.fixture(scope="module")
def replicas():
    starts = np.random.default_rng(0).normal(size=(REPLICAS, 4)).astype(np.float32)
    return jax.random.split(jax.random.key(0), REPLICAS), starts


@pytest.fixture(scope="module")
def traced(replicas):
    return engine.trace(walk, rows(replicas, 0), SHARED)


@pytest.fixture(scope="module")
def alone(replicas):
    results = [jax.jit(walk)(rows(replicas, i), SHARED) for i in range(REPLICAS)]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def rows(tree, index):
    return jax.tree.map(lambda array: array[index], tree)


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("devices", [1, 2, 8])
@pytest.mark.parametrize("chunk", [1, 7, REPLICAS])
def test_each_replica_equals_the_same_run_alone(traced, replicas, alone, chunk, devices):
    layout = engine.choose_layout([traced], REPLICAS, Compute(chunk=chunk, devices=devices))
    assert (layout.chunk, len(layout.devices)) == (chunk, min(chunk, devices))
    compiled = Program(traced, layout)
    for first in range(0, REPLICAS, chunk):
        count = min(chunk, REPLICAS - first)
        found = compiled.run(rows(replicas, first + layout.pad(count)), SHARED)
        found = rows(jax.device_get(found), slice(count))
        assert_close(found, rows(alone, slice(first, first + count)))


def test_going_on_from_any_segment_equals_one_piece(traced, replicas, alone, monkeypatch):
    monkeypatch.setattr(program, "SEGMENT_SECONDS", 0.0)
    layout = engine.choose_layout([traced], REPLICAS, Compute(devices=2, width=3))
    compiled, inputs, snapshots = Program(traced, layout), rows(replicas, layout.pad(REPLICAS)), []

    def keep(snapshot):
        snapshots.append(Snapshot(snapshot.done, [np.array(a) for a in snapshot.state]))

    outputs = [compiled.run(inputs, SHARED, observe=keep)]
    assert [snapshot.done for snapshot in snapshots] == list(range(1, ITERATIONS + 1))
    outputs += [compiled.run(inputs, SHARED, snapshot) for snapshot in snapshots]
    for output in outputs:
        assert_close(rows(jax.device_get(output), slice(REPLICAS)), alone)


def test_the_digest_follows_what_is_computed():
    def digest(function):
        return engine.trace(function, SHARED, SHARED).digest

    def scaled(factor):
        return lambda x, y: jax.lax.scan(lambda a, b: (a * factor + b, None), x, y)[0]

    def renamed(first, second):
        return jax.lax.scan(lambda total, term: (total * 2.0 + term, None), first, second)[0]

    assert digest(scaled(2.0)) == digest(renamed) != digest(scaled(3.0))
    assert digest(scaled(np.ones(4))) == digest(scaled(np.ones(4))) != digest(scaled(np.zeros(4)))
