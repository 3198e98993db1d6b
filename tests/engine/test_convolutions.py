"""Every lowering against XLA's own convolution: values, gradients and second derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend import core

from jaxaudit.engine import convolutions, jaxprs

NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")
PADDED = ((2, 1), (1, 2))
# Images, kernel, options, and whether Winograd applies.
CASES = {
    "same": ((2, 8, 8, 16), (3, 3, 16, 24), {}, True),
    "ragged tiles": ((3, 7, 10, 17), (3, 3, 17, 16), {}, True),
    "one pixel": ((2, 1, 1, 16), (3, 3, 16, 16), {}, True),
    "3×3 images": ((16, 3, 3, 16), (3, 3, 16, 16), {}, True),
    "valid": ((2, 9, 6, 16), (3, 3, 16, 16), {"padding": "VALID"}, True),
    "lopsided": ((2, 6, 6, 16), (3, 3, 16, 16), {"padding": ((2, 0), (0, 1))}, True),
    "channels first": ((2, 16, 6, 5), (18, 16, 3, 3), {"dimension_numbers": NCHW}, True),
    "several groups of images": ((7, 30, 33, 16), (3, 3, 16, 16), {}, True),
    "few channels": ((2, 8, 8, 3), (3, 3, 3, 16), {}, False),
    "5×5": ((2, 8, 8, 16), (5, 5, 16, 16), {}, False),
    "strided": ((2, 8, 8, 16), (3, 3, 16, 16), {"window_strides": (2, 2)}, False),
    "odd strides": ((2, 9, 7, 3), (3, 2, 3, 4), {"window_strides": (2, 3)}, False),
    "strided 1×1": ((2, 8, 7, 3), (1, 1, 3, 4), {"window_strides": (2, 2)}, False),
    "cropped": ((2, 9, 9, 3), (3, 3, 3, 4), {"padding": ((-1, 2), (1, -2))}, False),
    "transposed": ((2, 4, 5, 3), (3, 3, 3, 4), {"lhs_dilation": (2, 2), "padding": PADDED}, False),
    "dilated": ((2, 8, 8, 16), (3, 3, 16, 16), {"rhs_dilation": (2, 2)}, False),
    "grouped": ((2, 8, 8, 32), (3, 3, 16, 32), {"feature_group_count": 2}, False),
    "exact": ((2, 8, 8, 16), (3, 3, 16, 16), {"precision": "highest"}, False),
    "1-D": (
        (2, 16, 9),
        (16, 16, 3),
        {"window_strides": (1,), "dimension_numbers": ("NCH", "OIH", "NCH")},
        False,
    ),
}


def conv(x, kernel, **options):
    defaults = {"window_strides": (1, 1), "padding": "SAME", "dimension_numbers": NHWC}
    return jax.lax.conv_general_dilated(x, kernel, **defaults | options)


def arrays(*shapes, dtype=jnp.float32):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.normal(size=shape), dtype) for shape in shapes]


def assert_lowers(function, arguments, lowering, tolerance=2e-5):
    jaxpr = convolutions.lower(jax.make_jaxpr(function)(*arguments), lowering)
    found = jax.jit(core.jaxpr_as_fun(jaxpr))(*arguments)
    for ours, plain in zip(found, jax.tree.leaves(jax.jit(function)(*arguments)), strict=True):
        assert (ours.shape, ours.dtype) == (plain.shape, plain.dtype)
        ours, plain = np.float64(ours), np.float64(plain)
        np.testing.assert_allclose(ours, plain, atol=tolerance * np.abs(plain).max())
    return jaxpr


@pytest.mark.parametrize("lowering", ["channels_last", "patches", "winograd"])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, lowering):
    *shapes, options, is_tiled = CASES[case]

    def both(x, kernel):
        y, backward = jax.vjp(lambda *a: conv(*a, **options), x, kernel)
        return y, backward(*arrays(y.shape))

    jaxpr = assert_lowers(both, arrays(*shapes), lowering)
    left = [e for e, _ in jaxprs.equations(jaxpr) if e.primitive.name == convolutions.PRIMITIVE]
    is_stepped = options.keys() & {"window_strides", "lhs_dilation"}
    is_cut = lowering == "patches" or (lowering == "winograd" and is_stepped)
    if is_cut and case not in ("grouped", "1-D"):
        assert len(left) == (case == "transposed")  # Its kernel's gradient has no such form.
    else:
        assert len(left) == (0 if is_tiled and lowering == "winograd" else 3)
    assert all(eqn.params["dimension_numbers"].lhs_spec[0] == 0 for eqn in left)
    assert all(eqn.params["dimension_numbers"].lhs_spec[1] == len(shapes[0]) - 1 for eqn in left)


def test_hessian_vector_products_inside_loops_and_branches():
    def loss(kernel, x):
        return (conv(jnp.tanh(conv(x, kernel) / 12), kernel) ** 2).mean()

    def function(xs, kernel):
        def step(vector, x):
            def product():
                return jax.jvp(lambda k: jax.grad(loss)(k, x), [kernel], [vector])[1]

            return jax.lax.cond(x.sum() < jnp.inf, product, lambda: vector), None

        return jax.lax.scan(step, kernel[::-1], xs)[0]

    jaxpr = assert_lowers(function, arrays((2, 2, 5, 5, 16), (3, 3, 16, 16)), "winograd", 1e-4)
    assert not jaxprs.uses(jaxpr, convolutions.PRIMITIVE)


def test_bfloat16_rounds_only_once():
    arguments = arrays((2, 8, 8, 16), (3, 3, 16, 16), dtype=jnp.bfloat16)
    assert_lowers(conv, arguments, "winograd", tolerance=2**-7)
