import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc._core.errors import InputError

KEY, RANDOM, KNOTS = jax.random.key(0), np.random.default_rng(0), np.linspace(-1, 1, 61)

COUPLED = {
    "centred": lambda s: s - s.mean(),
    "standardised": lambda s: s / s.std(),
    "centred labels": lambda s, y: s * (y - y.mean()),
    "share": lambda s: s / s.size,
    "running sum": jnp.cumsum,
    "previous": lambda s: s - jnp.roll(s, 1),
    "first": lambda s: s - s[0],
    "softmax": lambda s: jax.nn.softmax(s),
    "position": lambda s: s * (1 + jnp.arange(s.size).reshape(s.shape)),
    "NumPy noise": lambda s: s + 1e-3 * RANDOM.normal(size=s.shape),
    "one NumPy number": lambda s: s * RANDOM.uniform(),
    "noise for one score": lambda s: jax.lax.cond(s > 0, jnp.abs, jnp.sin, s) + RANDOM.normal(),
    "noise in a jit": jax.jit(lambda s: s + RANDOM.normal(size=s.shape)),
    "JAX noise": lambda s: s + jax.random.normal(KEY, s.shape),
    "dropout": lambda s: s * jax.random.bernoulli(KEY, 0.9, s.shape),
    "variance": lambda s: jnp.var(s),
    "a variance added": lambda s, y: jnp.mean(jnp.abs(s - y)) + 0.01 * jnp.var(s),
    "a variance added, on probabilities": lambda s: jnp.mean(jnp.log(s)) + jnp.std(s),
    "scaled down if any is large": lambda s: s / jnp.maximum(s.max(), 100),
    "centred, then reduced": lambda s, y: jnp.mean((s - s.mean() - y) ** 2),
    "noise, then reduced": lambda s: jnp.mean((s + jax.random.normal(KEY, s.shape)) ** 2),
    "class weights, centred": lambda s, y: jnp.array([1.0, 2.0])[y] * (s - s.max()),
}


@pytest.mark.parametrize("fn", COUPLED.values(), ids=COUPLED)
def test_a_loss_that_sees_more_than_its_example_is_refused(fn):
    for use in (
        lambda: jaxrc.compose(fn, jaxrc.Finite()),
        lambda: jaxrc.losses.hinge() @ fn,
        lambda: jaxrc.lipschitz(fn, (0, 1), [0, 1]),
        jax.jit(lambda: jaxrc.contract(fn, jaxrc.Linear())),
    ):
        with pytest.raises(InputError, match="other examples"):
            use()


@pytest.mark.parametrize(
    ("fn", "value"),
    [
        (lambda a, s: a * (s - s.mean()), 2.0),
        (lambda key, s: s + jax.random.normal(key, s.shape), KEY),
        (lambda key, s: s + jax.random.normal(key, s.shape), jax.random.PRNGKey(0)),
    ],
)
def test_also_if_it_closes_over_a_traced_value(fn, value):
    with pytest.raises(InputError, match="other examples"):
        jax.jit(lambda value: jaxrc.Loss(lambda s: fn(value, s))(1.0))(value)


@pytest.mark.parametrize("make", [jaxrc.compose, jaxrc.contract])
def test_the_real_labels_are_tried_too(make):
    cls = make(lambda s, y: jnp.abs(s - y / jnp.maximum(y.max(), 1)), jaxrc.Finite())
    labels = np.where(np.arange(500) == 77, 3.0, 0.5)
    with pytest.raises(InputError, match="other examples"):
        jaxrc.estimate(cls, np.ones((500, 2)), labels, key=0)


SINGLE = {
    "mean": (lambda s, y: jnp.mean((s - y) ** 2), 4),
    "sum": (lambda s, y: jnp.sum(s * y), 3),
    "root of a mean": (lambda s, y: jnp.sqrt(jnp.mean((s - y) ** 2)), 2),
    "norm": (lambda s, y: jnp.linalg.norm(s - y), 2),
    "largest": (lambda s: jnp.max(jnp.stack([s, -2 * s])), 3),
    "error rate": (lambda s, y: jnp.mean((s > 0) != y), 0),
    "flat where it is tried": (lambda s: jnp.mean(jnp.maximum(s, 50)), 50),
    "undefined below 0": (lambda s: jnp.mean(jnp.log(s)), np.log(3)),
    "knots": (lambda s: jnp.sum(jnp.abs(s - KNOTS) * KNOTS**2), 3 * (KNOTS**2).sum()),
    "cond": (lambda s: jax.lax.cond(s > 0, jnp.square, jnp.sin, s), 9),
    "class weights": (lambda s, y: jnp.array([1.0, 2.0])[y] * s, 6),
    "vectorised": (jnp.vectorize(lambda s: s + jnp.stack([s, s]).sum()), 9),
}


@pytest.mark.parametrize(("fn", "value"), SINGLE.values(), ids=SINGLE)
def test_a_loss_of_one_example_may_reduce(fn, value):
    np.testing.assert_allclose(jaxrc.Loss(fn)(np.full(2, 3.0), 1), value, rtol=1e-6)


def test_the_check_compiles_nothing_for_a_new_loss(compiles):
    for scale in (1.0, 2.0, 3.0):
        compiles.clear()
        jaxrc.Loss(lambda s, y, *, a=scale: jnp.mean(jnp.where(s > y, a * s, 0.0)))
    jaxrc.Loss(lambda s: jnp.arcsinh(s) ** 7)
    assert not compiles
    assert jax.jit(lambda a: jaxrc.Loss(lambda s: jnp.mean(a * s))(2.0))(3.0) == 6
