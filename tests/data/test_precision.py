"""A result does not depend on the dtype, the order of the rows, or whose array it is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxrc
from jaxrc import Finite, Kernel, estimate, losses
from tests.oracles import normal

SMALL = np.random.default_rng(0).integers(0, 20, (64, 2))
FAR = (np.arange(64) == 0)[:, None]
HALF = (np.arange(64) % 2)[:, None]
TABLES = {
    "timestamps and a zero": np.where(FAR, 0, 1.7e9 + SMALL / 3),
    "two clusters": HALF * 1e14 + SMALL / 4,
    "a sentinel": np.where(FAR, -1e300, SMALL / 3),
    "float32 with a sentinel": np.where(FAR, 3e30, SMALL / 4).astype(np.float32),
    "int32 at both ends": ((2 * HALF - 1) * (2**31 - 30) + SMALL).astype(np.int32),
    "uint32": (HALF * (2**32 - 30) + SMALL).astype(np.uint32),
    "nanoseconds": HALF * 1_700_000_000_000_000_000 + SMALL,
}


def value(cls, x, y=None):
    return estimate(cls, x, y, key=0, draws=1024).value


@pytest.mark.parametrize("x", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize(("name", "power"), [("rbf", 2), ("laplacian", 1)])
def test_radial_kernels_keep_near_rows_apart(name, power, x):
    gaps = np.abs(x.astype(np.longdouble)[:, None] - x).clip(max=1e3).astype(float)
    expected = value(Kernel("precomputed"), np.exp(-0.1 * (gaps**power).sum(2)))
    cls = Kernel(name, gamma=0.1)
    found = [value(cls, x)]
    if x.itemsize == 4:
        found += [value(cls, jnp.asarray(x)), traced_value(cls, x)]
    assert found == pytest.approx([expected] * len(found), rel=3e-6)


traced_value = jax.jit(value)


@pytest.mark.parametrize(("dtype", "offset"), [(np.int32, -(2**31)), (np.uint32, 2**32 - 20)])
def test_large_integers_keep_their_differences(dtype, offset):
    x, absolute = (SMALL + offset).astype(dtype), jaxrc.compose(losses.absolute(), Finite())
    own = Kernel(lambda a, b: jnp.exp(-jnp.abs(a - b).sum() / 9))
    classes = (Finite(), absolute, jaxrc.contract(losses.absolute(), Finite()), own)
    for cls in classes:
        expected = value(cls, SMALL * 1.0, SMALL[:, 0])
        for array in (x, jnp.asarray(x)):
            assert value(cls, array, array[:, 0]) == pytest.approx(expected, rel=1e-5)
    assert traced_value(Finite(), x) == pytest.approx(value(Finite(), SMALL), rel=1e-6)
    # A trace cannot widen the arithmetic of a user's function, so it refuses.
    assert np.isnan(traced_value(absolute, x, x[:, 0]))
    assert np.isnan(traced_value(own, x))


def test_a_far_row_does_not_cost_a_model_its_digits():
    x = np.where(FAR, 0, 1e5 + normal(64, 1) / 1e3)
    wave = lambda w, x: jnp.sin(1e3 * x[:, 0]) * w  # noqa: E731
    cls = jaxrc.Parametric(wave, lambda key: jnp.ones(()), jaxrc.sets.Ball(), jaxrc.Ascent(4, 1))
    signs = np.sign(normal(4, 64))
    expected = np.abs(signs @ np.sin(1e3 * x[:, 0])) / 64
    np.testing.assert_allclose(jaxrc.suprema(cls, x, signs), expected, rtol=1e-5)


def test_a_set_far_from_the_origin_does_not_cost_a_search_its_digits():
    x, box = normal(37, 2), jaxrc.sets.Box(2**19, 2**19 + 2)
    cls = jaxrc.Parametric(lambda w, x: x @ w, lambda key: jnp.zeros(2), box, jaxrc.Ascent(8, 2))
    options = {"key": 1, "signs": "iid", "draws": 32}
    exact = estimate(jaxrc.Linear(weights=box), x, **options).value
    assert 0.9 * exact < estimate(cls, x, **options).value <= exact * (1 + 1e-6)


def test_the_order_of_the_rows_does_not_matter():
    x, signs = TABLES["timestamps and a zero"], np.sign(normal(4, 64))
    forms = ((signs @ np.exp(-cdist(x, x, "sqeuclidean") / 2)) * signs).sum(1)
    for way in (1, -1):
        found = jaxrc.suprema(Kernel(), x[::way], signs[:, ::way])
        np.testing.assert_allclose(found, np.sqrt(forms) / 64, rtol=1e-9)
