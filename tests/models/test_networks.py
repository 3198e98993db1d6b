"""The tuned networks against stock Flax layers and, where it is installed, PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxaudit import models
from jaxaudit.errors import InputError

RNG = np.random.default_rng(0)


def count_parameters(build):
    model = nnx.eval_shape(lambda: build(rngs=nnx.Rngs(0)))
    return sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param)))


def with_random_weights(build):
    """Zero biases and unit scales would hide mistakes."""
    graph, shapes = nnx.split(nnx.eval_shape(lambda: build(nnx.Rngs(0))))
    weights = jax.tree.map(lambda a: jnp.float32(RNG.normal(size=a.shape) / 3), shapes)
    return nnx.merge(graph, weights)


def stock_tinynet(model, x):
    for depth, (conv, ours) in enumerate(zip(model.convs, model.norms, strict=True)):
        norm = nnx.GroupNorm(conv.out_features, 4, epsilon=1e-6, rngs=nnx.Rngs(0))
        norm.scale, norm.bias = ours.scale, ours.bias
        x = nnx.relu(norm(conv(x)))
        x = nnx.max_pool(x, (2, 2), (2, 2)) if depth % 2 else x
    return model.head(x.mean((1, 2)))


def stock_lstm(model, tokens):
    x = model.embed(tokens.T)
    for layer in model.layers:
        cell = nnx.OptimizedLSTMCell(x.shape[-1], layer.hidden_kernel.shape[1], rngs=nnx.Rngs(0))
        cell.dense_i.kernel[...] = layer.input_kernel[...].T
        cell.dense_h.kernel[...] = layer.hidden_kernel[...].T
        cell.dense_h.bias[...] = layer.input_bias[...] + layer.hidden_bias[...]
        zeros = jnp.zeros((len(tokens), cell.hidden_features))
        _, x = jax.lax.scan(cell.__call__, (zeros, zeros), x)
    return (x @ model.kernel[...] + model.bias[...]).swapaxes(0, 1)


def stock_mlp(model, x):
    x = x.reshape(len(x), -1)
    for depth, ours in enumerate(model.layers):
        layer = nnx.Linear(*ours.kernel.shape[::-1], rngs=nnx.Rngs(0))
        layer.kernel[...], layer.bias[...] = ours.kernel[...].T, ours.bias[...]
        x = layer(nnx.relu(x) if depth else x)
    return x


def mlp(rngs):
    return models.MLP(7, (6, 4), 3, rngs=rngs)


def tinynet(rngs):
    return models.TinyNet(3, (8, 16), 5, groups=4, rngs=rngs)


def lstm(rngs):
    return models.CharLSTM(11, 4, (6, 10), rngs=rngs)


IMAGES = np.float32(RNG.integers(256, size=(3, 9, 10, 3)))
TOKENS = RNG.integers(11, size=(3, 7))


def test_the_defaults_are_the_papers_sizes():
    assert count_parameters(models.TinyNet) == 273_828
    assert count_parameters(models.CharLSTM) == 825_220


@pytest.mark.parametrize(
    ("build", "stock", "x"),
    [
        (mlp, stock_mlp, np.float32(TOKENS / 9)),
        (tinynet, stock_tinynet, IMAGES),
        (lstm, stock_lstm, TOKENS),
    ],
)
def test_values_gradients_and_curvature_match_stock_layers(build, stock, x):
    graph, weights = nnx.split(with_random_weights(build))

    def derivatives(apply):
        def loss(weights):
            logits = apply(nnx.merge(graph, weights, copy=True), x)
            return jnp.sin(logits).sum(), logits

        # Unoptimised, XLA rounds a value differently in each place where it computes it.
        options = {"xla_backend_optimization_level": 0}
        both = jax.jit(lambda w: jax.jvp(jax.grad(loss, has_aux=True), [w], [w]))
        return both.lower(weights).compile(options)(weights)

    ours, theirs = derivatives(lambda model, x: model(x)), derivatives(stock)
    for found, wanted in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=2e-5)


def test_the_lstm_is_pytorchs():
    torch = pytest.importorskip("torch")
    ours = with_random_weights(lambda rngs: models.lstm.LSTM(4, 6, rngs=rngs))
    theirs, x = torch.nn.LSTM(4, 6), np.float32(RNG.normal(size=(7, 3, 4)))
    weights = (ours.input_kernel, ours.hidden_kernel, ours.input_bias, ours.hidden_bias)
    for parameter, weight in zip(theirs.parameters(), weights, strict=True):
        parameter.data = torch.tensor(np.array(weight[...]))
    np.testing.assert_allclose(
        ours(x.swapaxes(1, 2)).swapaxes(1, 2), theirs(torch.tensor(x))[0].detach(), atol=1e-6
    )


@pytest.mark.parametrize(("build", "x"), [(tinynet, IMAGES), (lstm, TOKENS)])
def test_bfloat16_weights_compute_in_bfloat16(build, x):
    graph, weights = nnx.split(with_random_weights(build))
    apply = jax.jit(lambda weights, x: nnx.merge(graph, weights, copy=True)(x))
    low = apply(jax.tree.map(jnp.bfloat16, weights), x.astype(np.uint8))
    assert low.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float32(low), apply(weights, x), atol=0.03)


def test_initial_weights_follow_the_paper():
    kernel = nnx.jit(lambda: models.TinyNet(widths=(64,), rngs=nnx.Rngs(0)))().convs[1].kernel
    assert kernel[...].std() == pytest.approx((2 / (9 * 64)) ** 0.5, rel=0.02)
    model = nnx.jit(lambda: models.CharLSTM(hidden=(256,), rngs=nnx.Rngs(0)))()
    assert model.embed.embedding[...].std() == pytest.approx(1, rel=0.1)
    for weight in jax.tree.leaves((nnx.state(model.layers), model.kernel[...], model.bias[...])):
        assert 0.9 / 16 < np.abs(weight).max() <= 1 / 16


def test_tinynet_names_what_it_cannot_take():
    with pytest.raises(InputError, match="multiples of the 8 groups"):
        models.TinyNet(widths=(12,), rngs=nnx.Rngs(0))
    with pytest.raises(InputError, match="at least 4×4"):
        with_random_weights(tinynet)(jnp.zeros((1, 2, 8, 3)))
