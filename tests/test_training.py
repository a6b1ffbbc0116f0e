import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrc import sets, training
from tests.oracles import assert_covers, enumerated, normal

FEATURES, WEIGHTS, BIAS = (normal(*shape).astype(np.float32) for shape in [(10, 4), (4, 3), (3,)])


def test_the_monitor_measures_heads_of_this_norm():
    def supremum(signs):
        slope = np.linalg.norm(WEIGHTS) * np.linalg.norm(signs @ FEATURES, axis=1)
        return slope + np.linalg.norm(BIAS) * abs(signs.sum(1))

    found = training.monitor(FEATURES, WEIGHTS, BIAS, key=0, draws=20_000)
    assert_covers(found, enumerated(supremum, 10))


def test_shrinking_the_features_and_growing_the_head_gains_nothing():
    call = jax.jit(jax.value_and_grad(lambda f, w: training.penalty(f, w, key=0), (0, 1)))
    value, (by_features, by_weights) = call(FEATURES, WEIGHTS)
    assert call(FEATURES / 100, WEIGHTS * 100)[0] == pytest.approx(float(value), rel=1e-5)
    np.testing.assert_allclose(
        [np.sum(by_features * FEATURES), np.sum(by_weights * WEIGHTS)], value, rtol=1e-5
    )
    assert all(np.isfinite(part).all() for part in jax.tree.leaves(call(0 * FEATURES, 0 * WEIGHTS)))


def test_keep_inside_reaches_the_constrained_optimum_and_holds_frozen_leaves():
    optimizer = optax.chain(
        optax.sgd(0.5), training.keep_inside({"w": sets.Ball(2.0), "b": sets.Frozen()})
    )
    params = {"w": jnp.zeros(2), "b": jnp.ones(1)}
    state = optimizer.init(params)
    for _ in range(20):
        grads = {"w": params["w"] - jnp.array([3.0, 4.0]), "b": jnp.ones(1)}
        updates, state = optimizer.update(grads, state, params)
        params = optax.apply_updates(params, updates)
    np.testing.assert_allclose(params["w"], [1.2, 1.6], rtol=1e-5)
    assert params["b"] == 1
    with pytest.raises(ValueError, match="needs the parameters"):
        optimizer.update(grads, state)
