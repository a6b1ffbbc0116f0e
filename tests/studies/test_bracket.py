import math

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc._engine.bind import bind

X = np.random.default_rng(0).standard_normal((6, 2), np.float32)


def test_a_model_without_a_rule_has_no_upper_side_and_says_why():
    box = jaxrc.Parametric(
        lambda w, x: (x[:, 0] * w) * (x[:, 0] + 0 * w),
        lambda key: jnp.zeros(()),
        jaxrc.sets.Box(0, 1),
        jaxrc.Ascent(4, 1),
    )
    found = jaxrc.bracket(jaxrc.symmetrize(box), np.ones((10, 1), np.float32), key=0)
    assert found.lower.value == pytest.approx(math.comb(10, 5) / 2**10)
    assert (found.upper.value, found.upper.kind) == (math.inf, "upper")
    assert "no rule bounds the primitive 'mul'" in found.upper.notes[0]


def test_the_least_of_the_network_bounds_is_taken():
    def upper(cls, x, **options):
        return jaxrc.estimate(cls.upper(), x, key=0, **options).value

    jensen = np.linalg.norm(X) / 6
    assert upper(jaxrc.MLP(), X) == pytest.approx((1 + 2**0.5) / 2 * jensen, rel=1e-4)
    assert upper(jaxrc.symmetrize(jaxrc.MLP()), X) == upper(jaxrc.MLP(), X)
    masked = upper(jaxrc.MLP(), X, mask=np.arange(6) < 4)
    assert masked == pytest.approx((1 + 2**0.5) / 2 * np.linalg.norm(X[:4]) / 4, rel=1e-4)
    # Two equal rows: Jensen's inequality loses √2 on them, so the linear class wins.
    pair = np.float32([[1, 0]] * 2 + [[0, 0]] * 4)
    assert upper(jaxrc.MLP(), pair) == pytest.approx(1.5 / 6)
    saturated = jaxrc.MLP(4, (1e6, 1), activation="tanh")
    assert upper(saturated, X) == pytest.approx(4**0.5, rel=1e-4)
    for scale in (1e-30, 1e200):
        found = upper(jaxrc.MLP(), np.float64(np.tile(X, (6, 1))) * scale, draws=32)
        assert found / scale == pytest.approx((1 + 2**0.5) / 2 * jensen / 6**0.5, rel=1e-4)
    assert bind(jaxrc.MLP().upper(), pair, None, key=0).closed_forms()["peeling"] > 1.5 / 6
