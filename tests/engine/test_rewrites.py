"""Products for a CPU and conditionals for an accelerator, against the function as it was traced."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend import core

from jaxaudit.engine import branches, jaxprs, products


def rewritten(lower, function, *arguments):
    jaxpr = lower(jax.make_jaxpr(function)(*arguments))
    found, expected = core.jaxpr_as_fun(jaxpr)(*arguments), jax.tree.leaves(function(*arguments))
    for ours, plain in zip(found, expected, strict=True):
        if jaxprs.is_key(plain):
            ours, plain = map(jax.random.key_data, (ours, plain))
        assert ours.dtype == plain.dtype
        np.testing.assert_allclose(ours, plain, rtol=1e-5, atol=1e-5)
    return jaxpr


@pytest.mark.parametrize("summed", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_products_and_their_gradients_sum_over_the_left_operands_last_axis(summed):
    rng = np.random.default_rng(0)
    lhs, rhs = (
        jnp.moveaxis(jnp.float32(rng.normal(size=(4, n))), 0, axis)
        for n, axis in zip((3, 5), summed, strict=True)
    )

    def both(*operands):
        return jax.value_and_grad(lambda p: jnp.sin(jnp.tensordot(*p, summed)).sum())(operands)

    jaxpr = rewritten(products.lower, both, lhs, rhs)
    found = [e.params for e, _ in jaxprs.equations(jaxpr) if e.primitive.name == "dot_general"]
    assert [params["dimension_numbers"][0][0] for params in found] == [(1,)] * 3


def in_a_loop(branch):
    def function(x, key):
        def step(carry, number):
            return jax.lax.cond(number % 3 == 0, branch, lambda *same: same, *carry), None

        return jax.lax.scan(step, (x, key), jnp.arange(7))[0]

    return function


def has_a_conditional(branch, width=1):
    arguments = jnp.eye(4) / 2, jax.random.key(0)
    jaxpr = rewritten(lambda j: branches.lower(j, width), in_a_loop(branch), *arguments)
    return jaxprs.uses(jaxpr, "cond")


def square(x, key):
    return x @ x + jax.random.uniform(key) / 9, jax.random.split(key)[0]


def test_conditionals_become_selects_at_any_depth():
    def nested(x, key):
        choices = [square, lambda x, key: (jnp.log(-x), key), lambda x, key: (-x, key)]
        return jax.lax.switch(2 * jnp.int32(x.sum() > 1.9), choices, x, key)

    assert not has_a_conditional(square)
    assert not has_a_conditional(nested)  # The branch that is never taken gives NaN.


def test_a_conditional_that_skips_much_work_stays_unless_it_is_usually_true():
    assert has_a_conditional(square, width=10**9)

    def marked(x):
        with branches.usually_true():
            return jax.lax.cond(x.sum() > 0, lambda: x @ x, lambda: x)

    jaxpr = rewritten(lambda j: branches.lower(j, 10**9), marked, jnp.eye(4))
    assert not jaxprs.uses(jaxpr, "cond")


def test_a_branch_that_may_not_end_or_that_calls_the_host_keeps_its_guard():
    def looping(x, key):
        return jax.lax.while_loop(lambda x: x.sum() < 9, lambda x: 2 * x, x), key

    def calling(x, key):
        return jax.pure_callback(np.sin, x, x), key

    assert has_a_conditional(looping)
    assert has_a_conditional(calling)
