"""JAX rewrites its functions between releases. None of them may lose its proof unnoticed."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy import special, stats

import jaxrc
from jaxrc._ascent.saturation import _downstream, _find_link
from jaxrc._core.jaxprs import inlined
from tests.oracles import normal


def entrywise(module, *label):
    """All the functions of a module that map one score to one number, new ones included."""
    for name, function in inspect.getmembers(module, callable):
        try:
            shape = jax.eval_shape(lambda s, f=function: f(s, *label), np.float32(0.5))
        except Exception:  # it needs a vector, or more arguments
            continue
        if name[0] != "_" and getattr(shape, "shape", None) == ():
            yield f"{module.__name__}.{name}", lambda s, f=function: f(s, *label)


LAWS = ("norm", "logistic", "cauchy", "laplace", "gumbel_l", "gumbel_r")
USUAL = ("erf", "erfc", "expit", "ndtr", "log_ndtr")
LINKS = {
    **dict(entrywise(jax.nn)),
    **dict(entrywise(optax.losses, np.float32(1))),
    **{name: getattr(special, name) for name in USUAL},
    **{
        f"{law}.{name}": getattr(getattr(stats, law), name)
        for law in LAWS
        for name in ("cdf", "logcdf", "sf", "logsf", "logpdf")
        if hasattr(getattr(stats, law), name)
    },
    "hypot": lambda s: jnp.hypot(s, 0.5),
    "arctan2": lambda s: jnp.arctan2(s, 2.0) + jnp.arctan2(-0.5, s),
    "squareplus with a width": lambda s: jax.nn.squareplus(s, 0.25),
}


def steepest(function, lo, hi):
    with jax.enable_x64(True):
        scores = np.linspace(lo, hi, 20_001)
        values = np.asarray(jax.jit(jax.vmap(function))(scores))
    return np.abs(np.diff(values) / np.diff(scores)).max()


def test_the_walk_finds_the_usual_functions():
    names = {name.rpartition(".")[2] for name in LINKS}
    assert {"relu", "gelu", "mish", "squareplus", "huber_loss", "sigmoid_focal_loss"} <= names


@pytest.mark.parametrize("name", LINKS)
def test_a_link_has_a_tight_proved_constant(name):
    lo = 0.1 if name == "jax.nn.log1mexp" else -3
    found, seen = jaxrc.lipschitz(LINKS[name], (lo, 3)), steepest(LINKS[name], lo, 3)
    assert seen * (1 - 1e-6) <= found.proved <= 1.05 * seen + 1e-9, found.reason


def test_the_probit_loss_is_proved_far_into_its_tail():
    seen = steepest(special.log_ndtr, -200, 50)
    assert seen <= jaxrc.lipschitz(special.log_ndtr, (-200, 50)).proved <= 1.05 * seen


def test_a_namesake_or_a_derivative_is_not_taken_for_the_function():
    @jax.jit
    def ndtr(s):  # it differs from JAX's only far out
        return special.ndtr(s) + 5 * jax.nn.relu(s - 20)

    assert jaxrc.lipschitz(ndtr, (-30, 30)).proved == pytest.approx(5, rel=0.01)
    slope = jax.grad(lambda s: 3 * jax.nn.squareplus(s))
    assert jaxrc.lipschitz(slope, (-3, 3)).proved >= steepest(slope, -3, 3)


def bound(phi):
    cls = jaxrc.Parametric(
        lambda w, x: phi(x @ w[0]) @ w[1],
        lambda key: [jnp.ones((4, 4)), jnp.ones(4)],
        jaxrc.sets.PerLeaf(jaxrc.sets.Ball()),
    )
    return jaxrc.estimate(cls.upper(), np.float32(normal(8, 4)), key=0).value


@pytest.mark.parametrize(
    ("function", "written"),
    [
        (jax.nn.soft_sign, lambda z: z / (1 + abs(z))),
        (jax.nn.squareplus, lambda z: (z + jnp.sqrt(z * z + 4)) / 2),
        (jax.vmap(jax.vmap(special.ndtr)), lambda z: special.erfc(-z * 0.5**0.5) / 2),
        (stats.cauchy.cdf, lambda z: 0.5 + jnp.arctan(z) / np.pi),
    ],
)
def test_an_activation_has_the_bound_of_its_formula(function, written):
    assert bound(function) == pytest.approx(bound(written), rel=0.01)


@pytest.mark.parametrize("link", [special.ndtr, stats.cauchy.cdf, jax.nn.soft_sign, jax.nn.sigmoid])
def test_a_search_sees_that_a_link_saturates(link):
    jaxpr = inlined(lambda w: [link(jnp.ones((4, 3)) @ w)], jnp.ones(3))
    assert _find_link(jaxpr, _downstream(jaxpr, set(jaxpr.invars)))[1]


def test_proofs_hold_under_the_announced_defaults(request):
    expected = bound(jax.nn.relu)
    for flag in ("jax_custom_jvp3", "jax_custom_vjp3", "jax_remat3"):
        request.addfinalizer(functools.partial(jax.config.update, flag, jax.config.values[flag]))
        jax.config.update(flag, True)
    for function in (jax.nn.relu, jax.checkpoint(jnp.tanh), jax.nn.softplus):
        assert jaxrc.lipschitz(function, (-30, 30)).proved == pytest.approx(1, rel=0.01)
    assert bound(jax.checkpoint(jax.nn.relu)) == pytest.approx(expected)
