"""A function whose value for an example depends on anything but that example is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Kernel, Parametric, estimate
from jaxrc.sets import Ball, PerLeaf
from tests.oracles import normal

X, RNG, KEY = np.float32(normal(40, 3)), np.random.default_rng(0), jax.random.key(0)
MODELS = {
    "batch statistics": lambda w, x: (x - x.mean(0)) @ w,
    "a softmax over the rows": lambda w, x: jax.nn.softmax(x @ w),
    "one row's position": lambda w, x: (x @ w).at[-1].multiply(2),
    "the batch's size": lambda w, x: x @ w / len(x),
    "dropout": lambda w, x: jnp.where(jax.random.bernoulli(KEY, 0.9, x.shape), x, 0) @ w,
    "a generator's state": lambda w, x: x @ w * RNG.normal(),
}
KERNELS = {
    "a bandwidth from the rows": lambda a, b: jnp.exp(-((a[:, None] - b) ** 2).sum(2) / b.var()),
    "centring": lambda a, b: (a - a.mean(0)) @ (b - b.mean(0)).T,
    "jitter by position": lambda a, b: a @ b.T + jnp.eye(len(a), len(b)),
    "a generator's state": lambda a, b: RNG.uniform(1, 2) * a @ b,
}
CLASSES = {
    **{
        f"model: {name}": Parametric(f, lambda key: jnp.zeros(3), Ball())
        for name, f in MODELS.items()
    },
    **{f"kernel: {name}": Kernel(f) for name, f in KERNELS.items()},
}


@pytest.mark.parametrize("cls", CLASSES.values(), ids=CLASSES)
def test_it_is_refused(cls):
    with pytest.raises(jaxrc.InputError, match="position or on random"):
        estimate(cls, X, key=0)


@pytest.mark.parametrize("apply", MODELS.values(), ids=MODELS)
def test_a_monitor_is_refused_while_it_is_traced(apply):
    def step(w, x, gain):
        return jaxrc.training.tangent_monitor(lambda w, x: gain * apply(w, x), w, x, key=0).value

    with pytest.raises(jaxrc.InputError, match="position or on random"):
        jax.eval_shape(jax.grad(step), jnp.zeros(3), X, 2.0)


@pytest.mark.parametrize("kind", ["search", "bound", "tangent"])
def test_statistics_that_only_the_real_rows_show(kind):
    def apply(w, x):
        return (x - jnp.minimum(x.min(), 0)) @ w

    cls, x = Parametric(apply, lambda key: jnp.zeros(3), Ball()), np.abs(normal(300, 3))
    cls = {"search": cls, "bound": cls.upper(), "tangent": jaxrc.Tangent(apply, jnp.ones(3))}[kind]
    x[101, 1] = -5
    with pytest.raises(jaxrc.InputError, match="position or on random"):
        estimate(cls, x, key=0)
    if kind != "search":
        value = jax.jit(lambda x: estimate(cls, x, key=0, draws=32).value)
        assert np.isnan(value(x))
        assert value(np.abs(x)) > 0


def test_a_few_filled_cells_among_many_rows_show_too():
    cls = Parametric(lambda w, x: jnp.where(x == 0, x.mean(0), x) @ w, lambda _: X[0], Ball())
    x = normal(300, 3) + 1
    x[[7, 211], 1] = 0
    for each in (cls, cls.upper()):
        with pytest.raises(jaxrc.InputError, match="position or on random"):
            estimate(each, x, key=0)


def test_under_jit_it_gives_nan():
    assert np.isnan(jax.jit(lambda x: estimate(CLASSES["kernel: centring"], x, key=0).value)(X))


@pytest.mark.parametrize("layer", ["BatchNorm", "Dropout"])
@pytest.mark.nnx
def test_flax_in_training_mode_is_told_the_cure(layer):
    from flax import nnx

    def init(key):
        rngs = nnx.Rngs(key)
        middle = getattr(nnx, layer)(3 if layer == "BatchNorm" else 0.5, rngs=rngs)
        return nnx.Sequential(middle, nnx.Linear(3, 1, rngs=rngs))

    with pytest.raises(jaxrc.InputError, match=r"model\.eval\(\)"):
        estimate(Parametric(lambda model, x: model(x), init, PerLeaf(Ball())), X, key=0)
    with pytest.raises(jaxrc.InputError, match=r"model\.eval\(\)"):
        estimate(jaxrc.Tangent(lambda model, x: model(x), init(KEY)), X, key=0)


def test_fixed_random_features_and_a_squeezed_result_pass():
    def apply(w, x):
        return (x @ jax.random.normal(KEY, (3, 3)) @ w).squeeze()

    cls = Parametric(apply, lambda key: jnp.zeros((3, 1)), Ball(), jaxrc.Ascent(20, 1))
    signs = np.sign(normal(4, 40))
    exact = np.linalg.norm(signs @ X @ jax.random.normal(KEY, (3, 3)), axis=1) / 40
    np.testing.assert_allclose(jaxrc.suprema(cls, X, signs), exact, rtol=1e-4)
