import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrc._ascent import Model
from jaxrc._ascent.saturation import take_apart
from jaxrc._core.pytree import pytree, static
from jaxrc.sets import Ball

X, W = np.float32([[1, 2], [-3, 1], [0.5, -1]]), np.float32([[0.5, -1], [0.25, 1]])


@pytree
class After(Model):
    x: jax.Array
    function: object = static()
    sets, anchor = (Ball(),), (W,)

    def scores(self, point, variant):
        return self.function((point[0].T @ self.x.T).T)


def same(s):
    return s


@pytest.mark.parametrize(
    ("function", "inner"),
    [
        (jnp.sign, same),
        (lambda s: jnp.tanh(s.T).T, same),
        (lambda s: 2 / (1 + jnp.exp(-s)) - 1, same),
        (jax.nn.soft_sign, same),
        (lambda s: ((t := jnp.tanh(s)), t.sum())[0], same),
        (lambda s: jnp.where(X * s <= 0, 1.0, 0.0), same),
        (lambda s: (s > 0).astype(float), same),
        (lambda s: jax.nn.relu(1 - s) - jax.nn.relu(-s), same),
        (lambda s: jnp.minimum(jax.nn.softplus(-s), 1), same),
        (lambda s: jnp.clip((s - 1) ** 2, 0, 1), lambda s: (s - 1) ** 2),
        (lambda s: jax.nn.sigmoid(jax.nn.relu(s) @ W), lambda s: np.maximum(s, 0) @ W),
        (jax.nn.leaky_relu, None),
        (jax.nn.softplus, None),
        (lambda s: jnp.maximum(1 - s, 0) ** 2, None),
    ],
)
def test_the_link_is_found_where_there_is_one(function, inner):
    @jax.jit
    def apart(x):
        parts = take_apart(After(x, function), (W,), 0)
        assert parts.linked == (inner is not None)
        assert not parts.hidden
        return parts.inner, parts.link(parts.inner), function(x @ W)

    found, scores, expected = apart(X)
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    np.testing.assert_allclose(found, inner(X @ W) if inner else expected, atol=1e-6)


@pytest.mark.parametrize(
    ("unit", "squashes"),
    [
        (jnp.tanh, 1),
        (jax.nn.sigmoid, 1),
        (jax.nn.gelu, 0),
        (jax.nn.silu, 0),
        (jax.nn.relu, 0),
        (jax.nn.softmax, 1),
        (jax.nn.log_softmax, 0),
    ],
)
def test_hidden_units_that_can_saturate_are_told_from_gates(unit, squashes):
    model = After(X, lambda s: unit(s) @ W)
    assert len(jax.eval_shape(lambda: take_apart(model, (W,), 0).hidden)) == squashes
