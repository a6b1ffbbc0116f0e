import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrc import InputError, sets, training
from tests.oracles import PARAMS, ROOT, assert_covers, drawn_parts, enumerated, network, normal

FEATURES, WEIGHTS, BIAS = (normal(*shape).astype(np.float32) for shape in [(10, 4), (4, 3), (3,)])
X, KEPT = np.float32(normal(12, 3, seed=5)), np.arange(12) % 4 != 0
PADDED = np.where(KEPT[:, None], X, np.nan)


@pytest.fixture(autouse=True)
def full_precision():
    """The penalty keeps the model's own precision, which on a GPU is TF32."""
    with jax.default_matmul_precision("highest"):
        yield


def exact_parts(params, draws):
    return drawn_parts(params, X, KEPT, draws)


def test_the_tangent_penalty_the_monitor_and_their_gradients_on_a_padded_batch():
    draws = 3

    def both(params, x):
        options = {"key": 7, "draws": draws, "mask": KEPT}
        scores, penalty = training.scores_and_penalty(network, params, x, **options)
        found = training.tangent_monitor(network, params, x, **options)
        return jnp.stack([penalty, found.value]), (scores, penalty, found)

    call = jax.jit(jax.jacrev(both, has_aux=True))
    slopes, (scores, penalty, found) = call(PARAMS, PADDED)
    parts = exact_parts(PARAMS, draws)
    assert found.details == pytest.approx(parts, rel=1e-5)
    np.testing.assert_allclose([penalty, found.value], sum(parts.values()), rtol=1e-5)
    np.testing.assert_allclose(np.asarray(scores)[KEPT], network(PARAMS, X[KEPT]), rtol=1e-5)
    for name, w in PARAMS.items():
        way = normal(*w.shape, seed=9)
        up, down = (exact_parts(PARAMS | {name: w + h * way}, draws) for h in (1e-6, -1e-6))
        slope = (sum(up.values()) - sum(down.values())) / 2e-6
        np.testing.assert_allclose(np.tensordot(slopes[name], way, w.ndim), slope, rtol=1e-3)
    assert np.isfinite(call(jax.tree.map(np.zeros_like, PARAMS), PADDED)[0]["w"]).all()
    _, (_, penalty, found) = call(PARAMS, np.roll(PADDED, 1, 0))
    assert np.isnan([penalty, found.value]).all()


def test_a_step_under_vmap_and_scan_compiles_once_and_stays_on_the_device(compiles):
    def train(params, radius, keys):
        def step(params, key):
            constraint = {"b": sets.Frozen(), "v": sets.Box(0, radius), "w": sets.Ball(radius, 1)}
            options = {"key": key, "draws": 1, "constraint": constraint}
            value, slope = jax.value_and_grad(training.tangent_penalty, 1)(
                network, params, X, **options
            )
            watched = training.tangent_monitor(network, params, X, **options).value
            return optax.tree.add_scale(params, -0.05, slope), (value, watched)

        return jax.lax.scan(step, params, keys)[1]

    call = jax.jit(jax.vmap(train, (None, 0, None)))
    keys, radii = np.arange(4), np.float32([1, 2])
    values, watched = map(np.asarray, call(PARAMS, radii, keys))
    np.testing.assert_allclose(values, watched, rtol=1e-4)
    assert values[1, 0] == pytest.approx(2 * values[0, 0])
    compiles.clear()
    call(PARAMS, 3 * radii, keys + 60)
    assert not compiles
    assert "callback" not in str(call.trace(PARAMS, radii, keys).jaxpr)


def test_bfloat16_is_summed_in_float32():
    params, x = jax.tree.map(lambda a: a.astype(jnp.bfloat16), (PARAMS, X))
    options, exact = {"key": 7, "draws": 1, "mask": KEPT}, sum(exact_parts(PARAMS, 1).values())
    scores, penalty = jax.jit(lambda: training.scores_and_penalty(network, params, x, **options))()
    assert (scores.dtype, penalty.dtype) == (jnp.bfloat16, jnp.float32)
    assert penalty == pytest.approx(exact, rel=0.03)


def test_a_batch_sharded_over_devices():
    subprocess.run([sys.executable, "-m", "tests.sharded_step"], cwd=ROOT, check=True)


@pytest.mark.cpu_profile
def test_a_monitor_holds_a_few_gradients_however_many_draws_it_takes():
    params = [jax.ShapeDtypeStruct((2048, 2048), jnp.float32)] * 2

    def monitor(params, x):
        return training.tangent_monitor(lambda w, x: jnp.tanh(x @ w[0]) @ w[1], params, x, key=0)

    program = jax.jit(monitor).lower(params, jax.ShapeDtypeStruct((16, 2048), jnp.float32))
    assert program.compile().memory_analysis().temp_size_in_bytes < 4 * (2 * 4 * 2048**2)


def test_the_heads_penalty_points_a_model_to_its_own():
    with pytest.raises(InputError, match="tangent_penalty"):
        training.penalty(network, PARAMS, X, key=0)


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
