import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrc
from jaxrc._engine.crossfit import controlled, halves
from jaxrc._engine.moments import Tally
from jaxrc.sets import Ball, Frozen, Simplex


def test_support_steps_is_an_optax_optimiser_that_finds_inner_and_outer_optima():
    constraint = {"far": Ball(2.0), "near": Ball(2.0), "mix": Simplex(), "fixed": Frozen()}
    target = {"far": [30.0, 40], "near": [0.3, -0.5], "mix": [0.7, 0.3], "fixed": [5.0, 5]}
    target = {name: jnp.array(value) for name, value in target.items()}
    optimizer = optax.chain(optax.scale(1e-20), jaxrc.support_steps(constraint, 200))

    def step(carry, _):
        params, state = carry
        updates, state = optimizer.update(jax.tree.map(jnp.subtract, params, target), state, params)
        params = optax.apply_updates(params, updates)
        return (params, state), jnp.linalg.norm(params["far"])

    start = {name: jnp.array([1.0, 0]) for name in target}
    (found, _), lengths = jax.lax.scan(step, (start, optimizer.init(start)), length=200)
    assert lengths.max() <= 2 + 1e-6
    expected = target | {"far": jnp.array([1.2, 1.6]), "fixed": start["fixed"]}
    for name in target:
        np.testing.assert_allclose(found[name], expected[name], atol=0.05)


def test_cross_fitting_has_no_bias_where_a_plain_fit_has():
    covariate = np.random.default_rng(0).exponential(size=(20_000, 32)).astype(np.float32) - 1
    value = 3 * covariate + covariate**2 / 2  # of mean 1/2

    def both(value, covariate):
        totals = Tally.of(halves(value, covariate, jnp.arange(32), jnp.ones(32, bool))).totals()
        slope = jnp.cov(value, covariate)[0, 1] / jnp.var(covariate, ddof=1)
        return controlled(totals).mean, jnp.mean(value - slope * covariate)

    crossed, plain = jax.jit(jax.vmap(both))(value, covariate)
    error = crossed.std() / np.sqrt(len(crossed))
    assert abs(crossed.mean() - 0.5) < 4 * error
    assert abs(plain.mean() - 0.5) > 10 * error
    assert crossed.std() < value.mean(1).std() / 2


@pytest.mark.parametrize(
    "options", [{"steps": 0}, {"restarts": 1.5}, {"restarts": 10**6}, {"optimizer": optax.adam}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        jaxrc.Ascent(**options)
