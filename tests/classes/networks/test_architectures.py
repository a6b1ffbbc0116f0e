"""Models from Flax NNX and Equinox, against their own scores at the maximiser's rivals."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc._core.device import Profile, using
from jaxrc._engine.bind import bind
from jaxrc._engine.job import Job, span_moments
from jaxrc.sets import Around, Ball, Frozen, PerLeaf, SpectralBall

RNG = np.random.default_rng(0)
IMAGES = RNG.standard_normal((37, 6, 6, 2), np.float32)
SIGNS = RNG.choice([-1, 1], (2, 37))
QUICK = jaxrc.Ascent(steps=12, restarts=2)


def residual_cnn():
    from flax import nnx

    class Net(nnx.Module):
        def __init__(self, rngs):
            self.stem = nnx.Conv(2, 3, (3, 3), strides=2, rngs=rngs)
            self.block = nnx.Conv(3, 3, (2, 2), rngs=rngs)
            self.norm = nnx.BatchNorm(3, use_running_average=True, rngs=rngs)

        def __call__(self, x):
            x = self.stem(x)
            x = x + nnx.relu(self.norm(self.block(x)))
            return nnx.max_pool(x, (2, 2)).mean((1, 2, 3))

    return Net(nnx.Rngs(0)), lambda model, x: model(x), IMAGES


def attention():
    import equinox as eqx

    def one(model, tokens):
        embed, norm, attend = model
        x = jax.vmap(embed)(tokens)
        return jnp.sin(x + attend(*[jax.vmap(norm)(x)] * 3)).mean()

    key = jax.random.key(0)
    layers = eqx.nn.Embedding(7, 4, key=key), eqx.nn.LayerNorm(4)
    model = *layers, eqx.nn.MultiheadAttention(2, 4, inference=True, key=key)
    return model, jax.vmap(one, (None, 0)), RNG.integers(7, size=(37, 3))


@pytest.mark.parametrize("make", [pytest.param(residual_cnn, marks=pytest.mark.nnx), attention])
def test_near_a_centre_the_supremum_is_the_length_of_the_gradient(make):
    import equinox as eqx

    centre, apply, x = make()
    cls = jaxrc.Parametric(apply, lambda key: centre, Around(centre, Ball(0.01)), QUICK)
    slopes = eqx.filter_jit(eqx.filter_value_and_grad(lambda at, s: jnp.mean(apply(at, x) * s)))
    for signs, found in zip(SIGNS, jaxrc.suprema(cls, x, SIGNS), strict=True):
        value, grad = slopes(centre, signs)
        length = sum(np.sum(np.square(leaf)) for leaf in jax.tree.leaves(grad)) ** 0.5
        assert found - float(value) == pytest.approx(0.01 * length, rel=0.05)
    default = bind(dataclasses.replace(cls, ascent=jaxrc.Ascent()), x, None, key=0, pad=False)
    assert (default.problem.solver.model.effort.restarts > 1) == (make is attention)


def test_around_a_centre_in_a_sweep_with_a_frozen_leaf_and_a_spectral_ball():
    x, centre = IMAGES.reshape(37, -1)[:, :5], {"w": np.ones((5, 3), "f"), "by": np.float32(3)}

    def init(key):
        return {"w": jnp.zeros((5, 3)), "by": jnp.float32(0)}

    constraint = Around(centre, {"w": PerLeaf(SpectralBall()), "by": Frozen()})
    cls = jaxrc.Parametric(lambda p, x: p["by"] * x @ p["w"], init, constraint)
    found = jaxrc.sweep(cls, x, over="radius", values=[0.5, 2], key=0, draws=4)
    exact = jaxrc.Linear(weights=SpectralBall(3.0), outputs=3)
    truth = jaxrc.estimate(exact, x, key=0, draws=4, signs="iid").value
    assert [each.value for each in found.estimates] == pytest.approx([truth / 2, 2 * truth], 2e-3)
    moved = dataclasses.replace(
        cls, constraint=Around(init(0) | {"by": 3.0}, constraint.constraint)
    )
    sample = bind(cls, x, None, key=0).sample
    assert not np.allclose(cls.witness(sample)[-1], moved.witness(sample)[-1])


@pytest.mark.parametrize("squash", [False, True])
def test_pieces_of_rows_change_nothing(squash):
    x, short = IMAGES.reshape(37, -1)[:, :3], jaxrc.Ascent(8, 2)
    cls = jaxrc.MLP(4, 3.0, activation="tanh" if squash else "relu", bias=1.0, ascent=short)
    total = jax.value_and_grad(lambda x: jaxrc.suprema(cls, x, SIGNS[:1])[0])
    whole = jax.jit(lambda x: total(x))(x)
    with using(Profile(tile=16)):
        pieces = jax.jit(lambda x: total(x))(x)
        assert 37 % bind(cls, x, None, key=0, pad=False).problem.solver.search.footprint.step(2)
    np.testing.assert_allclose(pieces[0], whole[0], rtol=1e-4)
    np.testing.assert_allclose(pieces[1], whole[1], atol=1e-3)


@pytest.mark.cpu_profile
def test_memory_does_not_grow_with_the_rows():
    def apply(kernel, x):
        numbers = ("NHWC", "HWIO", "NHWC")
        found = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, numbers)
        return jax.nn.relu(found).mean((1, 2, 3))

    x = np.ones((20_000, 6, 6, 2), np.float32)  # the units of all its rows would take 740 MB
    cls = jaxrc.Parametric(apply, lambda key: jnp.zeros((3, 3, 2, 256)), Ball())
    sampler = Job.of(bind(cls, x, None, key=0), 1, "iid").sampler
    program = jax.jit(lambda sampler: span_moments(sampler, 0, 1, batches=1)).lower(sampler)
    assert program.compile().memory_analysis().temp_size_in_bytes < 100e6
