import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrc
from jaxrc._engine.bind import bind
from jaxrc.sets import Ball, Box, Frozen, PerLeaf, Simplex

RNG = np.random.default_rng(0)
N = 24
RAW = (RNG.normal(size=(N, 5)) * [1, 300, 0.01, 20, 1] + [0, 1000, 0, 0, 5]).astype(np.float32)
X = RNG.standard_normal((N, 5), np.float32)
SIGNS = RNG.choice([-1, 1], (8, N))
QUICK = jaxrc.Ascent(steps=30, restarts=2)


def dot(w, x):
    return x @ w


def shifted(params, x):
    return x @ params["w"] + params["offset"]


def zeros(key):
    return jnp.zeros(5)


def assert_reaches(found, exact, share=0.999):
    assert (found <= exact + 1e-5 * np.abs(exact)).all()
    assert (found >= exact - (1 - share) * np.abs(exact)).all()


def problem(cls, x):
    return bind(cls, x, None, key=0, single=True).problem


@pytest.mark.parametrize(("norm", "dual"), [(1, np.inf), (2, 2), (np.inf, 1)])
@pytest.mark.as_shipped
def test_linear_scores_on_raw_features_from_a_zero_start(norm, dual):
    exact = np.linalg.norm(SIGNS @ RAW.astype(float), dual, axis=1) / N
    for radius in (1e-3, 1.0, 1e3):
        cls = jaxrc.Parametric(dot, zeros, Ball(radius, norm))
        assert_reaches(jaxrc.suprema(cls, RAW, SIGNS), radius * exact)


@pytest.mark.as_shipped
def test_each_leaf_has_its_set_and_frozen_leaves_stay():
    def apply(params, x):
        return x @ (params["box"] + params["mix"] + params["fixed"])

    def init(key):
        return {"box": jnp.zeros(5), "mix": jnp.zeros(5), "fixed": jnp.arange(5.0)}

    constraint = {"box": Box(1, 3), "mix": Simplex(2.0), "fixed": Frozen()}
    sums = SIGNS @ X.astype(float) / N
    exact = np.maximum(sums, 3 * sums).sum(1) + 2 * sums.max(1) + sums @ np.arange(5)
    assert_reaches(jaxrc.suprema(jaxrc.Parametric(apply, init, constraint), X, SIGNS), exact)


@pytest.mark.parametrize("offset", [0.0, 0.5])
def test_the_search_for_negated_signs_is_saved_only_where_the_class_is_symmetric(offset):
    def init(key):
        return {"offset": jnp.float32(offset), "w": jnp.zeros(5)}

    constraint = {"offset": Frozen(), "w": Ball()}
    cls = jaxrc.Parametric(shifted, init, constraint, QUICK)
    assert problem(cls, X).solver.model.mirror.any() == (offset == 0)
    exact = (np.linalg.norm(SIGNS @ X, axis=1) + offset * np.abs(SIGNS.sum(1))) / N
    assert_reaches(jaxrc.suprema(jaxrc.symmetrize(cls), X, SIGNS), exact)


@pytest.mark.nnx
def test_flax_nnx():
    from flax import nnx

    def init(key):
        return nnx.Linear(5, 2, rngs=nnx.Rngs(key))

    signs = np.random.default_rng(1).choice([-1, 1], (8, N, 2))
    cls = jaxrc.Parametric(lambda model, x: model(x), init, Ball(2.0), QUICK)
    sums = np.einsum("knc,nd->kcd", signs, np.c_[X, np.ones(N)]) / N
    assert_reaches(jaxrc.suprema(cls, X, signs), 2 * np.linalg.norm(sums, axis=(1, 2)))


def test_flax_linen():
    from flax import linen as nn

    model, signs = nn.Dense(2), np.random.default_rng(1).choice([-1, 1], (8, N, 2))
    cls = jaxrc.Parametric(model.apply, lambda key: model.init(key, X[:1]), Ball(2.0), QUICK)
    sums = np.einsum("knc,nd->kcd", signs, np.c_[X, np.ones(N)]) / N
    assert_reaches(jaxrc.suprema(cls, X, signs), 2 * np.linalg.norm(sums, axis=(1, 2)))


def test_equinox():
    import equinox as eqx

    def init(key):  # with no hidden layer it is linear, but still holds functions as leaves
        return eqx.nn.MLP(5, "scalar", 1, 0, key=key)

    budgets = PerLeaf(lambda path, leaf: Ball(0.5 if path.endswith("bias") else 2.0))
    cls = jaxrc.Parametric(lambda model, x: jax.vmap(model)(x), init, budgets, QUICK)
    exact = (2 * np.linalg.norm(SIGNS @ X, axis=1) + 0.5 * np.abs(SIGNS.sum(1))) / N
    assert_reaches(jaxrc.suprema(cls, X, SIGNS), exact)


def test_another_optimiser_stays_feasible_and_adam_stops_short():
    exact = np.linalg.norm(SIGNS @ RAW.astype(float), axis=1) / N
    cls = jaxrc.Parametric(dot, zeros, Ball(), jaxrc.Ascent(100, 1, optax.adam(0.1)))
    found = jaxrc.suprema(cls, RAW, SIGNS)
    assert_reaches(found, exact, share=0.3)
    assert found.mean() < 0.95 * exact.mean()


def test_float64_data_keeps_its_range_and_its_digits():
    def contrast(w, x):
        return (x - x[:, :1]) @ w

    x, cls = X.astype(float), jaxrc.Parametric(contrast, zeros, Ball(), QUICK)
    exact = np.linalg.norm(SIGNS @ (x - x[:, :1]), axis=1) / N
    for scale, shift in ((1e200, 0), (1e-200, 0), (1, 1e8)):
        found = jaxrc.suprema(cls, np.tile(x * scale + shift, (2, 1)), np.tile(SIGNS, 2))
        assert_reaches(found, scale * exact)


def test_scores_that_are_not_finite_are_skipped_and_counted():
    def apply(w, x):
        return x[:, 0] * jnp.sqrt(w[0])

    cls = jaxrc.Parametric(apply, lambda key: jnp.ones(1), Ball(), jaxrc.Ascent(40, 4))
    x = np.ones((4, 1), np.float32)
    found = jaxrc.estimate(cls, x, key=0)
    truth = 0.1875  # E max(Σσ, 0) / 4
    assert found.kind == "lower"
    assert found.details["non_finite"] > 0.5
    assert 0.85 * truth < found.value <= truth + 1e-7


def test_gradients_reach_the_inputs_and_the_radius_with_one_trace():
    traces = []

    @jax.jit
    @jax.value_and_grad
    def total(arguments, key):
        traces.append(key)
        cls = jaxrc.Parametric(dot, zeros, Ball(arguments[0]), QUICK)
        return jaxrc.suprema(cls, arguments[1], SIGNS, key=key).sum()

    sums = SIGNS @ X
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    for key, radius in enumerate((0.5, 7.0)):
        _, (by_radius, by_x) = total((radius, X), key)
        assert by_radius == pytest.approx(lengths.sum() / N, rel=1e-4)
        np.testing.assert_allclose(by_x, radius * SIGNS.T @ (sums / lengths) / N, atol=5e-3)
    assert np.isnan(total((-1.0, X), 0)[0])
    assert np.isnan(total((1.0, np.where(X > 2, np.nan, X)), 0)[0])
    assert len(traces) == 1


def test_ascent_widens_the_sampled_range_to_the_exact_one():
    lo, hi, evidence = problem(jaxrc.Parametric(dot, zeros, Ball(3.0)), RAW).scores()
    assert evidence == "sampled"
    for reach in (hi, -lo):
        assert_reaches(reach, 3 * np.linalg.norm(RAW, axis=1))


@pytest.mark.parametrize(
    ("apply", "constraint", "x", "message"),
    [
        (dot, None, X, "unbounded"),
        (dot, Frozen(), X, "frozen"),
        (dot, Ball(1e-60), X, "out of float32's range"),
        (dot, Ball(), np.where(X > 2, np.nan, X), "NaN at row"),
        (lambda w, x: w, Ball(), X, r"shape \(24,\) or"),
        (lambda w, x: x @ w > 0, Ball(), X, "no gradient"),
        (lambda w, x: x @ w * jnp.nan, Ball(), X, "finite scores"),
    ],
)
def test_refusals(apply, constraint, x, message):
    with pytest.raises(ValueError, match=message):
        jaxrc.suprema(jaxrc.Parametric(apply, zeros, constraint, QUICK), x, SIGNS)
