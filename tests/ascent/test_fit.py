"""Classes that saturate, on rows that they shatter, so that the suprema are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc.sets import Around, Ball

RNG = np.random.default_rng(0)
ALIKE = np.float32(1 + 0.1 * RNG.standard_normal((24, 40)))
SIGNS = RNG.choice([-1, 1], (8, 24))
LABELS = RNG.choice([-1, 1], 24)


def linear(link, constraint):
    return jaxrc.Parametric(lambda w, x: link(x @ w), lambda key: jnp.zeros(40), constraint)


@pytest.mark.as_shipped
def test_a_ramp_loss_reaches_the_supremum_and_grows_with_the_radius():
    def suprema(radius, x=ALIKE):
        cls = jaxrc.compose(jaxrc.losses.ramp(), jaxrc.Linear(radius))
        return jaxrc.suprema(cls, x, SIGNS, LABELS)

    truth = (SIGNS > 0).mean(1)
    means = np.array([suprema(10.0**power).mean() for power in range(-1, 4)])
    assert (np.diff(means) > -1e-6).all()
    np.testing.assert_allclose(suprema(100.0), truth, atol=1e-6)
    unscaled = ALIKE * np.geomspace(1e-2, 1e3, 40, dtype=np.float32)
    np.testing.assert_allclose(suprema(1e4, unscaled), truth, atol=1e-6)


def test_halfspaces_shatter_independent_rows_even_around_a_centre():
    centre = np.float32(RNG.standard_normal(40))
    cls = linear(jnp.sign, Around(centre, Ball(1.5 * np.linalg.norm(centre))))
    np.testing.assert_allclose(jaxrc.suprema(cls, ALIKE, SIGNS), 1, rtol=1e-6)


def test_a_capped_cross_entropy_of_a_network():
    loss = jaxrc.losses.clip(hi=1) @ jaxrc.losses.softmax_cross_entropy()
    cls = jaxrc.compose(loss, jaxrc.MLP(16, 300.0, outputs=2))
    found, truth = jaxrc.suprema(cls, ALIKE, SIGNS, (LABELS + 1) // 2), (SIGNS > 0).mean(1)
    assert (found <= truth + 1e-4).all()  # float32 rounds the loss of scores this large
    assert found.mean() > 0.95 * truth.mean()


def test_where_the_ball_binds_the_value_and_its_gradient_are_those_of_the_closed_form():
    # On orthonormal rows, tanh is concave in each margin, so all get the same: r / √n.
    x = np.float32(np.linalg.qr(ALIKE.T)[0].T)

    @jax.jit
    @jax.vmap
    @jax.value_and_grad
    def mean(radius):
        return jaxrc.suprema(linear(jnp.tanh, Ball(radius)), x, SIGNS[:2]).mean()

    radii = np.float32([0.01, 5, 10])
    value, slope = mean(radii)
    truth = np.tanh(radii / 24**0.5)
    assert np.asarray(value) == pytest.approx(truth, rel=1e-4)
    assert np.asarray(slope) == pytest.approx((1 - truth**2) / 24**0.5, rel=0.01)
