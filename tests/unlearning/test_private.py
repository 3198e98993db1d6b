"""DP-SGD, and the gradient canaries that show what it really does."""

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from scipy import stats

import jaxaudit as ja
from jaxaudit.replicas.preparation import set_up
from jaxaudit.unlearning import Context, as_method
from jaxaudit.unlearning.private import capacity, poisson_sample
from tests import tiny

POOL = ja.Pool(batches=400, test=10, kind="gradient")


def test_a_sample_takes_each_example_independently_and_nearly_always_fits():
    room = capacity(50, 0.2, 1e-6)
    assert stats.binom.sf(room, 50, 0.2) <= 1e-6 < stats.binom.sf(room - 1, 50, 0.2)
    examples = ja.data.Subset(ja.data.Examples(tiny.X, tiny.Y), np.arange(10, 60))

    def sampled(key):
        sample, size = poisson_sample(key, examples, 0.2, room)
        return sample.rows, size

    rows, sizes = map(np.asarray, jax.vmap(sampled)(jax.random.split(jax.random.key(0), 2000)))
    shares = np.bincount(rows[np.arange(room) < sizes[:, None]], minlength=60) / 2000
    assert shares == pytest.approx(np.repeat([0, 0.2], [10, 50]), abs=0.035)
    assert sizes.var() == pytest.approx(50 * 0.2 * 0.8, rel=0.1)


def test_a_certificate_is_for_a_whole_unit_and_has_a_mu_only_without_sampling():
    def certificate(**settings):
        context = Context(tiny.task(), 40, 10, None, unit_size=3)
        return as_method(ja.dp_sgd(epsilon=2, **settings), context).certificate

    assert certificate(batch_size=50).mu == pytest.approx(0.5016, abs=1e-4)
    assert certificate(batch_size=25) == ja.Certificate(2, 1e-5, per_unit=True)


class Remembering(nnx.Linear):
    def __init__(self, *, rngs):
        super().__init__(5, 3, rngs=rngs)
        self.last = nnx.Variable(jax.numpy.zeros(5))

    def __call__(self, x):
        self.last[...] = x.mean(0)
        return super().__call__(x)


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (tiny.task(optimizer=optax.polyak_sgd()), "asks for the loss"),
        (tiny.task(Remembering), "state other than its weights"),
    ],
)
def test_what_would_carry_the_data_past_the_noise_is_refused(tmp_path, task, words):
    with pytest.raises(ja.InputError, match=words):
        tiny.audit(tmp_path, task=task, methods={"dp": ja.dp_sgd(epsilon=1, batch_size=50)})


@pytest.mark.long
def test_canaries_change_no_real_output_and_each_pushes_its_own_weight_alone():
    plain = tiny.task(augment=lambda key, x: -x)
    task, data, game = set_up(plain, (tiny.X, tiny.Y), None, POOL, 0)
    (x, y), key = data.examples, jax.random.key(0)
    model = task.init(key)
    np.testing.assert_allclose(model(x[:60]), plain.init(key)(tiny.X), atol=1e-6)
    np.testing.assert_array_equal(
        task.augment(key, x[-1] + 1), np.r_[-x[-1, :5] - 1, x[-1, 5:] + 1]
    )
    for rows, pushed in [(game.pool[[3, 300], 0], [3, 300]), (game.retain, [])]:
        gradient = jax.grad(lambda model, rows=rows: task.loss(model(x[rows]), y[rows]).sum())(
            model
        )
        assert np.flatnonzero(np.abs(gradient.canaries[...]) > 1000).tolist() == pushed
        assert np.count_nonzero(gradient.canaries[...]) == len(pushed)
        assert gradient.module.layers[0].bias[...].any() == (not pushed)


@pytest.mark.long
@pytest.mark.parametrize(("batch_size", "steps"), [(250, 3), (50, 15)])
def test_the_released_canaries_have_the_shift_and_the_noise_that_were_accounted_for(
    tmp_path, batch_size, steps
):
    method = ja.dp_sgd(epsilon=8, norm=0.5, batch_size=batch_size, learning_rate=batch_size)
    runs = ja.Runs(16, 16)
    report = tiny.audit(tmp_path, methods={"dp": method}, pool=POOL, runs=runs)
    evidence, rate = tiny.evidence(tmp_path, "dp", runs), batch_size / 250
    seen, unseen = (evidence.scores[:, 0][side * evidence.signs > 0] / 0.5 for side in (1, -1))
    noise = ja.accounting.least_noise(8, 1e-5, rate=rate, steps=steps)
    assert (seen.mean(), unseen.mean()) == pytest.approx((3, 0), abs=0.15)
    assert unseen.std() == pytest.approx(noise * np.sqrt(steps), rel=0.03)
    assert seen.var() - unseen.var() == pytest.approx(3 * (1 - rate), abs=0.7)
    assert (report["dp"].above_certificate, report["dp"].above_curve) == (False, False)


@pytest.mark.long
def test_too_little_noise_refutes_the_certificate_or_only_its_mu(tmp_path):
    methods = {
        f"{factor}": ja.dp_sgd(epsilon=2, batch_size=250, noise_factor=factor)
        for factor in (1, 0.6, 0.25)
    }
    report = tiny.audit(
        tmp_path, methods=methods, pool=POOL, runs=ja.Runs(16, 48), attack="moderated"
    )
    found = [(result.above_certificate, result.above_curve) for result in report.results]
    assert found == [(False, False), (False, True), (True, True)]
