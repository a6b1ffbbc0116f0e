"""Rows whose type names a mesh. The oracle spreads them over several devices."""

import jax
import numpy as np
import pytest

import jaxrc
from tests.oracles import normal


def test_rows_and_a_mask_on_an_explicit_mesh():
    def value(x, mask):
        return jaxrc.estimate(jaxrc.Linear(), x, key=0, draws=64, mask=mask).value

    x, mask = np.float32(normal(32, 2)), np.arange(32) < 25
    expected = value(x, mask)
    with jax.set_mesh(jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Explicit,))):
        found = jax.jit(value)(*jax.device_put((x, mask), jax.P("rows")))
    assert found == pytest.approx(expected, rel=1e-5)
