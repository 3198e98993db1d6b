"""ResNet-18, and the crops and flips that go with it."""

import collections
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import signal

import jaxaudit as ja
from jaxaudit.engine import jaxprs
from jaxaudit.selftest.agreement import FAMILIES
from jaxaudit.selftest.workloads import Training


@pytest.mark.parametrize(("classes", "count"), [(10, 11_173_962), (100, 11_220_132)])
def test_it_has_the_usual_number_of_parameters(classes, count):
    model = nnx.eval_shape(lambda: ja.models.ResNet(classes=classes, rngs=nnx.Rngs(0)))
    assert sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param))) == count


def test_it_computes_what_the_paper_describes():
    def unit(x, layer, stride=1):
        kernel = np.float64(layer.conv.kernel[...])
        edge = (len(kernel) // 2,) * 2
        padded = np.pad(x, [(0, 0), edge, edge, (0, 0)])
        maps = [signal.correlate(padded, k[None], "valid") for k in np.moveaxis(kernel, 3, 0)]
        y = np.concatenate(maps, 3)[:, ::stride, ::stride]
        return (y - y.mean((0, 1, 2))) / np.sqrt(y.var((0, 1, 2)) + 1e-5)

    model = ja.models.ResNet(3, 2, 5, rngs=nnx.Rngs(0))
    images = np.random.default_rng(0).normal(size=(6, 12, 10, 3))
    x = np.maximum(0, unit(images, model.stem))
    for place, block in enumerate(model.blocks):
        stride = 2 if place in (2, 4, 6) else 1
        kept = unit(x, block.shortcut, 2) if stride == 2 else x
        x = np.maximum(0, kept + unit(np.maximum(0, unit(x, block.first, stride)), block.second))
    expected = x.mean((1, 2)) @ model.head.kernel[...]
    np.testing.assert_allclose(nnx.jit(lambda m, x: m(x))(model, images), expected, atol=1e-3)


def test_grey_images_need_no_axis_of_channels():
    model, images = ja.models.TinyNet(1, (8,), 3, rngs=nnx.Rngs(0)), np.eye(4)[None]
    np.testing.assert_array_equal(model(images), model(images[..., None]))
    data = ja.data.from_arrays((np.zeros((3, 8, 6)), np.arange(3)))
    task = ja.load_recipe("digits", {"model": {"kind": "resnet", "width": 2}}).task(data)
    assert task.on_shapes(lambda t, x: t.init(jax.random.key(0))(x), data.examples.x).shape == (
        3,
        3,
    )


def test_in_bfloat16_every_convolution_is():
    workload = FAMILIES["resnet"]
    task = ja.classifier(
        functools.partial(ja.models.ResNet, 3, 2, 4),
        optimizer=ja.Optimizer(0.1),
        epochs=1,
        batch_size=8,
        precision="bfloat16",
    )
    train = Training.of(task, workload.data, 16, ja.Compute()).stages.train
    products = [eqn for eqn, _ in jaxprs.equations(train.jaxpr) if jaxprs.flops_of(eqn)]
    assert {atom.aval.dtype for eqn in products for atom in eqn.invars} == {jnp.dtype("bfloat16")}


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("form", ["last", "first", "grey"])
def test_every_crop_and_flip_is_equally_likely(form, flip):
    image = np.arange(1, 91, dtype=np.uint8).reshape(6, 5, 3)
    shaped = {"last": lambda a: a, "first": lambda a: a.transpose(2, 0, 1)}.get(
        form, lambda a: a[..., 0]
    )
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    expected = {
        shaped(padded[top : top + 6, left : left + 5][:, ::way]).tobytes()
        for top, left, way in itertools.product(range(3), range(3), (1, -1)[: 1 + flip])
    }
    keys = jax.random.split(jax.random.key(0), 400 * len(expected))
    found = jax.jit(jax.vmap(ja.CropAndFlip(1, flip), (0, None)))(keys, shaped(image))
    counts = collections.Counter(each.tobytes() for each in np.asarray(found))
    assert counts.keys() == expected
    assert 320 < min(counts.values()) <= max(counts.values()) < 480


def test_a_recipes_crops_and_flips_are_part_of_its_task():
    def task(**keys):
        recipe = ja.load_recipe("digits", {f"training.{key}": keys[key] for key in keys})
        return recipe.task(recipe.load_data())

    assert task().augment is None
    assert task(crop=2).augment == ja.CropAndFlip(2, False, "last")
    assert task(crop=2, flip=True).settings == task().settings | {"crop": 2, "flip": True}
    with pytest.raises(ja.InputError, match="both an augment and a flip"):
        task(flip=True, augment="jax.numpy:roll")


@pytest.mark.parametrize("shape", [(64,), (4, 4, 3)])
def test_what_cannot_be_cropped_is_refused(shape):
    with pytest.raises(ja.InputError, match="crops and flips need images"):
        ja.CropAndFlip(4)(jax.random.key(0), jnp.zeros(shape))
