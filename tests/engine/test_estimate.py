import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxrc
from jaxrc import Finite, Linear, bounds, estimate, symmetrize
from jaxrc.sets import Box
from tests.oracles import assert_covers, digits, normal

X = normal(100, 6)
CORNERS = np.array([[1, 1, 1], [1, 1, -1], [1, -1, 1], [1, -1, -1]])


@pytest.mark.parametrize("signs", ["auto", "hadamard", "iid"])
@pytest.mark.parametrize(
    ("cls", "x", "truth"),
    [
        (Linear(), [[1], [1]], 0.5),
        (Linear(3.0), [[2], [-5]], 7.5),
        (Linear(weights=Box(-1, 3)), [[2], [-5]], 5),
        (Finite(), [[3], [-7]], 0),
        (Finite(), np.tile([1, -1], (10, 1)), math.comb(10, 5) / 2**10),
        (symmetrize(Finite()), CORNERS, 0.625),
    ],
)
def test_known_values(cls, x, truth, signs):
    found = estimate(cls, x, key=0, signs=signs)
    assert_covers(found, truth)
    assert signs != "auto" or (found.stderr, found.draws) == (0, 2 ** len(x))


def test_digits():
    x, _ = digits()
    assert estimate(Linear(), x, key=0, draws=2**18).value == pytest.approx(0.08369, abs=1.5e-4)
    assert bounds.jensen(x) == pytest.approx(np.linalg.norm(x) / len(x), rel=1e-6)
    assert bounds.max_norm(x, 2.0) == pytest.approx(2 * 0.11337, abs=1e-5)


def test_massart():
    centred = X - X.mean(1, keepdims=True)
    expected = np.linalg.norm(centred, axis=0).max() * math.sqrt(2 * math.log(6)) / 100
    assert bounds.massart(X + 1e8) == pytest.approx(expected, rel=1e-5)
    expected = np.linalg.norm(X, axis=0).max() * math.sqrt(2 * math.log(12)) / 100
    assert bounds.massart(X, symmetrized=True) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("cls", [Finite(), Linear(), Linear(norm=1.05)], ids=str)
@pytest.mark.parametrize(
    ("scale", "make"),
    [
        (1e-30, np.array),
        (1e200, np.array),
        (1e-300, np.array),
        (1e-30, jnp.array),
        (1e30, jnp.array),
        (1e-39, np.float32),
    ],
)
def test_scale_passes_through(cls, scale, make):
    plain, scaled = estimate(cls, X, key=0), estimate(cls, make(X * scale), key=0)
    assert scaled.value / scale == pytest.approx(plain.value, rel=1e-5)
    assert scaled.stderr / scale == pytest.approx(plain.stderr, rel=1e-2)


def test_offsets_cost_no_precision():
    plain, offsets = estimate(Finite(), X, key=0).value, 1e8 * normal(100, 1, seed=1)
    assert estimate(Finite(), X + offsets, key=0).value == pytest.approx(plain, rel=1e-5)
    moved = estimate(Linear(weights=Box(1e8 - 1, 1e8 + 1)), X, key=0).value
    assert moved == pytest.approx(estimate(Linear(norm=np.inf), X, key=0).value, rel=1e-5)
    balanced = np.tile([1, -1], (1, 50))
    np.testing.assert_allclose(
        jaxrc.suprema(Finite(), X + 1e8, balanced), (balanced @ X).max() / 100, rtol=1e-5
    )


def test_a_huge_radius_meets_tiny_data():
    found = estimate(Linear(1e200, intercept=1.0), X * 1e-200, key=0).value
    assert found == pytest.approx(estimate(Linear(intercept=1.0), X, key=0).value, rel=1e-5)


def test_zero_data_and_zero_radius_give_zero():
    assert estimate(Linear(), 0 * X, key=0).value == estimate(Linear(0.0), X, key=0).value == 0


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.as_shipped
def test_many_batches_lose_nothing_to_float32(jit):
    """E|Σσ| has a closed form, and 2**26 draws take thousands of batches."""
    call = jax.jit(estimate, static_argnames="draws") if jit else estimate
    found = call(Linear(norm=1), np.ones((64, 1), np.float32), key=0, draws=2**26)
    assert found.stderr < 2e-5
    assert_covers(found, math.comb(64, 32) / 2**64)


def test_the_control_variate_adds_no_bias_where_it_gains_most():
    """For equal singular values the norm is constant but for a term whose mean is known."""
    x = np.repeat(np.eye(500, dtype=np.float32), 2, axis=0)
    truth = sum(math.comb(500, k) / 2**500 * 2 * math.sqrt(k) for k in range(501)) / 1000
    found = estimate(Linear(), x, key=0, signs="iid")
    assert found.stderr < 1e-5 * truth
    assert_covers(found, truth)


def test_independent_signs_gain_from_a_fitted_control_without_bias():
    x = normal(14, 6) + 2
    exact, found = (estimate(Linear(norm=1), x, key=0, signs=s) for s in ("exhaustive", "iid"))
    spread = np.abs(np.sign(normal(4000, 14)) @ x).max(1).std() / 14
    assert found.stderr < spread / math.sqrt(found.draws) / 2
    assert_covers(found, exact.value)


def with_value(value):
    x = normal(5000, 2)  # the CPU's max drops NaN from large arrays
    x[4321, 1] = value
    return x


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (with_value(np.nan), "NaN at row 4321, column 1"),
        (with_value(-np.inf), "infinity at row 4321"),
        (jnp.asarray(with_value(np.nan)), "NaN at row 4321"),
        (np.ma.masked_less(X, 0), "NaN"),
        (pd.DataFrame(X, dtype="Float64").mask(X < 0), "NaN"),
        (list(np.ma.masked_less(X, 0)), "NaN"),
        (np.zeros((0, 3)), "empty"),
        (np.zeros((3, 0)), "empty"),
        (np.ones(5), r"x\[:, None\]"),
        (np.ones((2, 2, 2)), "shape"),
        (3.0, "scalar"),
        ([[1, 2], [3]], "rectangular"),
        ([["a", "b"]], "real numbers"),
        (X + 1j, "real numbers"),
        (pd.DataFrame({"day": pd.date_range("2020", periods=3), "a": 1.0}), "'day'"),
        (pl.DataFrame({"name": ["1", "2"], "a": [1.0, 2.0]}), "'name'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("cls", [Finite(), Linear()], ids=["finite", "linear"])
def test_bad_tables_are_refused(cls, x, message):
    with pytest.raises(jaxrc.InputError, match=message):
        estimate(cls, x, key=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Linear(-1.0), "radius"),
        (lambda: Linear(np.nan), "radius"),
        (lambda: Linear(norm=0.5), "at least 1"),
        (lambda: Linear(intercept=np.inf), "intercept"),
        (lambda: Linear(2.0, weights=Box(0, 1)), "not both"),
        (lambda: estimate(Linear(outputs=10**6), X, key=0), "32,768 outputs"),
        (lambda: estimate(Linear, X, key=0), "expected a function class"),
        (lambda: estimate(Linear(weights=Box(0, [1, 2])), X, key=0), "shape"),
        (lambda: estimate(Linear(1e200), X * 1e200, key=0), "overflows"),
        (lambda: estimate(Linear(), X, np.ones(3), key=0), "one per row"),
        (lambda: estimate(Linear(), X, key=0, mask=np.zeros(100)), "at least one True"),
        (lambda: jaxrc.suprema(Linear(), X, np.ones((2, 99))), "shape"),
        (lambda: jaxrc.suprema(Linear(), X, np.zeros((2, 100))), "must be"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(jaxrc.InputError, match=message):
        call()


def test_frames_lists_and_integers_give_the_arrays_result():
    flags = X > 0
    names = tuple("abcdef")
    expected = estimate(Finite(), flags.astype(float), key=0).value
    frames = [pd.DataFrame(flags, columns=names).convert_dtypes(), pl.DataFrame(flags, list(names))]
    for x in [flags, flags.astype(np.uint8), flags.tolist(), jnp.asarray(flags), *frames]:
        assert estimate(Finite(), x, key=0).value == pytest.approx(expected, rel=1e-6)
    assert [jaxrc.run(Finite(), frame, key=0).columns for frame in frames] == [names, names]


def test_series_serve_as_labels_and_masks():
    cls, y, mask = jaxrc.contract(jaxrc.losses.squared(), Linear()), X[:, 0], X[:, 1] > 0
    expected = estimate(cls, X[mask], y[mask], key=0).value
    for series in (pd.Series, pl.Series):
        assert_covers(estimate(cls, X, series(y), key=1, mask=series(mask), draws=1024), expected)


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(X, requires_grad=True).to(torch.bfloat16)
    assert estimate(Finite(), tensor, key=0).value == pytest.approx(
        estimate(Finite(), X, key=0).value, rel=1e-2
    )


@pytest.mark.parametrize(
    ("value", "stderr", "text"),
    [
        (0.0836912, 6.1e-5, "0.083691 ± 0.000061"),
        (1234.5678, 12.0, "1235 ± 12"),
        (8.3691e198, 1.3e196, "8.369e+198 ± 1.3e+196"),
        (0.24609375, 0.0, "0.24609375"),
        (0.5, math.inf, "0.5 ± inf"),
    ],
)
def test_only_supported_digits_are_printed(value, stderr, text):
    found = jaxrc.Estimate(value, stderr, 1e-16, "lower", 8192, 32, "iid")
    assert repr(found) == f"Estimate({text}, lower, 8,192 iid draws)"


def test_the_interval_uses_students_t_over_blocks():
    found = jaxrc.Estimate(1.0, 0.1, 0.0, "unbiased", 8192, 32, "hadamard")
    assert found.interval(0.95) == pytest.approx((1 - 0.20395, 1 + 0.20395), abs=1e-5)


@pytest.mark.lazy
def test_importing_loads_nothing_heavy_and_changes_no_setting():
    script = """
import sys, jaxrc
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
jaxrc.estimate(jaxrc.Linear(), [[1.0], [1.0]], key=0)
assert not {"polars", "rich", "matplotlib", "optax", "msgspec"} & set(sys.modules)
assert before.items() <= dict(jax.config.values).items()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
