"""`estimate` under jit, vmap, grad and scan."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Finite, Kernel, Linear, estimate
from tests.oracles import normal

X = normal(40, 5).astype(np.float32)
MAKERS = {
    "l2 with intercept": lambda r: Linear(r, intercept=r / 2),
    "l3": lambda r: Linear(r, 3),
    "box": lambda r: Linear(weights=jaxrc.sets.Box(-r, 2 * r)),
    "rbf": lambda r: Kernel("rbf", r),
    "polynomial": lambda r: Kernel("polynomial", r),
}


def value(make, radius, x, draws=2048):
    return estimate(make(radius), x, key=0, draws=draws).value


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_values_gradients_and_bad_input(make):
    call = jax.jit(jax.value_and_grad(lambda r, x: value(make, r, x), (0, 1)))
    found, (by_radius, by_x) = call(2.0, X)
    assert found == pytest.approx(value(make, 2.0, X), rel=1e-5)
    assert by_radius == pytest.approx(float(found) / 2, rel=1e-5)
    step = 1e-2 * np.asarray(by_x / np.linalg.norm(by_x))
    change = (value(make, 2.0, X + step) - value(make, 2.0, X - step)) / 2
    assert np.sum(by_x * step) == pytest.approx(change, rel=0.01)
    assert all(np.isfinite(part).all() for part in jax.tree.leaves(call(2.0, 0 * X)))
    assert np.isnan(call(-1.0, X)[0])
    assert np.isnan(call(2.0, np.where(X[3, 3] == X, np.nan, X))[0])


@pytest.mark.parametrize(
    "make",
    [Linear, lambda r: Kernel("polynomial", r), lambda r: jaxrc.MLP(4, r)],
    ids=["linear", "kernel", "mlp"],
)
def test_grad_without_jit_gives_the_eager_contraction(make):
    def contracted(radius):
        return estimate(
            jaxrc.contract(jaxrc.losses.squared(), make(radius)), X, X[:, 0], key=0
        ).value

    found, slope = jax.value_and_grad(contracted)(1.5)
    assert found == pytest.approx(contracted(1.5), rel=0.01)
    assert slope > 0


def test_gradients_pass_through_loops_over_tiles_and_batches(small_tiles):
    x = normal(601, 75).astype(np.float32)
    found, slope = jax.value_and_grad(lambda x: estimate(Finite(), x, key=0, draws=1100).value)(x)
    assert np.sum(slope * x) == pytest.approx(
        float(found), rel=1e-4
    )  # Euler, for a homogeneous function


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_bad_value_in_a_large_table_gives_nan(bad):
    x = jnp.asarray(normal(5000, 3)).at[4500, 2].set(bad)
    assert np.isnan(jax.jit(lambda x: estimate(Finite(), x, key=0, draws=32).value)(x))


def test_one_compilation_serves_every_key_and_radius(compiles):
    traced = jax.jit(lambda cls, key: estimate(cls, X, key=key))
    keys = [jax.random.key(seed) for seed in range(3)]
    for call in (traced, lambda cls, key: estimate(cls, X, key=key)):
        first = call(Linear(1.0), keys[0])
        compiles.clear()
        others = [
            call(Linear(radius), key) for radius, key in zip((2.0, 3.0), keys[1:], strict=True)
        ]
        assert not compiles
        assert float(others[1]) == pytest.approx(3 * float(first), rel=0.02)
    assert "callback" not in traced.lower(Linear(), keys[0]).as_text()
    estimate(Linear(norm=7), X, key=0)
    assert compiles


def test_vmap_and_scan_give_the_eager_results():
    keys, tables = jax.random.split(jax.random.key(0), 3), normal(3, 40, 5).astype(np.float32)
    expected = [estimate(Finite(), x, key=key).value for x, key in zip(tables, keys, strict=True)]
    mapped = jax.vmap(lambda x, key: estimate(Finite(), x, key=key))(tables, keys)
    _, scanned = jax.lax.scan(
        lambda _, a: (0, estimate(Finite(), a[0], key=a[1])), 0, (tables, keys)
    )
    np.testing.assert_allclose([mapped.value, scanned.value], [expected, expected], rtol=1e-5)
    assert "unbiased" in repr(mapped)


def test_closed_over_inputs_and_traced_signs():
    signs = np.sign(normal(3, 40))
    expected = np.linalg.norm(signs @ X, axis=1) / 40
    np.testing.assert_allclose(
        jax.jit(lambda s: jaxrc.suprema(Linear(), X, s))(signs), expected, rtol=1e-5
    )
    closed = jax.jit(lambda: estimate(Linear(), jnp.asarray(X), key=0).value)()
    assert closed == pytest.approx(estimate(Linear(), X, key=0).value, rel=1e-5)


def test_bfloat16_is_summed_in_float32():
    half = jnp.asarray(X, jnp.bfloat16)
    found, slope = jax.jit(jax.value_and_grad(lambda x: value(Linear, 1.0, x)))(half)
    assert found == pytest.approx(value(Linear, 1.0, np.asarray(half, np.float32)), rel=1e-5)
    assert slope.dtype == jnp.bfloat16


@pytest.mark.parametrize(
    "cls",
    [Finite(), Linear(intercept=1.0), Kernel("precomputed")],
    ids=["finite", "linear", "gram"],
)
def test_masked_rows_do_not_count_whatever_they_hold(cls):
    mask = np.arange(12) % 3 > 0
    x = X[:12] @ X[:12].T
    expected = estimate(cls, cls.take(x, np.flatnonzero(mask)), key=0).value
    x[~mask] = np.nan

    def masked(x, mask):
        return estimate(cls, x, key=0, mask=mask).value

    found, slope = jax.jit(jax.value_and_grad(masked))(x, mask)
    assert [masked(x, mask), found] == pytest.approx([expected, expected], rel=1e-5)
    assert np.isfinite(slope).all()
    assert not slope[~mask].any()
