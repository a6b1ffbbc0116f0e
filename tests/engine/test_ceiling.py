"""No figure passes what the range of a class's values allows."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Linear, compose, contract, estimate, losses
from tests.oracles import BestStump, normal

X, Y = np.float32(normal(40, 3)), np.sign(normal(40, seed=1))


@pytest.mark.parametrize(("law", "half"), [("rademacher", 0.5), ("gaussian", (2 * np.pi) ** -0.5)])
def test_a_loss_in_the_unit_interval_is_bounded_by_half(law, half):
    def bound(x):
        cls = contract(losses.ramp(), Linear(1000.0))
        return estimate(cls, x, Y, key=0, law=law, mask=np.arange(40) < 35)

    found = bound(X)
    assert half <= found.value == pytest.approx(half, rel=1e-3)
    assert (found.kind, found.stderr, found.draws) == ("upper", 0, 0)
    assert jax.jit(bound)(X).value == pytest.approx(half, rel=1e-3)


@pytest.mark.parametrize(
    "cls",
    [
        compose(losses.zero_one(), jaxrc.Learner(BestStump(), classifier=True)),
        compose(losses.zero_one(), Linear(), jaxrc.Ascent(2, 1)),
        compose(
            losses.ramp(),
            jaxrc.Parametric(lambda w, x: x @ jnp.sort(w), lambda _: X[0], jaxrc.sets.Ball()),
            jaxrc.Ascent(2, 1),
        ),
    ],
    ids=["learner", "a loss that jumps", "a model with no rule"],
)
def test_so_is_one_that_has_no_other_bound(cls):
    found = jaxrc.bracket(cls, X, Y, key=0, draws=4)
    assert found.upper.value == pytest.approx(0.5, rel=1e-3)
    assert 0 <= found.lower.interval()[0] <= found.lower.interval()[1] <= found.upper.value


def test_an_interval_stays_between_zero_and_the_ceiling():
    shattered = estimate(Linear(norm=math.inf), np.eye(40), key=0, draws=64)
    assert shattered.interval()[0] < shattered.interval()[1] == pytest.approx(1, rel=1e-5)
    longest = np.linalg.norm(X, axis=1).mean()
    assert estimate(Linear(), X, key=0, draws=1).interval() == pytest.approx((0, longest), 1e-4)


def test_a_bound_at_its_ceiling_keeps_a_gradient():
    def bound(radius):  # of |s|, whose range on the ball grows with the radius
        return estimate(contract(jnp.abs, Linear(radius)), X[:2], key=0).value

    value, slope = jax.jit(jax.value_and_grad(bound))(2.0)
    half = np.linalg.norm(X[:2], axis=1).mean() / 2
    assert (value, slope) == pytest.approx((2 * half, half), rel=0.02)


def test_a_population_has_no_single_samples_ceiling():
    found = jaxrc.population(jaxrc.Finite(), lambda k, n: jax.random.normal(k, (n, 2)), 4, key=0)
    lo, hi = found.interval()
    assert hi - found.value == pytest.approx(found.value - lo)


def test_a_closed_form_says_that_it_is_one():
    found = estimate(jaxrc.MLP((8, 8)).upper(), normal(40, 30), key=0)
    assert repr(found) == f"Estimate({math.ceil(found.value * 1000) / 1000}, upper, a closed form)"
    assert found.interval() == (found.value, found.value)
