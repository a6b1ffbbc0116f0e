import jax
import numpy as np
import pytest

import jaxrc
from jaxrc import Finite, Stumps, compose, estimate, losses
from tests.oracles import finite_complexity, normal, stump_table

pytestmark = pytest.mark.as_shipped
X = np.column_stack([normal(11, 2).round(), np.full(11, 3.0), normal(11, seed=1)])
Y = normal(11, seed=2) > 0


def test_enumeration_with_ties_a_constant_column_and_a_mask():
    truth, kept = finite_complexity(stump_table(X)), np.arange(11) % 4 > 0
    for x in (X, X[::-1], np.exp(X)):
        assert estimate(Stumps(), x, key=0).value == pytest.approx(truth, rel=1e-6)
    masked = estimate(Stumps(), X, key=0, mask=kept).value
    assert masked == pytest.approx(finite_complexity(stump_table(X[kept])), rel=1e-6)
    count = 2 * (sum(len(np.unique(column)) - 1 for column in X.T) + 1)
    massart = jaxrc.bounds.closed_forms(Stumps(), X)["massart"]
    assert truth < massart == pytest.approx(np.sqrt(2 * np.log(count) / 11))


def test_only_the_order_matters_whatever_the_dtype():
    ranks = np.unique(X, return_inverse=True)[1].reshape(X.shape)
    forms = [2**62 + ranks, np.uint64(2**63) + np.uint64(ranks), 1 + 1e-14 * ranks, 1e-320 * ranks]
    expected = finite_complexity(stump_table(X))
    for x in [*forms, np.int8(ranks), np.where(X == 0, [0.0, -0.0, 0.0, -0.0], X)]:
        assert estimate(Stumps(), x, key=0).value == pytest.approx(expected, rel=1e-6)
    traced = jax.jit(lambda x: estimate(Stumps(), x, key=0).value)(np.int32(2**30 + ranks))
    assert traced == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("law", ["rademacher", "gaussian"])
def test_each_supremum_over_many_tiles(law, small_tiles):
    x, signs = normal(301, 5).round(1), normal(16, 301, seed=1)
    signs = signs if law == "gaussian" else np.sign(signs)
    truth = (signs @ stump_table(x)).max(1) / 301
    np.testing.assert_allclose(jaxrc.suprema(Stumps(), x, signs, law=law), truth, rtol=1e-5)


@pytest.mark.parametrize("rows", [2**15 - 1, 40_000])
def test_long_runs_of_one_sign_do_not_overflow_the_integers(rows):
    x = np.column_stack([np.arange(rows) // 5000, np.zeros(rows)])
    signs = np.stack([np.ones(rows), -np.ones(rows), np.where(np.arange(rows) < 5000, 1, -1)])
    assert jaxrc.suprema(Stumps(), x, signs).tolist() == [1, 1, 1]


def test_a_gradient_reaches_a_loss_whose_factors_all_have_one_size():
    def value(margin):
        return estimate(compose(losses.ramp(margin), Stumps()), X[:6], Y[:6], key=0).value

    # On ±1 the ramp takes the values 1 − 1/margin and 1, so it is the class over 2·margin.
    assert jax.jit(jax.grad(value))(2.0) == pytest.approx(
        -finite_complexity(stump_table(X[:6])) / 8
    )


def test_the_zero_one_loss_is_exact_and_has_half_the_complexity():
    loss = losses.zero_one()
    assert loss(np.array([-1.0, 0.0, 1e-30, 2.0]), np.array([1, 1, 1, 0])).tolist() == [1, 1, 0, 1]
    margins = stump_table(X) * np.where(Y, 1, -1)[:, None]
    for cls, x in [(Stumps(), X), (Finite(), stump_table(X))]:
        found = estimate(compose(loss, cls), x, Y, key=0)
        assert found.kind == "unbiased"
        assert found.value == pytest.approx(finite_complexity(margins <= 0), rel=1e-6)
        assert found.value == pytest.approx(finite_complexity(stump_table(X)) / 2, rel=1e-6)
        certificate = jaxrc.certify(compose(loss, cls), x, Y, key=0, loss_range=(0, 1))
        assert certificate.complexity == pytest.approx(found.value, rel=1e-3)


def test_contraction_refuses_the_zero_one_loss():
    for cls in (Stumps(), Finite(), jaxrc.Linear()):
        with pytest.raises(jaxrc.InputError, match=r"losses\.ramp"):
            estimate(jaxrc.contract(losses.scale(2) @ losses.zero_one(), cls), X, Y, key=0)
    with pytest.raises(jaxrc.InputError, match=r"losses\.ramp"):
        jaxrc.certify(compose(losses.zero_one(), jaxrc.Linear()), X, Y, key=0, loss_range=(0, 1))
