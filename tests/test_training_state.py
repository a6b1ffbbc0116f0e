"""The penalty goes through the loss's own forward pass, with the model's state."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrc import InputError, training
from jaxrc._core.keys import key_words
from jaxrc._signs import Plan
from tests.oracles import normal

X, KEY = np.float32(normal(16, 3)) + 1, jax.random.key(0)


def in_jax():
    def apply(w, x, training=True):
        h = x @ w["hidden"] + w["bias"]
        mean, variance = (h.mean(0), h.var(0)) if training else np.arange(8.0).reshape(2, 4)
        return jax.nn.relu((h - mean) / jnp.sqrt(variance + 1e-5)) @ w["head"], {"mean": mean}

    params = {"hidden": normal(3, 4), "bias": normal(4), "head": normal(4, 2, seed=1)}
    return apply, jax.tree.map(jnp.float32, params), lambda w, x: apply(w, x, False)


def in_linen():
    from flax import linen as nn

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x, frozen=False):
            return nn.Dense(2)(nn.relu(nn.BatchNorm(frozen)(nn.Dense(4)(x))))

    given = Net().init(KEY, X)
    return (
        lambda w, x: Net().apply(given | {"params": w}, x, mutable="batch_stats"),
        given["params"],
        lambda w, x: Net().apply(given | {"params": w}, x, True),
    )


def in_equinox():
    import equinox as eqx

    layers = [eqx.nn.Linear(3, 4, key=KEY), eqx.nn.BatchNorm(4, "batch", mode="batch")]
    model = eqx.nn.Sequential([*layers, eqx.nn.Linear(4, 2, key=KEY)])
    state, model = eqx.nn.State(model), eqx.nn.delete_init_state(model)

    def apply(model, x):
        return jax.vmap(model, (0, None), (0, None), "batch")(x, state)

    return apply, model, lambda model, x: apply(eqx.nn.inference_mode(model), x)


@pytest.mark.parametrize("make", [in_jax, in_linen, in_equinox])
def test_the_scores_and_the_state_are_the_models_and_evaluation_mode_is_refused(make):
    apply, params, evaluate = make()
    found, penalty = jax.jit(lambda x: training.scores_and_penalty(apply, params, x, key=0))(X)
    for ours, own in zip(*map(jax.tree.leaves, (found, apply(params, X))), strict=True):
        np.testing.assert_allclose(ours, own, atol=1e-2)
    alone = jax.jit(lambda x: training.tangent_penalty(apply, params, x, key=0))(X)
    assert 0 < float(penalty) == pytest.approx(float(alone), rel=1e-3)
    with pytest.raises(InputError, match="evaluation mode"):
        training.tangent_penalty(evaluate, params, X, key=0)
    jax.eval_shape(lambda x: training.scores_and_penalty(evaluate, params, x, key=0), X)


def test_the_penalty_is_that_of_the_batch_and_leaves_unseen_biases_alone():
    apply, params, _ = in_jax()
    penalty = jax.value_and_grad(lambda w: training.scores_and_penalty(apply, w, X, key=0)[1])
    with jax.default_matmul_precision("highest"):
        value, slope = jax.jit(penalty)(params)
        signs = Plan("iid", 16, 2).signs(key_words(0), 0, 1).spell()[0].T
        sums = jax.jit(jax.grad(lambda w: jnp.sum(signs * apply(w, X)[0])))(params)
    expected = sum(np.linalg.norm(params[k]) * np.linalg.norm(sums[k]) for k in params) / 16
    assert value == pytest.approx(expected, rel=1e-4)
    assert np.abs(slope["bias"]).max() < 1e-4 < 0.01 < np.abs(slope["hidden"]).max()


def test_scaled_inputs_layer_normalisation_and_a_temperature_are_no_running_statistics():
    def apply(w, x):
        units = jax.nn.standardize((x - X.mean(0)) / np.sqrt(X.var(0)) @ w)
        return units / jnp.exp(w[0]) / np.arange(1.0, 5)

    assert jax.jit(lambda w: training.tangent_penalty(apply, w, X, key=0))(normal(3, 4)) > 0


def test_state_that_would_be_lost_is_refused():
    def apply(params, x):
        params["mean"] = x.mean(0)
        return x @ params["w"]

    with pytest.raises(InputError, match=r"return \(scores, state\)"):
        training.scores_and_penalty(apply, {"w": jnp.ones(3), "mean": jnp.zeros(3)}, X, key=0)


@pytest.mark.nnx
def test_an_nnx_module_changes_as_it_does_in_a_call():
    from flax import nnx

    rngs = nnx.Rngs(0)
    layers = nnx.Linear(3, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
    model = nnx.Sequential(*layers, nnx.Linear(4, 2, rngs=rngs))
    twin = nnx.clone(model)

    @nnx.jit
    @nnx.grad(has_aux=True)
    def step(model):
        assert training.tangent_penalty(lambda model, x: model(x), model, X, key=0).shape == ()
        return training.scores_and_penalty(lambda model, x: model(x), model, X, key=0)[::-1]

    for _ in range(2):
        np.testing.assert_allclose(step(model)[1], twin(X), atol=1e-2)
    np.testing.assert_allclose(model.layers[1].mean[...], twin.layers[1].mean[...], rtol=1e-2)
    model.eval()
    with pytest.raises(InputError, match="evaluation mode"):
        training.tangent_penalty(lambda model, x: model(x), model, X, key=0)
