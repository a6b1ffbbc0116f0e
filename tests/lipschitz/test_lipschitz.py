import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special

from jaxrc._core.errors import InputError
from jaxrc._lipschitz import lipschitz

LINE = (-np.inf, np.inf)


@jax.custom_jvp
def liar(s):
    return 7 * s


liar.defjvp(lambda primals, tangents: (liar(*primals), 0 * tangents[0]))


def where_ramp(s):
    return jnp.where(s < 0, 1.0, jnp.where(s > 0.3, 0.0, 1 - s * (1 / 0.3)))


def where_huber(s, y):
    return jnp.where(jnp.abs(s - y) < 0.7, (s - y) ** 2 / 2, 0.7 * (jnp.abs(s - y) - 0.35))


def peak(slope):
    return -optimize.minimize_scalar(lambda s: -slope(s), bounds=(0, 4)).fun


SILU = peak(lambda s: special.expit(s) * (1 + s * special.expit(-s)))
GELU = peak(lambda s: special.ndtr(s) + s * np.exp(-s * s / 2) / np.sqrt(2 * np.pi))
WEIGHTS = np.array([1.0, 4.0, 2.5])

TRUTHS = {
    "huber": (optax.losses.huber_loss, LINE, None, 1),
    "huber partial": (partial(optax.losses.huber_loss, delta=0.3), (-9, 9), [0.1, 2], 0.3),
    "huber inside": (optax.losses.huber_loss, (0, 0.5), [0.1], 0.4),
    "hinge": (optax.losses.hinge_loss, LINE, [-1, 1], 1),
    "l2": (optax.losses.l2_loss, (-2, 3), [-1.0, 0.5], 4),
    "log cosh": (optax.losses.log_cosh, (-1, 2), [0.3], np.tanh(1.7)),
    "cross-entropy": (optax.losses.sigmoid_binary_cross_entropy, LINE, [0, 1], 1),
    "soft label": (optax.losses.sigmoid_binary_cross_entropy, (-2, 1), 0.5, np.tanh(1) / 2),
    "sparsemax": (optax.losses.sparsemax_loss, (-5, 5), [0, 1], 1),
    "where ramp": (where_ramp, LINE, None, 1 / 0.3),
    "where huber": (where_huber, (-5, 5), [0.7, 0.123], 0.7),
    "masks": (lambda s: (s > 1) * (s - 1) * 3 + (s <= 1) * (1 - s), (-5, 5), None, 3),
    "sign times": (lambda s: jnp.sign(s) * s, (-1, 1), None, 1),
    "cond": (lambda s: jax.lax.cond(s > 0, jnp.sin, lambda t: 2 * t, s), (-9, 9), None, 2),
    "tent spike": (lambda s: jnp.maximum(0, 1 - jnp.abs(s - 37.123) / 1e-4), (0, 100), None, 1e4),
    "bell spike": (
        lambda s: jnp.exp(-(((s - 61.7) / 1e-4) ** 2)),
        (0, 100),
        None,
        1e4 * np.sqrt(2 / np.e),
    ),
    "stop_gradient": (lambda s: jax.lax.stop_gradient(100 * s), LINE, None, 100),
    "lying custom_jvp": (liar, (-1, 1), None, 7),
    "relu": (jax.nn.relu, LINE, None, 1),
    "relu off": (jax.nn.relu, (-3, 0), None, 0),
    "leaky relu": (jax.nn.leaky_relu, (-3, -1), [5.0], 0.01),
    "elu": (jax.nn.elu, LINE, None, 1),
    "silu": (jax.nn.silu, (-50, 50), None, SILU),
    "gelu": (partial(jax.nn.gelu, approximate=False), (-9, 9), None, GELU),
    "abs": (jnp.abs, LINE, None, 1),
    "unary ufunc": (jnp.negative, LINE, None, 1),
    "binary ufunc": (jnp.multiply, LINE, [-3.0, 2.0], 3),
    "opaque": (lambda *args: jnp.multiply(*args), LINE, [2.0], 2),
    "tanh": (lambda s: jnp.tanh(3 * s), LINE, None, 3),
    "log": (jnp.log, (1e-9, 1e9), None, 1e9),
    "power": (lambda s: jnp.abs(s) ** 1.5, (-4, 1), None, 3),
    "stacked": (lambda s: jnp.max(jnp.array([0.0, 1 - s, 3 * s - 4])), (-9, 9), None, 3),
    "triangle wave": (lambda s: jnp.abs(s - jnp.round(s)), (-3, 3), None, 1),
    "class weights": (lambda s, y: jnp.asarray(WEIGHTS)[y] * jnp.abs(s), LINE, [0, 1, 2], 4),
    "double root": (lambda s: jnp.where(s > 0.3, s * s - 0.6 * s + 0.09, 0), (0, 1), None, 1.4),
    "log2": (jnp.log2, (0.5, 9), None, 2 / np.log(2)),
    "log10": (jnp.log10, (0.5, 9), None, 2 / np.log(10)),
    "offset range": (lambda s: (s - 1e8) ** 2, (1e8 - 1, 1e8 + 2), None, 4),
}
if hasattr(jax.lax, "polynomial"):  # from JAX 0.12
    TRUTHS |= {
        "polyval": (lambda s: jnp.polyval(jnp.array([2.0, 0, -1, 5]), s), (-1, 2), None, 23),
        "polynomial": (lambda s, y: jax.lax.polynomial(s, [7.0, y, 2.0]), (0, 1), [3.0], 7),
        "fma": (lambda s: jax.lax.fma(s, 3.0, jax.lax.fmuladd(s, s, 9.0)), (0, 1), None, 5),
        "one minus square": (jax.lax.one_minus_square, (-3, 1), None, 6),
    }


@pytest.mark.parametrize(("fn", "interval", "labels", "truth"), TRUTHS.values(), ids=TRUTHS)
def test_the_truth_lies_between_sampled_and_proved(fn, interval, labels, truth):
    found = lipschitz(fn, interval, labels)
    assert 0.98 * truth <= found.sampled <= truth <= found.proved <= 1.01 * truth
    assert not found.reason
    assert not found.unbounded


REFUSALS = {
    "step": (lambda s: jnp.where(s > 0.3, 1.0, 0.0), (-1, 1), "jump of 1 at s = 0.3"),
    "small step": (lambda s: s + 1e-9 * (s > 0.3), (-1, 1), "jump of 1e-09"),
    "step at an end": (lambda s: s > 0, (0, 1), "jump of 1 at s = 0"),
    "one point": (lambda s: jnp.where(s == 0.25, 5.0, s), (-1, 1), "jump of 4.75"),
    "rounded switch": (lambda s: (s + 1) - 1 > 0, (-1, 1), "jump"),
    "sign": (jnp.sign, LINE, "jump"),
    "floor": (jnp.floor, (0.5, 100), "jump"),
    "floor everywhere": (jnp.floor, LINE, "jump"),
    "tie at an end": (jnp.round, (0.5, 1.2), "jump of 1 at s = 0.5"),
    "remainder": (lambda s: s % 0.7, (0.1, 1), "jump of 0.7"),
    "integer cast": (lambda s: s.astype(int), (0.5, 3), "jump"),
    "root": (lambda s: jnp.sqrt(jnp.abs(s)), (-1, 1), "unbounded slope at s = 0"),
    "shifted root": (lambda s: jnp.sqrt(jnp.abs(3 * s - 1)), (-1, 1), "slope at s = 0.333"),
    "entropy": (lambda s: s * jnp.log(s), (0, 1), "s = 0"),
    "pole": (lambda s: 1 / (s - 0.3), (0, 1), "s = 0.3"),
    "square": (jnp.square, LINE, "unbounded range"),
    "exp": (jnp.exp, (0, np.inf), "unbounded range"),
    "undefined": (jnp.log, (-2, -1), "undefined"),
    "step without a rule": (lambda s: jnp.tan(s) + (s > 0.3), (0, 1), "jump.* s = 0.3"),
}


@pytest.mark.parametrize(("fn", "interval", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_no_finite_constant(fn, interval, reason):
    found = lipschitz(fn, interval)
    assert found.proved == np.inf
    assert found.unbounded
    assert re.search(reason, str(found))


def test_an_unknown_primitive_is_only_sampled():
    found = lipschitz(jnp.tan, (0, 1))
    truth = 1 / np.cos(1) ** 2
    assert (found.proved, found.unbounded) == (np.inf, False)
    assert "'tan'" in found.reason
    assert 0.999 * truth < found.sampled <= truth
    a, b = found.scores
    assert (np.tan(b) - np.tan(a)) / (b - a) == pytest.approx(found.sampled, rel=1e-3)


@pytest.mark.parametrize("fn", [jax.nn.silu, jax.nn.squareplus, lambda s: jnp.sqrt(1 + s * s)])
def test_a_missing_proof_is_not_called_unbounded(fn):
    found = lipschitz(fn, LINE)
    assert not found.unbounded
    assert 0.99 < found.sampled < 1.1


def test_a_ramp_narrower_than_one_float_is_not_missed():
    assert lipschitz(lambda s: jnp.clip(1e30 * (s - 1), 0, 1), (0, 2)).proved >= 1e30


@pytest.mark.parametrize(
    "fn",
    [
        lambda s: s.astype(jnp.bfloat16),
        lambda s: jnp.clip(1 / s, -1, 1),
        lambda s: jnp.sign(s**-1),
        lambda s: (s + 1e20) - 1e20 + (s > 0.3),
    ],
)
def test_hidden_jumps_get_no_proof(fn):
    assert lipschitz(fn, (-1, 1)).proved == np.inf


def test_works_under_an_outer_trace():
    @jax.jit
    def scaled(x):
        stacked = lipschitz(TRUTHS["stacked"][0], (-9, 9)).proved
        return x * stacked * lipschitz(jnp.tan, (0, 1)).sampled

    assert scaled(1.0) == pytest.approx(3 / np.cos(1) ** 2, rel=1e-3)


def test_a_changed_closure_is_traced_again():
    factor = [2.0]

    def fn(s):
        return factor[0] * s

    assert lipschitz(fn, LINE).proved == 2
    factor[0] = 8.0
    assert lipschitz(fn, LINE).proved == 8


@pytest.mark.parametrize(
    ("fn", "interval", "labels", "message"),
    [
        (jnp.abs, (1, 0), None, "lo ≤ hi"),
        (jnp.abs, (0, np.nan), None, "NaN"),
        (jnp.abs, 3.0, None, "two numbers"),
        (jnp.multiply, (0, 1), None, "pass labels"),
        (jnp.multiply, (0, 1), [np.nan], "finite"),
        (lambda s: s if s > 0 else 0, (0, 1), None, "cannot trace"),
        (np.abs, (0, 1), None, "cannot trace"),
        (lambda s: jnp.array([s, s]), (0, 1), None, "one real number"),
    ],
)
def test_bad_input_is_refused(fn, interval, labels, message):
    with pytest.raises(InputError, match=message):
        lipschitz(fn, interval, labels)


def random_function(rng, depth):
    """A function of (xp, s), for JAX to trace and NumPy to evaluate."""
    c = float(rng.normal())
    if depth == 0:
        return lambda xp, s: 2 * c * s + c * c - 1
    f, g = random_function(rng, depth - 1), random_function(rng, rng.integers(depth))
    forms = [
        lambda xp, s: f(xp, s) + g(xp, s),
        lambda xp, s: f(xp, s) * g(xp, s),
        lambda xp, s: f(xp, s) / (1 + g(xp, s) ** 2),
        lambda xp, s: xp.maximum(f(xp, s), g(xp, s)),
        lambda xp, s: xp.abs(f(xp, s) - g(xp, s)),
        lambda xp, s: xp.logaddexp(f(xp, s), g(xp, s)),
        lambda xp, s: xp.where(f(xp, s) > c, f(xp, s), c),
        lambda xp, s: xp.where(f(xp, s) > c, g(xp, s), c),
        lambda xp, s: xp.clip(f(xp, s), -1, c * c),
        lambda xp, s: xp.sin(f(xp, s)) - xp.cos(g(xp, s)),
        lambda xp, s: xp.exp(xp.tanh(f(xp, s))),
        lambda xp, s: xp.sqrt(1 + f(xp, s) ** 2) * xp.arctan(g(xp, s)),
    ]
    return forms[rng.integers(len(forms))]


def test_no_secant_of_a_random_composition_is_above_the_proof():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(40):
        fn, (lo, hi) = random_function(rng, 3), np.sort(3 * rng.normal(size=2))
        found = lipschitz(partial(fn, jnp), (lo, hi))
        scores = np.linspace(lo, hi, 20001)
        steepest = np.abs(np.diff(fn(np, scores)) / np.diff(scores)).max()
        assert max(steepest - 1e-9, found.sampled) <= found.proved
        if not found.unbounded:
            ratios.append((found.proved + 1e-9) / (max(steepest, found.sampled) + 1e-9))
    assert len(ratios) > 25
    assert max(ratios) < 1.01
