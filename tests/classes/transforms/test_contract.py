import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Finite, Linear, compose, contract, estimate, losses, symmetrize
from tests.oracles import enumerated, finite_complexity, normal

X, SIGNS = normal(8, 3), np.sign(normal(8, seed=1))


def test_each_example_has_its_own_constant():
    y = 3 + normal(8, seed=2)
    constants = 2 * (np.linalg.norm(X, axis=1) + abs(y))
    expected = enumerated(lambda s: np.linalg.norm(s * constants @ X, axis=1), 8)
    found = estimate(contract(losses.squared(), Linear()), X, y, key=0)
    assert expected <= found.value <= 1.01 * expected
    assert found.details["score_max"] == pytest.approx(np.linalg.norm(X, axis=1).max())
    assert (
        found.details["lipschitz_sampled"] <= found.details["lipschitz"] <= 1.01 * constants.max()
    )
    assert any("proved" in note for note in found.notes)


@pytest.mark.parametrize("inner", [contract, compose])
def test_a_nested_constant_is_proved_on_the_inner_losss_range(inner):
    constants = np.tile([0.0, 1.0], (4, 1))
    nested = contract(lambda s: s**2, inner(lambda s: s + 10, Finite()))
    truth = finite_complexity((constants + 10) ** 2)
    assert truth == pytest.approx(3.9375)
    assert truth <= estimate(nested, constants, key=0).value <= 1.06 * truth
    assert jaxrc.bracket(nested, constants, key=0).lower.value == pytest.approx(truth)


@pytest.mark.parametrize("outer", [contract, compose])
@pytest.mark.parametrize("inner", [contract, compose])
def test_nesting_takes_the_margin_once(outer, inner):
    nested = outer(losses.hinge(), outer(losses.scale(1.0), inner(losses.margin(), Finite())))
    found = estimate(nested, X, SIGNS, key=0).value
    assert found == pytest.approx(
        estimate(outer(losses.hinge(), Finite()), X, SIGNS, key=0).value, rel=1e-6
    )


def test_a_constant_loss_gives_zero():
    assert estimate(contract(losses.constant(3.0), Linear()), X, key=0).value == 0


def test_labels_zero_and_one_mean_minus_one_and_one():
    cls = contract(losses.exponential(), Finite())
    assert estimate(cls, X, SIGNS > 0, key=0).value == estimate(cls, X, SIGNS, key=0).value


def test_a_shifted_table_keeps_its_digits():
    x, y, cls = normal(50, 3), normal(50, seed=1), contract(losses.squared(), Finite())
    assert estimate(cls, x + 1e8, y + 1e8, key=0).value == pytest.approx(
        estimate(cls, x, y, key=0).value, rel=0.02
    )


def test_rounding_never_turns_a_bound_into_zero():
    narrow = contract(losses.squared(), Linear(weights=jaxrc.sets.Box(1e6, 1e6 + 0.01)))
    found = estimate(narrow, np.tile([1.0, -1.0], (40, 1)), np.zeros(40), key=0)
    assert found.details["score_min"] <= -0.01 < 0.01 <= found.details["score_max"]
    x = np.random.default_rng(0).random((40, 3), np.float32)
    x[7] = [1e30, 2e30, 3e30]
    with pytest.raises(ValueError, match="row 7"):
        estimate(contract(losses.clip(0, 1), Finite()), x, key=0)


@pytest.mark.parametrize(
    "loss", [losses.softmax_cross_entropy(), losses.multiclass_margin()], ids=str
)
def test_vector_contraction_bounds_a_dense_subclass(loss):
    x, y = X[:4, :1], np.array([0, 1, 2, 0])
    weights = normal(3000, 3)
    scores = x[:, :, None] * (weights / np.linalg.norm(weights, axis=1, keepdims=True))
    subclass = finite_complexity(np.asarray(loss(scores, y[:, None]), np.float64))
    found = estimate(contract(loss, Linear(outputs=3)), x, y, key=0)
    vector = estimate(Linear(outputs=3), x, key=0).value
    assert found.kind == "upper"
    assert subclass < vector < found.value <= 2.0001 * vector


BLACK_BOX = jaxrc.Parametric(
    lambda w, x: x @ jnp.sort(w[None], 0)[0], lambda key: jnp.zeros(3), jaxrc.sets.Ball()
)


def test_whatever_is_unproved_is_heuristic():
    found = estimate(contract(losses.squared(), BLACK_BOX), X, SIGNS, key=0)
    exact = estimate(contract(losses.squared(), Linear()), X, SIGNS, key=0)
    assert found.kind == "heuristic"
    assert found.value == pytest.approx(exact.value, rel=0.01)
    opaque = jaxrc.Loss(lambda s: jax.scipy.special.i0e(s + 9), lipschitz=1.0)
    for cls in (
        contract(opaque, Linear()),
        contract(jnp.tanh, symmetrize(contract(opaque, Finite()))),
    ):
        assert estimate(cls, X, key=0).kind == "heuristic"


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (contract(jaxrc.Loss(lambda s: 3 * s, lipschitz=1.0), Linear()), "between the scores"),
        (contract(jnp.sign, Linear()), "jump"),
        (contract(losses.hinge(), Linear()), "labels"),
        (contract(jnp.tanh, Linear(), score_range=(-1, 1)), "outside the declared"),
        (contract(losses.softmax_cross_entropy(), Linear()), "2 or more classes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(cls, message):
    with pytest.raises(ValueError, match=message):
        estimate(cls, X, key=0)


def test_under_jit_it_is_still_proved_and_a_violation_gives_nan():
    cls = contract(losses.squared(), Linear(), score_range=(-5, 5))
    call = jax.jit(lambda x: estimate(cls, x, SIGNS, key=0))
    eager = estimate(cls, X, SIGNS, key=0).value
    assert call(X).kind == "upper"
    assert 0.99 * eager <= call(X).value <= 1.05 * eager
    assert np.isnan(call(10 * X).value)
    jump = jax.jit(lambda x: estimate(contract(jnp.sign, Linear()), x, key=0).value)
    assert np.isnan(jump(X))
