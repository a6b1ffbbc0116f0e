import jax
import numpy as np
import pytest
from scipy.optimize import brentq, minimize

import jaxrc
from jaxrc import Finite, InputError, Kernel, Linear, critical_radius, estimate, localize, losses
from tests.oracles import all_signs, assert_covers, enumerated, finite_complexity, normal

X = normal(9, 3) * [3, 1, 0.2]
TABLE = 1.0 * (normal(10, 40) > np.linspace(0.3, 1.5, 40))


def by_a_solver(x, signs, radius, level):
    """The constrained maximum itself, which knows nothing of the dual formula."""
    limits = [lambda w: radius**2 - w @ w, lambda w: level - np.mean((x @ w) ** 2)]
    options = {"constraints": [{"type": "ineq", "fun": f} for f in limits], "tol": 1e-12}
    return -minimize(lambda w: -signs @ x @ w / len(x), np.zeros(x.shape[1]), **options).fun


def projected(x):
    basis = np.linalg.svd(x, full_matrices=False)[0][:, : np.linalg.matrix_rank(x)]
    return enumerated(lambda signs: np.linalg.norm(signs @ basis, axis=1), len(x))


@pytest.mark.parametrize("level", [0.01, 0.5, 8.0, 1e3])
def test_each_supremum_of_a_ball(level):
    x, signs = np.column_stack([X, X[:, 0], np.ones(9), np.zeros(9)]), all_signs(9)[::50]
    truth = [by_a_solver(x, row, 2.0, level) for row in signs]
    for cls, data in [(Linear(2.0), x), (Kernel("precomputed", 2.0), x @ x.T)]:
        np.testing.assert_allclose(jaxrc.suprema(localize(cls, level), data, signs), truth, 1e-5)


def test_the_two_extremes_at_any_scale():
    for x, radius, level in [(X, 1e30, 0.25), (X, 1.0, 1e-60), (X[:, [0, 1, 1]], 1e6, 0.25)]:
        found = estimate(localize(Linear(radius), level), np.float32(x), key=0).value
        assert found == pytest.approx(projected(x) * np.sqrt(9 * level), rel=1e-5)
    whole = estimate(Kernel(), X, key=0).value
    assert estimate(localize(Kernel(), 1e300), X, key=0).value == pytest.approx(whole)
    assert estimate(localize(Linear(), 0), X, key=0).value == 0
    assert estimate(localize(Linear(), 1), 0 * X, key=0).value == 0


@pytest.mark.parametrize("columns", [3, 12])
def test_short_axes_are_kept_beside_very_long_ones(columns):
    x = 100 * normal(9, columns)  # every axis passes the level, so only their span matters
    found = estimate(localize(Linear(), 0.01), x * np.geomspace(1, 1e24, columns), key=0)
    assert found.value == pytest.approx(projected(x) * np.sqrt(9 * 0.01), rel=1e-6)


def test_short_axes_that_rounding_hides_are_refused():
    x = X * [1e9, 1, 1]
    for cls, data in [(Kernel("poly"), x), (Linear(1e30), X[:, [0, 1, 1]])]:
        with pytest.raises(InputError, match="Standardise the columns"):
            estimate(localize(cls, 0.01), data, key=0)
    assert np.isnan(jax.jit(lambda x: estimate(localize(Linear(), 0.01), x, key=0).value)(x))


@pytest.mark.parametrize(("cls", "x"), [(Kernel(), X), (Finite(), TABLE[:9])], ids=["rbf", "table"])
def test_a_mask_also_decides_the_mean_square(cls, x):
    kept, cls = np.arange(9) % 3 > 0, localize(cls, 0.17)
    truth = estimate(cls, x[kept], key=0).value
    assert estimate(cls, x, key=0, mask=kept).value == pytest.approx(truth)
    traced = jax.jit(lambda cls, x, kept: estimate(cls, x, key=0, mask=kept).value)
    assert traced(cls, x, kept) == pytest.approx(truth, rel=1e-4)


def test_a_table_keeps_the_columns_up_to_the_level():
    truth = finite_complexity(TABLE[:, TABLE.sum(0) <= 3])
    assert estimate(localize(Finite(), 0.3), TABLE, key=0).value == pytest.approx(truth)
    with pytest.raises(InputError, match="the least is 1"):
        estimate(localize(Finite(), 0.5), 1 + TABLE, key=0)


def test_draws_closed_forms_contraction_and_the_gradient():
    x, cls = normal(14, 4) * [3, 1, 0.3, 0.1], localize(Linear(), 0.3)
    truth = estimate(cls, x, key=0).value
    assert_covers(estimate(cls, x, key=0, signs="hadamard"), truth)
    bounds, spectrum = jaxrc.bounds.closed_forms(cls, x), np.linalg.eigvalsh(x.T @ x / 14)
    assert bounds["mendelson"] == pytest.approx(np.sqrt(2 * np.minimum(0.3, spectrum).sum() / 14))
    assert truth < bounds["jensen"] <= bounds["mendelson"]
    found = estimate(jaxrc.contract(losses.scale(-2), cls), x, key=0)
    assert found.value == pytest.approx(2 * truth, rel=1e-5)
    most = max(by_a_solver(x, 14 * row, 1, 0.3) for row in np.eye(14))
    assert found.details["score_max"] == pytest.approx(most, rel=1e-5)

    def value(level):
        return estimate(localize(Linear(), level), x, key=0).value

    assert jax.grad(value)(0.3) == pytest.approx((value(0.301) - value(0.299)) / 0.002, rel=1e-3)


def test_the_critical_radius_of_a_ball():
    found = critical_radius(Linear(1e6), X, key=0)
    assert (found.value, found.stderr) == (pytest.approx(9 * projected(X) ** 2), 0)
    truth = brentq(lambda r: estimate(localize(Kernel(), r), X, key=0).value - r, 1e-6, 1)
    assert critical_radius(Kernel(), X, key=0).value == pytest.approx(truth)
    drawn = critical_radius(Kernel(), X, key=0, signs="iid", draws=256)
    assert (found.kind, drawn.kind) == ("unbiased", "heuristic")
    assert 0 < drawn.stderr < 0.02 * truth
    assert_covers(drawn, truth)
    assert critical_radius(Linear(0), X, key=0).value == 0


def test_the_critical_radius_of_a_table_is_its_largest_crossing():
    table = np.hstack(
        [np.eye(10), -np.eye(10), 1 - np.eye(10)]
    )  # the whole table's complexity is below 0.9
    steps = [(r, finite_complexity(table[:, np.mean(table**2, 0) <= r])) for r in (0.1, 0.9)]
    truth = max(value for level, value in steps if value >= level)
    assert critical_radius(Finite(), table, key=0).value == pytest.approx(truth)
    assert critical_radius(Finite(), 0.9 + table / 100, key=0).value == 0


def test_the_levels_of_a_table_share_their_programs(compiles):
    table = normal(40, 256) * np.geomspace(0.02, 1, 256)
    found = critical_radius(Finite(), table, key=0, draws=256)
    assert len(compiles) <= 4
    at_it = estimate(localize(Finite(), found.value), table, key=0, draws=256)
    assert at_it.value == pytest.approx(found.value, abs=at_it.stderr / 50)


def test_no_bound_on_risks_follows():
    cls = jaxrc.symmetrize(jaxrc.contract(losses.clip(0, 1), localize(Linear(), 0.5)))
    with pytest.raises(InputError, match="fixed before the sample"):
        jaxrc.certify(cls, X, key=0, loss_range=(-1, 1), chosen_without_sample=True)
    cls = jaxrc.symmetrize(localize(Finite(), 9.0))
    found = jaxrc.population(cls, lambda key, n: jax.random.uniform(key, (n, 2)), 4, key=0)
    with pytest.raises(InputError, match="fixed before the sample"):
        jaxrc.symmetrization(found)


def test_refusals():
    for cls in (
        Linear(norm=1),
        Linear(intercept=1),
        Linear(outputs=2),
        jaxrc.MLP(),
        jaxrc.Stumps(),
    ):
        with pytest.raises(InputError, match="localize takes"):
            estimate(localize(cls, 1), X, key=0)
    with pytest.raises(InputError, match="up to 8,192 rows"):
        estimate(localize(Kernel(), 1), np.zeros((8193, 1)), key=0)
    with pytest.raises(InputError, match="level must be finite"):
        localize(Linear(), -1)
    with pytest.raises(InputError, match="rescale the values"):
        critical_radius(Finite(), 2 + TABLE, key=0)
    with pytest.raises(InputError, match="cannot go under"):
        jax.jit(lambda x: critical_radius(Finite(), x, key=0))(TABLE)
