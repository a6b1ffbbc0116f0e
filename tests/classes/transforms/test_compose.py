import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

import jaxrc
from jaxrc import losses
from tests.oracles import all_signs

RNG = np.random.default_rng(0)
N = 6
X = RNG.standard_normal((N, 2), np.float32)
Y = np.float32([1, -1, 1, 1, -1, -1])
SIGNS = all_signs(N)
ANGLES = np.linspace(0, 2 * np.pi, 720)
DISC = (np.linspace(0, 1, 101)[:, None, None] * np.c_[np.cos(ANGLES), np.sin(ANGLES)]).reshape(
    -1, 2
)


def largest(values):
    """The suprema over the columns of a table of values."""
    return (SIGNS @ values).max(1) / N


def assert_near(cls, x, y, values):
    found, grid = jaxrc.suprema(cls, x, SIGNS, y), largest(values)
    assert (found <= grid + 0.01 * np.abs(grid).max()).all()
    assert found.mean() == pytest.approx(grid.mean(), rel=0.01)


def logistic(scores):
    return np.logaddexp(0, -Y[:, None] * scores)


def test_transforms_of_finite_classes_nest_and_trace():
    inner = jaxrc.compose(losses.logistic(), jaxrc.symmetrize(jaxrc.Finite()))
    cls = jaxrc.compose(lambda s: s > 0.7, inner)
    exact = largest(logistic(np.c_[X, -X]) > 0.7)
    np.testing.assert_allclose(jaxrc.suprema(cls, X, SIGNS, Y), exact, atol=1e-6)
    traced = jax.jit(jaxrc.suprema)
    np.testing.assert_allclose(traced(cls, X, SIGNS, Y), exact, atol=1e-6)
    assert np.isnan(traced(cls, np.where(X.max() == X, np.nan, X), SIGNS, Y)).all()


def test_finite_classes_of_score_vectors():
    x, y = RNG.normal(size=(N, 4, 3)), RNG.integers(0, 3, N)
    cls = jaxrc.compose(losses.softmax_cross_entropy(), jaxrc.Finite())
    exact = largest(logsumexp(x, 2) - x[np.arange(N), :, y])
    np.testing.assert_allclose(jaxrc.suprema(cls, x, SIGNS, y), exact, atol=1e-9)


def test_a_symmetrized_linear_class_with_an_intercept():
    inner = jaxrc.symmetrize(jaxrc.Linear(weights=jaxrc.sets.Box(1, 2), intercept=0.5))
    axes = np.linspace(1, 2, 31), np.linspace(1, 2, 31), np.linspace(-0.5, 0.5, 31)
    scores = np.c_[X, np.ones(N)] @ np.reshape(np.meshgrid(*axes), (3, -1))
    assert_near(jaxrc.compose(losses.logistic(), inner), X, Y, logistic(np.c_[scores, -scores]))


def test_a_kernel_class_and_its_gradient_match_its_features():
    def total(x):
        cls = jaxrc.compose(losses.logistic(), jaxrc.Kernel("precomputed", radius=2.0))
        return jaxrc.suprema(cls, x @ x.T, SIGNS, Y).mean()

    def on_grid(x):
        return (SIGNS @ jnp.logaddexp(0, -Y[:, None] * (2 * x @ DISC.T))).max(1).mean() / N

    found, exact = (jax.jit(jax.value_and_grad(function))(X) for function in (total, on_grid))
    np.testing.assert_allclose(found[0], exact[0], rtol=0.005)
    np.testing.assert_allclose(found[1], exact[1], atol=0.02 * np.abs(exact[1]).max())


def test_a_network_under_two_losses():
    inner = jaxrc.compose(losses.squared(), jaxrc.MLP(1, (2, 1)))
    hidden = np.maximum(2 * X @ DISC.T, 0)
    values = np.tanh((np.c_[hidden, -hidden] - Y[:, None]) ** 2 / 4)
    assert_near(jaxrc.compose(lambda s: jnp.tanh(s / 4), inner), X, Y, values)


def test_a_multi_class_loss():
    x, y = X[:, :1], (Y > 0).astype(int)
    cls = jaxrc.compose(losses.softmax_cross_entropy(), jaxrc.Linear(3.0, outputs=2))
    assert_near(cls, x, y, logistic(3 * x * (DISC[:, 1] - DISC[:, 0])))


@pytest.mark.parametrize("loss", [lambda s: s + 10, lambda s: 0 * s - 3, jnp.square])
def test_symmetrizing_a_contracted_class_bounds_the_symmetrized_loss_class(loss):
    cls = jaxrc.symmetrize(jaxrc.contract(loss, jaxrc.Finite()))
    found = jaxrc.bracket(cls, X, key=0)
    assert found.lower.value == pytest.approx(largest(np.c_[loss(X), -loss(X)]).mean(), rel=1e-5)
    assert found.upper.kind == "upper"
    assert found.lower.value < found.upper.value < 3 * found.lower.value


def test_composing_a_contracted_class_acts_on_the_loss_class():
    cls = jaxrc.compose(jnp.square, jaxrc.contract(lambda s: s + 10, jaxrc.Finite()))
    found = jaxrc.estimate(cls, np.tile([0.0, 1.0], (4, 1)), key=0)
    assert found.value == pytest.approx((11**2 - 10**2) * 0.1875)  # E max(Σσ, 0) / 4


def test_a_bound_is_never_composed_in_place_of_its_class():
    network = jaxrc.MLP()
    assert jaxrc.compose(losses.hinge(), network.upper()).inner is network


@pytest.mark.parametrize(
    ("loss", "cls", "y", "message"),
    [
        (losses.squared(), jaxrc.Linear(), None, "label"),
        (losses.softmax_cross_entropy(), jaxrc.Linear(), Y > 0, "2 or more|label"),
        (losses.softmax_cross_entropy(), jaxrc.Finite(), Y > 0, "functions, classes"),
        (jnp.log, jaxrc.Finite(), None, "log losses holds NaN"),
        (jnp.abs, jaxrc.Linear(1e60), None, "out of float32's range"),
    ],
)
def test_refusals(loss, cls, y, message):
    with pytest.raises(ValueError, match=message):
        jaxrc.estimate(jaxrc.compose(loss, cls), X, y, key=0)
