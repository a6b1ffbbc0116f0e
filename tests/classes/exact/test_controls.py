"""The control for the largest signed sum: its mean is exact, and it is worth having."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jaxrc
from jaxrc._engine.bind import bind
from jaxrc._engine.job import Job
from jaxrc._signs import Given
from jaxrc.classes._exact.controls import Tails
from tests.oracles import normal

pytestmark = pytest.mark.as_shipped


@jax.jit
def tails_of(x, signs):
    return Tails.of(signs, jnp.stack([jnp.sum(x**power, 0) for power in (2, 4, 6, 8, 10)]))


def polynomial(tails, sums):
    return np.polyval([*np.float64(tails.weights)[::-1], 0], sums**2 / float(tails.variance))


@pytest.mark.parametrize("scale", [1e-2, 1, 1e2])
def test_its_mean_is_that_of_enumeration(scale):
    x = scale * normal(14, 9) * np.exp(0.2 * normal(1, 9, seed=1))
    tails = tails_of(x, Given.of(np.ones((1, 14))))
    sums, chances = np.array(list(itertools.product((-1, 1), repeat=14))) @ x, 2.0**-14
    assert np.any(tails.weights)
    assert tails.mean == pytest.approx(np.sum(chances * polynomial(tails, sums).sum(1)), rel=2e-6)


@pytest.mark.parametrize("x", [np.zeros((14, 9)), 1e-5 * normal(14, 9), 1e6 * normal(14, 9)])
def test_it_is_left_out_where_float32_cannot_hold_its_mean(x):
    tails = tails_of(x, Given.of(np.ones((1, 14))))
    assert not np.any(tails.weights)
    assert tails.mean == 0 == tails.at(jnp.asarray(x.sum(0))).sum()


def test_it_is_a_plain_square_where_the_higher_means_would_cancel():
    tails = tails_of(0.7 * np.eye(14, 9), Given.of(np.ones((1, 14))))
    assert np.flatnonzero(tails.weights).tolist() == [0]
    assert tails.mean == pytest.approx(polynomial(tails, np.full(9, 0.7)).sum(), rel=1e-6)


@pytest.mark.parametrize("cls", [jaxrc.Finite(), jaxrc.Linear(norm=1)], ids=["finite", "l1"])
def test_it_halves_the_variance_at_least_however_the_table_is_stored(cls):
    x = normal(250, 100) * (normal(250, 100, seed=1) > 0)
    found = jaxrc.estimate(cls, x, key=0, draws=2**16)
    plain = Job.of(bind(cls, x, None, key=0), 2**16, "auto", control=False).run()
    assert found.stderr**2 < plain.stderr**2 / 2
    assert abs(found.value - plain.value) < 4 * plain.stderr
    for stored in (scipy.sparse.csr_array(x), jaxrc.Stream(iter(np.split(x, 5)), 250)):
        again = jaxrc.estimate(cls, stored, key=0, draws=2**16)
        assert again.value == pytest.approx(found.value, rel=2e-6)


def test_a_wide_table_keeps_the_control_for_gaussian_magnitudes():
    binding = bind(jaxrc.Finite(), normal(64, 2048), None, key=0, law="gaussian")
    found, plain = (Job.of(binding, 2**12, "auto", control).run() for control in (True, False))
    assert found.stderr < plain.stderr / 5


def test_it_leaves_the_gradient_of_a_homogeneous_function():
    x = jnp.asarray(normal(64, 128))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        value, slope = jax.jit(
            jax.value_and_grad(
                lambda x: jaxrc.estimate(jaxrc.Finite(), x, key=0, draws=2**15).value
            )
        )(x)
    assert float(jnp.sum(slope * x)) == pytest.approx(float(value), rel=1e-4)
